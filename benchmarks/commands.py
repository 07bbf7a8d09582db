"""`make bench`: the time and peak memory of the commands, on a small input, a large one, and ten times that."""

import random
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.common import SWERM, timed, verdict, write_jsonl
from swerm.model.toy import write_toy_model
from swerm.recipe import Policy
from swerm.records import Label, Message, Trajectory, fingerprint
from swerm.store import Store
from tests.collectors.samples import CHAT
from tests.factories import diff
from tests.recipes import write_recipe

SIZES = (200, 100_000, 1_000_000)


def prepare(folder, size):
    """`size` short rollouts of 20 a task, a score table of as many rows, and a tenth as many rows to import."""
    store, policy = Store(folder / "store", create=True), {"name": "p", "model": "p", "endpoint": "http://127.0.0.1"}
    slot, chance = Policy(**policy).fingerprint, random.Random(0)
    for start in range(0, size, 5000):
        part = []
        for n in range(start, min(size, start + 5000)):
            name, task = fingerprint(n), f"o__r{n // 40}-{n // 20}"
            known = {"instance_id": task, "repo": f"o/r{n // 40}", "policy": f"p{n % 3}", "source": f"s{n // 20 % 3}"}
            part.append(
                Trajectory(
                    "task",
                    (Message("assistant", name),),
                    "+x",
                    name,
                    digest=name,
                    content=name,
                    slot=f"{task}/{slot}/{n % 20}",
                    **known,
                )
            )
        store.add(part)
        store.add([Label(found.id, chance.random() < 0.6, 1) for found in part])
    row = {
        "patch": diff({}, {"a": "b\n"}),
        "test_patch": diff({}, {"t.py": "b\n"}),
        "problem_statement": "x",
        "docker_image": "i",
    }
    row |= {
        "FAIL_TO_PASS": ["t.py::t"],
        "PASS_TO_PASS": [f"t.py::t{n}" for n in range(50)],
        "install_config": {"test_cmd": "pytest"},
    }
    write_jsonl(folder / "tasks.jsonl", (row | {"instance_id": f"o__r{n // 2}-{n}"} for n in range(size // 20)))
    sections = {"sources": [{"name": "s", "tasks": "tasks.jsonl"}], "policies": [policy], "collect": {"samples": 21}}
    write_recipe(folder, mix={"tokenizer": folder.parent / "toy"}, ablate={"on_policy": "p0"}, **sections)
    generator = np.random.default_rng(0)
    scores = pl.DataFrame(
        {"n": np.arange(size), "resolved": generator.random(size) < 0.5, "score": generator.random(size)}
    )
    scores = scores.select(
        "resolved",
        "score",
        instance_id=pl.format("t{}", pl.col("n") // 32),
        policy=pl.format("p{}", pl.col("n") % 2),
        patch=pl.lit("+x"),
    )
    scores.write_csv(folder / "scores.csv")
    scores.write_ndjson(folder / "scores.jsonl")
    rows = ({"instance_id": f"o__r-{n}", "messages": CHAT, "resolved": n % 2} for n in range(size // 10))
    write_jsonl(folder / "rows.jsonl", rows)


COMMANDS = {
    "--help": "--help",
    "import (a tenth of the rows)": "import rows.jsonl --store imported",
    "status": "status --store store",
    "status RECIPE (plans the next run)": "status recipe.toml",
    "show": f"show {fingerprint(7)}",
    "build": "build recipe.toml",
    "ablate": "ablate recipe.toml",
    "evaluate, CSV": "evaluate scores.csv",
    "evaluate, JSONL, with a report": "evaluate scores.jsonl --report report.html",
    "rerank": "rerank scores.jsonl",
}


def main():
    results = {name: [] for name in COMMANDS}
    with tempfile.TemporaryDirectory() as name:
        write_toy_model(Path(name, "toy"), [])
        for size in SIZES:
            (folder := Path(name, str(size))).mkdir()
            timed(sys.executable, "-c", f"from benchmarks.commands import *; prepare(Path({str(folder)!r}), {size})")
            for label, command in COMMANDS.items():
                results[label].append(timed(SWERM, *command.split(), cwd=folder))
    print("| Command | " + " | ".join(f"{size:,} rows" for size in SIZES) + " |\n|---|---|---|---|")
    for label, runs in results.items():
        print(f"| {label} | " + " | ".join(f"{run.seconds:.2f} s, {run.peak_mb:,.0f} MB" for run in runs) + " |")
    seconds = {label: [run.seconds for run in runs] for label, runs in results.items()}
    verdict(
        {
            "help in 0.3 s": min(seconds["--help"]) < 0.3,
            "status, show and evaluate of a small input in 1 s": max(
                seconds[n][0] for n in ("status", "show", "evaluate, CSV")
            )
            < 1,
            "status of a million in 2 s": seconds["status"][2] < 2,
            "planning for a million in 10 s": seconds["status RECIPE (plans the next run)"][2] < 10,
            "evaluating a million in 10 s": seconds["evaluate, CSV"][2] < 10,
            "ten times the input takes at most twelve times as long": all(s[2] < 12 * s[1] for s in seconds.values()),
        }
    )


if __name__ == "__main__":
    main()
