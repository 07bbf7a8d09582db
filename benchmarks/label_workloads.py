"""The tasks and patches of `make bench-label`, in a form that both swerm and swebench 5.0.2 take."""

import itertools
import json
import random
import tempfile
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import docker

from benchmarks.common import peer_python, timed
from swerm.labelers.harness import Harness
from swerm.labelers.trial import Mode
from swerm.recipe import Sandboxes
from swerm.sandboxes import open_engine
from swerm.sources import to_task
from tests import testbed

SLOW_TASKS = ["django__django-14999", "django__django-14559"]
SLOW_SUITE = " migrations schema"
INSTALL_TASK = "django__django-14559"
INSTALL_IMAGE = "swerm-testbed/django-not-installed:1"
# This is how the official Django rows install the project.
INSTALL_STEP = "python -m pip install -e ."
_OFFICIAL_PARSER = """
import json, sys
from swebench.harness.log_parsers.python import parse_log_django
print(json.dumps(parse_log_django(open(sys.argv[1]).read(), None)))
"""


@dataclass(frozen=True)
class Workload:
    rows: dict[str, dict]
    predictions: list[dict]


def task_rows(extra_tests=""):
    """The real rows, without the test ids that our images lack."""
    rows = {}
    for row in testbed.jsonl(testbed.RUNNABLE / "tasks.jsonl"):
        environment = testbed.environments()[row["instance_id"]]
        if "test_patch" in row:
            listed = row["PASS_TO_PASS"]
            listed = json.loads(listed) if isinstance(listed, str) else listed
            row["PASS_TO_PASS"] = [test for test in listed if test not in environment["absent_tests"]]
            environment["test_command"] += extra_tests
            rows[row["instance_id"]] = testbed.with_script(row, environment)
    return rows


def real_predictions():
    return testbed.jsonl(testbed.RUNNABLE / "predictions.jsonl")


def all_patches():
    return Workload(task_rows(), real_predictions())


def one_patch_a_task():
    """Each task's first patch. As in SWE-bench, each task has an image of its own, so tasks can share nothing."""
    client, rows, first = docker.from_env(), task_rows(), {}
    for prediction in real_predictions():
        first.setdefault(prediction["instance_id"], prediction)
    for name in first:
        tag = f"swerm-testbed/alone:{name}"
        if not client.images.list(tag):
            _build(client, tag, [f"FROM {rows[name]['image']}", f"LABEL task={name}"])
        rows[name]["image"] = tag
    return Workload(rows, list(first.values()))


def _build(client, tag, steps, fill=lambda folder: None):
    with tempfile.TemporaryDirectory() as folder:
        fill(Path(folder))
        Path(folder, "Dockerfile").write_text("\n".join(steps))
        client.images.build(path=folder, tag=tag, network_mode="none", rm=True)


def _patches(name, resolved, unresolved):
    """Real patches in turn. Each gets a text file of its own, so that no two share a run."""
    real = [one for one in real_predictions() if one["instance_id"] == name and one["applied_with"]]
    right = itertools.cycle(one for one in real if one["observed_resolved"])
    wrong = itertools.cycle(one for one in real if not one["observed_resolved"])
    chosen = [*itertools.islice(right, resolved), *itertools.islice(wrong, unresolved)]
    random.Random(0).shuffle(chosen)
    note = "diff --git a/n.txt b/n.txt\nnew file mode 100644\n--- /dev/null\n+++ b/n.txt\n@@ -0,0 +1 @@\n+{}\n"
    return [one | {"model_patch": note.format(number) + one["model_patch"]} for number, one in enumerate(chosen)]


@cache
def _slow_row(name):
    """The row with more of Django's suite. It lists each test that gold passes, by the official parser's name."""
    row = task_rows(SLOW_SUITE)[name]
    task = to_task(row)
    with open_engine(Sandboxes(), 1) as engine, engine.images.lease(task.image) as digest:
        gold = Harness(task, engine, digest, nullcontext()).run_gold(Mode(), 1800)
    with tempfile.NamedTemporaryFile("w") as log:
        log.write(gold.test_log)
        log.flush()
        output = timed(peer_python("swebench5"), "-c", _OFFICIAL_PARSER, log.name).output
    official = json.loads(output.splitlines()[-1])
    passing = [test for test, cases in gold.probed.items() if cases == ["PASSED"] and official.get(test) == "PASSED"]
    return row | {"PASS_TO_PASS": [test for test in passing if test not in task.fail_to_pass]}


def slow_suite(tasks, resolved, unresolved):
    names = SLOW_TASKS[:tasks]
    predictions = [one for name in names for one in _patches(name, resolved, unresolved)]
    return Workload({name: _slow_row(name) for name in names}, predictions)


def needs_install():
    """Django's image without the file that puts the project on Python's path, and with pip."""
    client, row = docker.from_env(timeout=600), task_rows()[INSTALL_TASK]
    site = f"{testbed.ENV}/lib/python3.9/site-packages"

    def add_pip(folder):
        testbed.sh(
            testbed.python(), "-m", "pip", "-qq", "install", "-t", folder / "site", "pip==23.3.2", "wheel==0.41.3"
        )

    if not client.images.list(INSTALL_IMAGE):
        steps = [
            f"FROM {row['image']}",
            f"COPY site {site}",
            f"RUN rm {site}/testbed.pth; {testbed.ENV}/bin/python -m compileall -qq {site}",
            # Neither side has a network here, so the step builds with what the image has.
            "ENV PIP_NO_INDEX=1 PIP_NO_BUILD_ISOLATION=0",
        ]
        _build(client, INSTALL_IMAGE, steps, add_pip)
    script = row["eval_script"].replace("git status\n", f"git status\n{INSTALL_STEP}\n")
    row |= {"image": INSTALL_IMAGE, "eval_script": script}
    return Workload({INSTALL_TASK: row}, _patches(INSTALL_TASK, resolved=4, unresolved=4))
