"""`make bench-label`: swerm grade against swebench 5.0.2, on the same images, rows, patches and workers."""

import json
import random
import shutil
import tempfile
from pathlib import Path

from benchmarks.common import SWERM, peer_python, timed, verdict, write_jsonl
from tests import testbed

WORKERS = 2
RELEASED_SAMPLE = 12
SLOW_TASK = "django__django-15128"
SLOW_SUITE = " migrations model_fields aggregation expressions lookup schema forms_tests template_tests generic_views"

OFFICIAL = "import runpy; runpy.run_module('swebench.harness.run_evaluation', run_name='__main__')"
WITHOUT_STOP_WAIT = (
    "import swebench.harness.docker_utils as utils\n"
    "utils.cleanup_container = lambda client, container, logger: container and container.remove(force=True)\n"
    + OFFICIAL
)


def task_rows(extra_tests=""):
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


def official(folder, rows, predictions, program):
    """The harness takes one patch an id. Giving each patch an id of its own lets one run keep every worker busy."""
    folder.mkdir()
    ids = [f"{prediction['instance_id']}-{at}" for at, prediction in enumerate(predictions)]
    pairs = list(zip(ids, predictions, strict=True))
    write_jsonl(folder / "tasks.jsonl", [rows[p["instance_id"]] | {"instance_id": name} for name, p in pairs])
    write_jsonl(folder / "patches.jsonl", [p | {"instance_id": name, "model_name_or_path": "m"} for name, p in pairs])
    arguments = ["-d", "tasks.jsonl", "-p", "patches.jsonl", "-id", folder.name, "--max_workers", WORKERS]
    run = timed(peer_python("swebench5"), "-c", program, *arguments, cwd=folder)
    resolved = json.loads(next(folder.rglob(f"m.{folder.name}.json")).read_text())["resolved_ids"]
    return run.seconds, [name in resolved for name in ids]


def ours(folder, rows, predictions):
    folder.mkdir(exist_ok=True)
    tasks, patches = write_jsonl(folder / "t.jsonl", rows.values()), write_jsonl(folder / "p.jsonl", predictions)
    run = timed(SWERM, "grade", "--tasks", tasks, "--predictions", patches, "--out", folder, "--workers", WORKERS)
    print(run.output.strip().split("\n")[-1])
    return run.seconds, [line["verdict"] == "resolved" for line in testbed.jsonl(folder / "verdicts.jsonl")]


def made_distinct(predictions):
    """Adds a text file of its own to each patch, so that no two share a run."""
    extra = "diff --git a/n.txt b/n.txt\nnew file mode 100644\n--- /dev/null\n+++ b/n.txt\n@@ -0,0 +1 @@\n+{}\n"
    return [p | {"model_patch": extra.format(at) + p["model_patch"]} for at, p in enumerate(predictions)]


def main():
    testbed.build()
    peer_python("swebench5")
    rows, predictions = task_rows(), testbed.jsonl(testbed.RUNNABLE / "predictions.jsonl")
    sample = random.Random(0).sample(range(len(predictions)), RELEASED_SAMPLE)
    slow = [prediction for prediction in predictions if prediction["instance_id"] == SLOW_TASK]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        # Ours is timed on both sides of theirs, so that a machine whose speed drifts favours neither.
        before, verdicts = ours(folder / "before", rows, predictions)
        no_wait, theirs = official(folder / "nowait", rows, predictions, WITHOUT_STOP_WAIT)
        after, later_verdicts = ours(folder / "ours", rows, predictions)
        cold = (before + after) / 2
        shutil.rmtree(folder / "ours/store/verdicts")
        warm, warm_verdicts = ours(folder / "ours", rows, predictions)
        distinct, distinct_verdicts = ours(folder / "distinct", rows, made_distinct(predictions))
        released, sampled = official(folder / "released", rows, [predictions[at] for at in sample], OFFICIAL)
        released *= len(predictions) / len(sample)
        slow_ours, slow_verdicts = ours(folder / "slow", task_rows(SLOW_SUITE), slow)
        slow_theirs, slow_official = official(folder / "slownowait", task_rows(SLOW_SUITE), slow, WITHOUT_STOP_WAIT)
    print(f"\n{len(predictions)} patches, {WORKERS} workers")
    for label, seconds in {
        f"swebench 5.0.2 as released (from {len(sample)} patches)": released,
        "swebench 5.0.2 without its stop wait": no_wait,
        f"swerm, empty store (mean of {before:.0f} and {after:.0f})": cold,
        "swerm, controls stored": warm,
        "swerm, empty store, no patch repeated": distinct,
    }.items():
        print(f"  {label:48}{seconds:7.0f} s {60 * len(predictions) / seconds:6.1f} a minute {no_wait / seconds:5.2f}x")
    print(f"Repeated patches give {(distinct - cold) / (no_wait - cold):.0%} of the time saved.")
    print(
        f"Slow task, {len(slow)} patches: {slow_ours:.0f} s against {slow_theirs:.0f} s, {slow_theirs / slow_ours:.2f}x"
    )
    agree = verdicts == later_verdicts == warm_verdicts == distinct_verdicts == theirs
    agree &= sampled == [verdicts[at] for at in sample]
    verdict(
        {
            "the verdicts agree": agree and slow_verdicts == slow_official,
            f"{no_wait / cold:.2f}x the harness without its stop wait (2x)": no_wait / cold >= 2,
            f"{released / cold:.2f}x the harness as released (6x)": released / cold >= 6,
        }
    )


if __name__ == "__main__":
    main()
