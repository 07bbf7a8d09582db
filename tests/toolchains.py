"""Builds images that hold real compilers and test runners, from Debian and npm: `python -m tests.toolchains`.

Needs a Docker engine, mmdebstrap and npm.
"""

import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import docker

from swerm.records import fingerprint
from tests.testbed import alone, sh


@dataclass(frozen=True)
class Toolchain:
    debian: str
    npm: str = ""


# Languages share an image, since starting one from nothing takes longer than adding a compiler to it.
TOOLCHAINS = {
    "go-js-cpp": Toolchain(
        debian="golang-go nodejs g++ make libgtest-dev doctest-dev python3",
        npm="jest@29.7.0 mocha@10.8.2 tape@5.9.0 vitest@2.1.9 npm@9.9.4",
    ),
    "rust-java-ruby-php": Toolchain(
        debian="cargo gcc libc6-dev default-jdk-headless maven libsurefire-java libmaven-compiler-plugin-java "
        "libmaven-resources-plugin-java junit4 ant ant-optional ruby ruby-rspec ruby-minitest jq phpunit"
    ),
}
# Node looks for packages in every folder above a project, so those in the root serve all projects.
PATH = "/node_modules/.bin:/usr/local/bin:/usr/bin:/bin"


def build(client, name):
    """Gives the image's tag."""
    toolchain = TOOLCHAINS[name]
    repository, tag = f"swerm-testbed/{name}", fingerprint(toolchain)[:12]
    with alone(name), tempfile.TemporaryDirectory() as folder:
        if client.images.list(f"{repository}:{tag}"):
            return f"{repository}:{tag}"
        root = Path(folder, "root")
        lists = map(Path, ["/etc/apt/sources.list.d/debian.sources", "/etc/apt/sources.list"])
        sources = next(path for path in lists if path.exists())
        packages = ",".join(["git", "patch", *toolchain.debian.split()])
        no_manuals = "--dpkgopt=path-exclude=/usr/share/doc/*"
        sh(
            "mmdebstrap",
            "--quiet",
            "--variant=essential",
            no_manuals,
            f"--include={packages}",
            "bookworm",
            root,
            sources,
        )
        if toolchain.npm:
            sh("npm", "install", "--silent", "--no-save", "--no-audit", "--prefix", root, *toolchain.npm.split())
        sh("tar", "-C", root, "-cf", f"{folder}/root.tar", ".")
        changes = ["ENV LANG=C.UTF-8", f"ENV PATH={PATH}"]
        client.api.import_image_from_file(f"{folder}/root.tar", repository, tag, changes=changes)
    return f"{repository}:{tag}"


if __name__ == "__main__":
    for name in sys.argv[1:] or TOOLCHAINS:
        print(build(docker.from_env(timeout=600), name))
