"""`make bench-label`: swerm grade against swebench 5.0.2, on the same images, rows, patches and workers."""

import argparse
import json
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from benchmarks import label_workloads as workloads
from benchmarks.common import SWERM, peer_python, timed, verdict, write_jsonl
from benchmarks.label_workloads import Workload
from tests import testbed

WORKERS = 2
QUICK_PATCHES = 2

# At its end the harness inspects every container of the engine, and would crash if someone else's had just gone.
AS_RELEASED = (
    "import functools, runpy, docker.models.containers as containers\n"
    "kind = containers.ContainerCollection\n"
    "kind.list = functools.partialmethod(kind.list, ignore_removed=True)\n"
    "runpy.run_module('swebench.harness.run_evaluation', run_name='__main__')"
)
WITHOUT_STOP_WAIT = (
    "import swebench.harness.docker_utils as utils\n"
    "utils.cleanup_container = lambda client, container, logger: container and container.remove(force=True)\n"
    + AS_RELEASED
)


@dataclass(frozen=True)
class Case:
    title: str
    make: Callable[[], Workload]
    must: float | None
    """How many times as fast as the harness `--stop-early` must be."""
    grades_in_full: bool = True
    """Whether full grading is timed even without `--full`."""


CASES = {
    "all": Case("The 178 patches", workloads.all_patches, 2.5),
    "one": Case("One patch a task", workloads.one_patch_a_task, 1),
    "slow": Case("Two slow suites, 2 of 8 resolved", partial(workloads.slow_suite, 2, 2, 6), 2, False),
    "slow60": Case("One slow suite, 6 of 10 resolved", partial(workloads.slow_suite, 1, 6, 4), None, False),
    "install": Case("An install step, 8 patches", workloads.needs_install, 3),
}


def official(folder, work, program):
    """The harness takes one patch an id. Giving each patch an id of its own lets one run keep every worker busy."""
    folder.mkdir()
    by_id = {f"{one['instance_id']}-{number}": one for number, one in enumerate(work.predictions)}
    rows = [work.rows[one["instance_id"]] | {"instance_id": name} for name, one in by_id.items()]
    patches = [one | {"instance_id": name, "model_name_or_path": "m"} for name, one in by_id.items()]
    files = "-d", write_jsonl(folder / "tasks.jsonl", rows), "-p", write_jsonl(folder / "patches.jsonl", patches)
    run = timed(peer_python("swebench5"), "-c", program, *files, "-id", "run", "--max_workers", WORKERS, cwd=folder)
    resolved = json.loads(next(folder.rglob("m.run.json")).read_text())["resolved_ids"]
    return run.seconds, [name in resolved for name in by_id]


def ours(folder, work, *flags):
    """From an empty store."""
    folder.mkdir()
    tasks = write_jsonl(folder / "tasks.jsonl", work.rows.values())
    patches = write_jsonl(folder / "patches.jsonl", work.predictions)
    out = folder / "out"
    run = timed(SWERM, "grade", "--tasks", tasks, "--predictions", patches, "--out", out, "--workers", WORKERS, *flags)
    return run.seconds, [line["verdict"] == "resolved" for line in testbed.jsonl(out / "verdicts.jsonl")]


def measure(case, options):
    """Prints the case's rows, and returns its checks."""
    work = case.make()
    if options.quick:
        work = replace(work, predictions=work.predictions[:QUICK_PATCHES])
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        results = {"swerm --stop-early": ours(folder / "early", work, "--stop-early")}
        harness_seconds, harness_verdicts = official(folder / "no-wait", work, WITHOUT_STOP_WAIT)
        results["swebench 5.0.2 without its stop wait"] = harness_seconds, harness_verdicts
        if case.grades_in_full or options.full:
            results["swerm with full reports"] = ours(folder / "full", work)
        if options.released:
            results["swebench 5.0.2 as released"] = official(folder / "released", work, AS_RELEASED)

    print(f"\n{case.title}: {sum(harness_verdicts)} of {len(harness_verdicts)} patches resolve, {WORKERS} workers")
    for label, (seconds, _) in results.items():
        print(f"  {label:40}{seconds:7.1f} s {harness_seconds / seconds:6.2f}x", flush=True)
    checks = {f"{case.title}: the verdicts agree": all(each == harness_verdicts for _, each in results.values())}
    if case.must and not options.quick:
        lead = harness_seconds / results["swerm --stop-early"][0]
        checks[f"{case.title}: {lead:.2f}x ({case.must}x)"] = lead >= case.must
    return checks


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"Any of {', '.join(CASES)}. Default: all five.")
    parser.add_argument("--full", action="store_true", help="Time full grading on the slow suites too.")
    parser.add_argument("--released", action="store_true", help="Also time the harness with its 15 s stop wait.")
    parser.add_argument("--quick", action="store_true", help=f"Take {QUICK_PATCHES} patches, and check no speed.")
    options = parser.parse_args()
    if not CASES.keys() >= set(options.cases):
        parser.error(f"the cases are {', '.join(CASES)}")
    testbed.build()
    peer_python("swebench5")
    checks = {}
    for name in options.cases or CASES:
        checks |= measure(CASES[name], options)
    print()
    verdict(checks)


if __name__ == "__main__":
    main()
