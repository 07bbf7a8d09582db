"""Builds images for the runnable tasks from PyPI source releases: `python -m tests.testbed`.

They have the official names and layout (a real conda with a `testbed` environment, a git repository in /testbed), so
the real rows drive the real source adapters. Needs a Docker engine, mmdebstrap and micromamba.
"""

import fcntl
import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urljoin
from urllib.request import urlopen

import docker

ROOT = Path(__file__).parent.parent
DATA = Path(os.environ.get("SWERM_TEST_DATA", ROOT.parent / "shared" / "data"))
RUNNABLE = DATA / "tasks" / "runnable"
BASE = "swerm-testbed/base:1"
ENV = "/opt/miniconda3/envs/testbed"


def sh(*command, cwd=None):
    subprocess.run([str(part) for part in command], check=True, cwd=cwd, stdout=subprocess.DEVNULL)


def jsonl(path):
    return [json.loads(line) for line in Path(path).read_text().split("\n") if line]


def environments():
    return json.loads((RUNNABLE / "environments.json").read_text())


def official_image(row, source):
    name = row["instance_id"].lower()
    return {
        "swe-bench-verified": "swebench/sweb.eval.x86_64." + name.replace("__", "_1776_"),
        "swe-gym": "xingyaoww/sweb.eval.x86_64." + name.replace("__", "_s_"),
    }.get(source) or row["image_name"]


def with_script(row, environment):
    """The row in swebench 5's form, with the release's own test command and no install step."""
    files = re.findall(r"^--- a/(\S+)", row["test_patch"], re.M)
    script = [
        "#!/bin/bash",
        "set -uxo pipefail",
        "source /opt/miniconda3/bin/activate",
        "conda activate testbed",
        "cd /testbed",
        *(f"export {name}='{value}'" for name, value in environment["env"].items()),
        "git status",
        f"git checkout HEAD {' '.join(files)}",
        f"git apply -v - <<'EOF_114329324912'\n{row['test_patch']}\nEOF_114329324912",
        ": '>>>>> Start Test Output'",
        environment["test_command"],
        ": '>>>>> End Test Output'",
        f"git checkout HEAD {' '.join(files)}",
    ]
    return row | {
        "image": official_image(row, environment["source"]) + ":latest",
        "eval_script": "\n".join(script) + "\n",
        "log_parser": environment["log_parser"],
        "eval_type": "pass_and_fail",
    }


def rows():
    """The real rows. The releases of SymPy and Sphinx lack the official runner, so those rows carry a script."""
    known = environments()
    return [
        with_script(row, known[row["instance_id"]]) if row["repo"] in ("sympy/sympy", "sphinx-doc/sphinx") else row
        for row in jsonl(RUNNABLE / "tasks.jsonl")
    ]


@contextmanager
def alone(name):
    """Test processes that run side by side build an image, or fill the cache, only once."""
    with Path(tempfile.gettempdir(), f"swerm-tests-{name}.lock").open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


@alone("base")
def build_base(client):
    if client.images.list(BASE):
        return
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder, "root")
        sources = next(
            path
            for path in map(Path, ["/etc/apt/sources.list.d/debian.sources", "/etc/apt/sources.list"])
            if path.exists()
        )
        sh("mmdebstrap", "--quiet", "--variant=essential", "--include=git,patch", "bookworm", root, sources)
        for prefix, packages in (("/opt/miniconda3", ["conda"]), (ENV, ["python=3.9", "pip", "pytest"])):
            target = Path(folder, Path(prefix).name)
            sh("micromamba", "create", "-qy", "-c", "conda-forge", "-p", target, "--relocate-prefix", prefix, *packages)
            sh("mkdir", "-p", Path(f"{root}{prefix}").parent)
            sh("cp", "-aT", target, f"{root}{prefix}")
        Path(f"{root}/opt/miniconda3/bin/activate").write_text(
            ". /opt/miniconda3/etc/profile.d/conda.sh\nconda activate base\n"
        )
        sh("tar", "-C", root, "-cf", f"{folder}/base.tar", ".")
        repository, tag = BASE.split(":")
        client.api.import_image_from_file(f"{folder}/base.tar", repository, tag, changes=["ENV LANG=C.UTF-8"])


def unpack_release(environment, target):
    index = (
        f"{os.environ.get('PIP_INDEX_URL', default_index()).rstrip('/')}/{environment['sdist'].split('==')[0].lower()}/"
    )
    link = re.search(
        rf'href="([^"]*{re.escape(environment["sdist_filename"])})[#"]', urlopen(index).read().decode(), re.I
    )
    archive = target.with_suffix(".tar.gz")
    archive.write_bytes(urlopen(urljoin(index, link[1])).read())
    assert hashlib.sha256(archive.read_bytes()).hexdigest() == environment["sdist_sha256"]
    with tarfile.open(archive) as release:
        release.extractall(target.parent, filter="data")
        (target.parent / release.getnames()[0].split("/")[0]).rename(target)
    archive.unlink()


def default_index():
    from pip._internal.models.index import PyPI

    return PyPI.simple_url


def python():
    """The images' Python, on the host: it chooses their wheels."""
    prefix = ROOT / ".cache/python3.9"
    if not prefix.exists():
        sh("micromamba", "create", "-qy", "-c", "conda-forge", "-p", prefix, "python=3.9", "pip")
    return prefix / "bin/python"


def build_release(client, environment):
    tag = "swerm-testbed/" + environment["sdist"].lower().replace("==", ":")
    if client.images.list(tag):
        return tag
    with tempfile.TemporaryDirectory() as folder:
        context = Path(folder)
        unpack_release(environment, context / "testbed")
        for command in (
            "init -qb main",
            "add -Af",
            "-c gc.auto=0 -c user.name=swerm -c user.email=swerm@localhost commit -qm start",
            "gc -q",
        ):
            sh("git", *command.split(), cwd=context / "testbed")
        # SWE-Gym's command for moto passes -n0, which needs xdist.
        extra = ["pytest-xdist==3.2.0"] if environment["environment"] == "moto" else []
        sh(python(), "-m", "pip", "-qq", "install", "--target", context / "site", *environment["requirements"], *extra)
        shutil.rmtree(context / "site" / "bin", ignore_errors=True)
        (context / "site" / "testbed.pth").write_text(f"/testbed/{environment['pythonpath']}\n")
        site = f"{ENV}/lib/python3.9/site-packages"
        steps = [
            f"FROM {BASE}",
            f"RUN rm -r {site}",
            f"COPY site {site}",
            "COPY testbed /testbed",
            # Copying rounds file times, which makes the installed packages' bytecode stale.
            f"RUN {ENV}/bin/python -m compileall -qq {site}; git -C /testbed status -s",
            *(f"ENV {name}={value}" for name, value in environment["env"].items()),
        ]
        (context / "Dockerfile").write_text("\n".join(steps))
        client.images.build(path=folder, tag=tag, network_mode="none", rm=True)
    return tag


@alone("releases")
def build(instance_ids=None):
    client = docker.from_env(timeout=600)
    build_base(client)
    known = environments()
    for row in jsonl(RUNNABLE / "tasks.jsonl"):
        if instance_ids is None or row["instance_id"] in instance_ids:
            environment = known[row["instance_id"]]
            image = client.images.get(build_release(client, environment))
            image.tag(official_image(row, environment["source"]), "latest")


if __name__ == "__main__":
    build(sys.argv[1:] or None)
