"""`make bench`: the time and peak memory of each command, flow and Python call, at three sizes.

`ARGS` can name some of the workloads: stored, sandboxed, modelled.
"""

import shlex
import statistics
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from benchmarks import workloads
from benchmarks.common import SWERM, timed, verdict
from swerm.model.toy import write_toy_model
from swerm.records import fingerprint
from tests import servers

SIZES = {"stored": (200, 100_000, 1_000_000), "sandboxed": (10, 100, 1000), "modelled": (100, 1000, 10_000)}
UNITS = {"stored": "rows", "sandboxed": "patches", "modelled": "rows"}
REPEATED = ("--help", "status", "show", "evaluate", "doctor")
"""These are quick and change nothing, so each figure is the median of three."""


def swerm(arguments):
    return [SWERM, *shlex.split(arguments)]


def python(*lines):
    return [sys.executable, "-c", "\n".join(["import json, swerm", *lines])]


def rewarding(file, options):
    return python(
        "from swerm.reward.trl import reward_function",
        f"reward, rows = reward_function({options}), [json.loads(line) for line in open({file!r})]",
        "for batch in (rows[at : at + 64] for at in range(0, len(rows), 64)):",
        "    said = [row.get('model_patch') or row['messages'][2:] for row in batch]",
        "    assert None not in reward(['task'] * len(batch), said, instance_id=[r.get('instance_id') for r in batch])",
    )


CALLS = {
    "stored": {
        "--help": swerm("--help"),
        "import (a tenth of the rows)": swerm("import rows.jsonl --store imported"),
        "status": swerm("status --store store"),
        "status RECIPE (plans the next run)": swerm("status recipe.toml"),
        "show": swerm(f"show {fingerprint(7)}"),
        "run --dry-run": swerm("run recipe.toml --dry-run"),
        "build": swerm("build recipe.toml"),
        "`data_flow`, with nothing new": python("from swerm.flows import data_flow", "data_flow('flow/recipe.toml')"),
        "push": swerm("push dataset team/data"),
        "ablate": swerm("ablate recipe.toml"),
        "build --manifest (the off-policy arm)": swerm(
            "build --manifest ablations/policy-off-policy.json --store store --out arm"
        ),
        "evaluate, CSV": swerm("evaluate scores.csv"),
        "evaluate, JSONL, with a report": swerm("evaluate scores.jsonl --report report.html"),
        "rerank": swerm("rerank scores.jsonl"),
    },
    "sandboxed": {
        "doctor": swerm("doctor collect/recipe.toml"),
        "schedule --work-pool": swerm("schedule collect/recipe.toml --cron '0 2 1 1 *' --work-pool bench"),
        "collect": swerm("collect collect/recipe.toml"),
        "grade": swerm("grade --tasks tasks.jsonl --predictions patches.jsonl --out graded --sandbox local"),
        "label": swerm("label label/recipe.toml"),
        "run (labels and builds)": swerm("run run/recipe.toml"),
        "`reward_function`, by tests": rewarding("patches.jsonl", "mode='tests', tasks='tasks.jsonl', sandbox='local'"),
    },
    "modelled": {
        "example": swerm("example example"),
        "build": swerm("build recipe.toml"),
        "train": swerm("train recipe.toml"),
        "`ablation_flow`, of two arms": python("from swerm.flows import ablation_flow", "ablation_flow('recipe.toml')"),
        "score": swerm("score store --model model"),
        "`RewardModel.score`": python("swerm.RewardModel.load('model').score(map(json.loads, open('rollouts.jsonl')))"),
        "`reward_function`, by the model": rewarding("rollouts.jsonl", "'model', mode='model'"),
    },
}


def measure(workload, size, root, environment, provider):
    """Seconds and megabytes, by call."""
    (folder := root / f"{workload}-{size}").mkdir()
    with ProcessPoolExecutor(1, get_context("spawn")) as apart:  # Its memory goes with it.
        apart.submit(getattr(workloads, workload), folder, size, provider.url).result()
    figures = {}
    for label, command in CALLS[workload].items():
        runs = [timed(*command, cwd=folder, env=environment) for _ in range(3 if label.startswith(REPEATED) else 1)]
        figures[label] = statistics.median(run.seconds for run in runs), max(run.peak_mb for run in runs)
    return figures


def goals(workload, small, large, larger):
    checks = {}
    if workload == "stored":
        quick = max(small[label][0] for label in ("status", "show", "evaluate, CSV"))
        checks = {
            "help in 0.3 s": small["--help"][0] < 0.3,
            "status, show and evaluate of a small input in 1 s": quick < 1,
            "status of a million in 2 s": larger["status"][0] < 2,
            "planning for a million in 10 s": larger["status RECIPE (plans the next run)"][0] < 10,
            "evaluating a million in 10 s": larger["evaluate, CSV"][0] < 10,
        }
    # Time gets the fifth by which repeats of a timing differ.
    for at, (resource, bound) in enumerate([("time", 12), ("memory", 10)]):
        growth, worst = max((larger[label][at] / large[label][at], label) for label in large)
        checks[f"{workload}: ten times the input takes at most {growth:.1f}x the {resource}, in {worst}"] = (
            growth < bound
        )
    return checks


def main():
    port, checks = servers.free_port(), {}
    with (
        tempfile.TemporaryDirectory() as name,
        servers.serving(servers.Provider(workloads.policy_script)) as provider,
        servers.serving(servers.Hub()) as hub,
    ):
        root, prefect = Path(name), [sys.executable, "-m", "prefect"]
        environment = hub.environment(root) | {"PREFECT_HOME": name, "PREFECT_API_URL": f"http://127.0.0.1:{port}/api"}
        write_toy_model(root / "toy", [])
        with servers.process([*prefect, "server", "start", "--host", "127.0.0.1", "--port", port], port, environment):
            timed(*prefect, "work-pool", "create", "bench", "--type", "process", env=environment)
            for workload in sys.argv[1:] or CALLS:
                columns = [measure(workload, size, root, environment, provider) for size in SIZES[workload]]
                print("\n| | " + " | ".join(f"{size:,} {UNITS[workload]}" for size in SIZES[workload]) + " |")
                print("|---|---|---|---|")
                for label in CALLS[workload]:
                    cells = ("{:.2f} s, {:,.0f} MB".format(*column[label]) for column in columns)
                    print(f"| {label} | {' | '.join(cells)} |", flush=True)
                checks |= goals(workload, *columns)
    verdict(checks)


if __name__ == "__main__":
    main()
