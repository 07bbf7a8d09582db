"""The inputs of `make bench`. Each function fills a folder for one size. A toy model lies beside the folder."""

import random
import uuid

import numpy as np
import polars as pl

from benchmarks.common import write_jsonl
from swerm.example import write_task
from swerm.example.bugs import BUGS
from swerm.recipe import Policy
from swerm.records import Label, Message, Trajectory, fingerprint
from swerm.store import Store
from tests.collectors.samples import CHAT
from tests.factories import diff, fill, pool, trajectory
from tests.recipes import example_script, write_recipe

PATCHES_A_TASK = 10


def stored(folder, size, _):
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
    write_recipe(folder / "flow", store="../store", mix={"tokenizer": folder.parent / "toy", "out": "../dataset"})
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


def sandboxed(folder, size, provider_url):
    """`size` patches that all differ, and as many rollouts to collect, on copies of the example's tasks."""
    rows = [(bug, write_task(bug, folder)) for bug in BUGS]
    tasks, patches = [], []
    for number in range(size // PATCHES_A_TASK):
        bug, row = rows[number % len(rows)]
        tasks.append(row | {"instance_id": (name := f"example__{bug.name}-{number}")})
        tasks[-1]["docker_image"] = str(folder / row["docker_image"])
        for attempt in range(PATCHES_A_TASK):
            fixed = bug.source(bug.fix if attempt % 3 else bug.near_miss) + f"# {attempt}\n"
            patches.append((name, diff({f"{bug.name}.py": bug.source(bug.broken)}, {f"{bug.name}.py": fixed})))
    write_jsonl(folder / "patches.jsonl", ({"instance_id": name, "model_patch": patch} for name, patch in patches))
    sources = [{"name": "s", "tasks": write_jsonl(folder / "tasks.jsonl", tasks)}]
    common = {"sandbox": {"kind": "local"}, "sources": sources, "mix": {"tokenizer": folder.parent / "toy"}}
    for name in ("label", "run"):
        write_recipe(folder / name, **common)
        fill(Store(folder / name / "store", create=True), pool() + [(trajectory(n, patch=p), None) for n, p in patches])
    policies = [{"name": "p", "model": "served", "endpoint": f"{provider_url}/v1", "concurrency": 4}]
    write_recipe(folder / "collect", **common, policies=policies, collect={"samples": PATCHES_A_TASK})
    fill(Store(folder / "collect/store", create=True), pool())  # `doctor` refuses a single task, which has no split.


def policy_script(_, task, step):
    """Writes the fix, and a file that makes its patch differ from every other."""
    return f"echo {uuid.uuid4()} >note.txt; " * (step == 0) + example_script("good", task, step)


def modelled(folder, size, _):
    """`size` short labelled trajectories, to train the toy model on and to score."""
    pairs = pool(repos=size // 10, tasks=2, attempts=5)
    fill(Store(folder / "store", create=True), pairs)
    write_jsonl(folder / "rollouts.jsonl", ({"messages": CHAT, "patch": f"+{n}"} for n in range(size)))
    train = {"model": folder.parent / "toy", "precision": "fp32", "batch_size": 16}
    write_recipe(folder, train=train, ablate={"studies": ["ratio"], "ratios": [[2, 1], [1, 2]]})
