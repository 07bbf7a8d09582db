"""Real tasks, patches and logs."""

import pytest

from benchmarks.common import write_jsonl
from swerm.labelers.outcomes import judge
from swerm.labelers.runners import RUNNERS
from swerm.labelers.trial import Trial
from swerm.records import Control
from swerm.sources import load_tasks, to_task
from tests import testbed
from tests.factories import diff

ONE_OF_EACH = [
    "django__django-15127",
    "sympy__sympy-23950",
    "getmoto__moto-6190",
    "tobymao__sqlglot-3425",
    "oauthlib__oauthlib.1fd52536.combine_file__09vlzwgc",
]


@pytest.mark.parametrize("name", ONE_OF_EACH)
def test_gold_resolves_and_a_harmless_patch_does_not(runnable, grader, name):
    task = to_task(runnable[name])
    with grader.working_on(task):
        assert grader.grade(task, task.gold_patch).state == "resolved"
        assert grader.grade(task, diff({}, {"NOTES.txt": "nothing\n"})).state == "unresolved"
    assert not grader.control(task).from_log


@pytest.mark.slow
def test_all_runnable_tasks_and_real_patches(runnable, tmp_path, swerm):
    common = [
        "grade",
        "--tasks",
        write_jsonl(tmp_path / "tasks.jsonl", [runnable[n] for n in runnable]),
        "--out",
        tmp_path,
    ]
    assert "30 resolved, 0 unresolved" in swerm(*common, "--predictions", "gold").out
    assert swerm(*common, "--predictions", testbed.RUNNABLE / "predictions.jsonl").code == 0
    observed = [bool(line["observed_resolved"]) for line in testbed.jsonl(testbed.RUNNABLE / "predictions.jsonl")]
    assert [line["verdict"] == "resolved" for line in testbed.jsonl(tmp_path / "verdicts.jsonl")] == observed


def test_real_logs_give_their_verdicts(data, unpacked):
    tasks = {}
    for name in ("swe-bench-verified", "swe-rebench"):
        tasks |= load_tasks(str(data / f"tasks/rows/{name}.jsonl.zst")).tasks
    logs = unpacked("tasks/logs")
    entries = [entry for entry in testbed.jsonl(logs / "index.jsonl") if entry.get("regraded_resolved") is not None]
    wrong = []
    for entry in entries:
        task = tasks[entry["instance_id"]]
        trial = Trial(logged=RUNNERS[task.parser].from_log((logs / entry["path"] / "test_output.txt").read_text()))
        # There is no log of the gold patch, so the control has what the row says of it: each listed test passes.
        listed = task.fail_to_pass + task.pass_to_pass
        control = Control("", "", task.instance_id, "", expected={name: ["PASSED"] for name in listed}, from_log=listed)
        verdict = judge(trial, control)
        if (verdict.state == "resolved") != entry["regraded_resolved"]:
            wrong.append((entry["path"], verdict.reason))
    assert (len(entries), wrong) == (301, [])
