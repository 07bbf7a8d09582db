"""The time of `swerm list` and `swerm status` on a store of a million rows. `--quick` takes 20,000.

The store has what a real one has beside its trajectories: two labels for most rows, our verdicts with some flags, and a
build's token counts for half of the rows. Its texts are short. Only a text search reads them, and it has no target.
"""

import multiprocessing
import random
import shlex
import statistics
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.common import SWERM, timed, verdict
from swerm.records import Label, Length, Message, Trajectory, Verdict, fingerprint
from swerm.store import Store

PART_ROWS = 5000
ATTEMPTS_A_TASK = 20
LISTINGS = [
    "list",
    "list --task 'owner__repo1*' --policy policy1 --verdict resolved",
    "list --flag '*'",
    "list --min-length 20000 --max-length 60000",
    "list --sort longest",
    "list --source source1 --verdict unresolved --csv",
    "list --csv",
    "list --json",
]
TEXT_SEARCH = "list --text 'step 77777 '"


def add_part(location, start):
    store, chance = Store(location), random.Random(start)
    trajectories, labels, verdicts, lengths = [], [], [], []
    for number in range(start, start + PART_ROWS):
        name, key, task = fingerprint(number), fingerprint("verdict", number), number // ATTEMPTS_A_TASK
        trajectory = Trajectory(
            "task",
            (Message("assistant", f"step {number} " * chance.randrange(1, 9)),),
            "+x",
            id=name,
            digest=name,
            instance_id=f"owner__repo{task // 50}-{task}",
            repo=f"owner/repo{task // 50}",
            policy=f"policy{number % 3}",
            source=f"source{task % 3}",
            scaffold="mini-swe-agent",
        )
        trajectories.append(trajectory)
        resolved = chance.random() < 0.6
        labels.append(Label(name, resolved))
        if number % 4:
            flags = ("edits_tests",) if chance.random() < 0.05 else ()
            verdicts.append(Verdict("resolved" if resolved else "unresolved", "", key, flags=flags))
            labels.append(Label(name, resolved, grader=1, verdict_key=key))
        if number % 2:
            lengths.append(Length(name, fingerprint("tokenizer"), int(chance.lognormvariate(10, 0.7))))
    for records in (trajectories, labels, verdicts, lengths):
        store.add(records)


def measure(arguments, folder, repeats):
    """Prints the median run. The output goes to a file, as it would for so many rows."""
    command = f"exec {shlex.quote(str(SWERM))} {arguments} > output"
    runs = [timed("sh", "-c", command, cwd=folder) for _ in range(repeats)]
    seconds = statistics.median(run.seconds for run in runs)
    with (folder / "output").open("rb") as output:
        lines = sum(1 for _ in output)
    print(f"| `{arguments}` | {seconds:.2f} s | {max(run.peak_mb for run in runs):,.0f} MB | {lines:,} |", flush=True)
    return seconds


def main():
    rows, repeats = (20_000, 1) if "--quick" in sys.argv else (1_000_000, 3)
    with tempfile.TemporaryDirectory() as name:
        folder, starts = Path(name), range(0, rows, PART_ROWS)
        location = Store(folder / "store", create=True).location
        with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as workers:
            list(workers.map(add_part, [location] * len(starts), starts))
        print(f"| On {rows:,} rows | Time | Peak memory | Lines printed |\n|---|---|---|---|")
        status = measure("status", folder, repeats)
        slowest = max(measure(arguments, folder, repeats) for arguments in LISTINGS)
        measure(TEXT_SEARCH, folder, 1)
    verdict({"status in 2 s": status < 2, "every list in 3 s, text search aside": slowest < 3})


if __name__ == "__main__":
    main()
