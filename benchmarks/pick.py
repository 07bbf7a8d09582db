"""How well the built-in and the combined verifier pick, on every public pool, and how long a pick takes.

Verifiers see no agent's name and no verdict. Ties are averaged, and intervals are 95%, from resampling tasks.
"""

import argparse
import random
import tempfile
from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from benchmarks.common import SWERM, timed, verdict, write_jsonl
from swerm import RewardModel
from swerm.display.console import table
from swerm.records import Trajectory, upstream_repo
from swerm.stages.attempts import by_task, open_attempts
from swerm.store import index
from swerm.support.files import read_rows
from swerm.verifiers.against_chance import interval_of_mean
from swerm.verifiers.agreement import num_chars
from swerm.verifiers.combined.fitting import examples_of, measure
from swerm.verifiers.reranking import normalised
from tests.testbed import DATA

ELEVEN, SWISS, GPT4, TERMINAL = (
    "Eleven agents",
    "SWE-Swiss, 3 tries",
    "SWE-agent GPT-4, 3 tries",
    "Terminal-Bench, no patches",
)
ONE_POLICY = "Both pools of one policy"
ELEVEN_FILE = DATA / "selection/verified-eleven-agents.jsonl.zst"
QUICK_TASKS = 40


@dataclass
class Pool:
    tasks: list[list[Trajectory]]
    verdicts: dict[str, bool]

    def __add__(self, other):
        return Pool(self.tasks + other.tasks, self.verdicts | other.verdicts)


def pool_of_rows(rows):
    tasks, verdicts = defaultdict(list), {}
    for row in rows:
        task, policy = row["instance_id"], row["model_name_or_path"]
        origin = {"id": f"{policy}/{task}", "instance_id": task, "repo": upstream_repo(task), "policy": policy}
        tasks[task].append(Trajectory("", (), row["model_patch"] or "", **origin))
        verdicts[origin["id"]] = bool(row["resolved"])
    return Pool(list(tasks.values()), verdicts)


def pool_of_runs(pattern, folder):
    """The attempts that have a verdict."""
    folder.mkdir()
    for archive in (DATA / "trajectories/runs").glob(pattern):
        timed("tar", "-xf", archive, "-C", folder)
    with open_attempts([str(run) for run in sorted(folder.iterdir())]) as (store, _):
        rows = index.labelled(store).drop_nulls("resolved")
        return Pool(list(by_task(store, rows)), dict(rows.select("id", "resolved").rows()))


def load_pools(folder, quick):
    swiss = (row for row in read_rows(DATA / "tasks/predictions.jsonl.zst") if "40patches" in row["model_name_or_path"])
    verified = {row["instance_id"] for row in read_rows(DATA / "tasks/rows/swe-bench-verified.jsonl.zst")}
    pools = {
        ELEVEN: pool_of_rows(row for row in read_rows(ELEVEN_FILE) if row["instance_id"] in verified),
        SWISS: pool_of_rows(swiss),
        GPT4: pool_of_runs("lite_swe-agent*", folder / "lite"),
        TERMINAL: pool_of_runs("terminal-bench*", folder / "terminal"),
    }
    if quick:
        pools = {
            name: replace(pool, tasks=pool.tasks[:: len(pool.tasks) // QUICK_TASKS]) for name, pool in pools.items()
        }
    return pools


def built_in(attempts):
    return [score.score for score in RewardModel.load().score(attempts)]


def vote(attempts):
    forms = [normalised(attempt.patch or "") for attempt in attempts]
    votes = Counter(filter(None, forms))
    return [votes[form] for form in forms]


PICKERS = {
    "Random": lambda attempts: [0] * len(attempts),
    "Vote": vote,
    "Shortest": lambda attempts: [-num_chars(attempt) for attempt in attempts],
    "Built-in": built_in,
}


def resolved_by_task(pool, picker):
    rates = []
    for attempts in pool.tasks:
        anonymous = [Trajectory(one.task, one.messages, one.patch, instance_id=one.instance_id) for one in attempts]
        scores = np.array(picker(anonymous))
        resolved = np.array([pool.verdicts[attempt.id] for attempt in attempts])
        rates.append(resolved[scores == scores.max()].mean())
    return np.array(rates)


def with_gain(rates, random_rates):
    low, high = interval_of_mean(rates - random_rates)
    return f"{100 * rates.mean():.1f} ({100 * (rates - random_rates).mean():+.1f} [{100 * low:.1f}, {100 * high:.1f}])"


def compare_pickers(pools):
    """Prints the table, and returns each picker's resolve rate by pool."""
    rates = {
        name: {key: resolved_by_task(pool, picker) for key, picker in PICKERS.items()} for name, pool in pools.items()
    }
    rates[ONE_POLICY] = {key: np.concatenate([rates[SWISS][key], rates[GPT4][key]]) for key in PICKERS}
    rows = []
    for name, pool in (pools | {ONE_POLICY: pools[SWISS] + pools[GPT4]}).items():
        own, first = rates[name], pool.tasks[-1][0]
        has_steps = all(attempt.messages for attempts in pool.tasks for attempt in attempts)
        applies = {"Vote": first.patch is not None, "Shortest": has_steps, "Built-in": True}
        cells = [with_gain(own[key], own["Random"]) if applies[key] else None for key in applies]
        perfect = np.mean([any(pool.verdicts[attempt.id] for attempt in attempts) for attempts in pool.tasks])
        rows.append([name, len(pool.tasks), f"{100 * own['Random'].mean():.1f}", *cells, f"{100 * perfect:.1f}"])
    print("Tasks resolved in percent, and the gain over a random pick")
    table(["Pool", "Tasks", *PICKERS, "Perfect"], rows)
    return {name: {key: values.mean() for key, values in own.items()} for name, own in rates.items()}


def measure_combined(pools):
    """Prints the table, and returns the figures of the eleven agents with repositories held out."""
    rows, measured = [], {}
    for name, pool in pools.items():
        examples = examples_of(pool.tasks, pool.verdicts)
        groups = "repositories" if examples.holds_out_repositories else "tasks"
        measured[name] = measure(examples)
        both = {groups: measured[name], f"{groups} and policies": measure(examples, hold_out_policies=True)}
        for held_out, figures in both.items():
            if figures:
                rows.append([name, held_out, figures.auc_within_policy, figures.ece, f"{100 * figures.pick:.1f}"])
    print("\nThe combined verifier")
    table(["Pool", "Held out", "AUC within a policy", "ECE", "Its pick resolves"], rows)
    return measured[ELEVEN]


def time_commands(folder, quick):
    """Prints the table, and returns the seconds for the eleven agents, and for four times as many tasks."""
    rows = [dict(row) for row in read_rows(ELEVEN_FILE)]
    tasks = sorted({row["instance_id"] for row in rows})[: QUICK_TASKS if quick else None]
    rows = [row for row in rows if row["instance_id"] in tasks]
    by_name = defaultdict(list)
    for row in rows:
        by_name[row["instance_id"]].append(row)
    chance = random.Random(0)
    workloads = {
        "The eleven agents": rows,
        "Four times the tasks": [row | {"instance_id": f"{row['instance_id']}_{n}"} for n in range(4) for row in rows],
        "128 candidates a task": [row for task in tasks[::10] for row in chance.choices(by_name[task], k=128)],
    }
    cells, seconds = [], []
    for at, (name, own) in enumerate(workloads.items()):
        run = timed(SWERM, "rerank", write_jsonl(folder / f"{at}.jsonl", own), "--out", folder / f"best-{at}.jsonl")
        cells.append([f"rerank: {name}", len(own), f"{run.seconds:.1f}", round(run.peak_mb)])
        seconds.append(run.seconds)
    run = timed(SWERM, "fit", folder / "0.jsonl", "--out", folder / "verifier.json")
    cells.append(
        ["fit, with its cross-validation: The eleven agents", len(rows), f"{run.seconds:.1f}", round(run.peak_mb)]
    )
    print()
    table(["Command", "Patches", "Seconds", "Peak MB"], cells)
    return seconds[:2]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="Run on a few tasks, and check no target.")
    quick = parser.parse_args().quick
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        pools = load_pools(folder, quick)
        rates = compare_pickers(pools)
        combined = measure_combined(pools)
        seconds, fourfold = time_commands(folder, quick)
    if quick:
        return
    aims = {
        "the built-in verifier resolves 79.0% on the eleven agents": rates[ELEVEN]["Built-in"] >= 0.79,
        "with no patches it beats the shortest trajectory": rates[TERMINAL]["Built-in"] > rates[TERMINAL]["Shortest"],
        "the combined verifier has an AUC of 0.80 within a policy": combined.auc_within_policy >= 0.8,
    }
    for text, met in aims.items():
        print(f"Aim {'met' if met else 'not met'}: {text}")
    verdict(
        {
            "the built-in verifier resolves at least 76.5% on the eleven agents": rates[ELEVEN]["Built-in"] >= 0.765,
            "on one policy's tries it is not below the vote": all(
                rates[name]["Built-in"] >= rates[name]["Vote"] for name in (SWISS, GPT4)
            ),
            "the combined verifier has an AUC of at least 0.74 within a policy": combined.auc_within_policy >= 0.74,
            "its ECE is under 0.05": combined.ece < 0.05,
            "rerank takes the eleven agents in under 15 s": seconds < 15,
            "four times the tasks take under five times as long": fourfold < 5 * seconds,
        }
    )


if __name__ == "__main__":
    main()
