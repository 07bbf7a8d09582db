"""`make bench-build`: from the real runs' raw files to shards, with an empty store, against the usual recipe."""

import statistics
import sys
import tempfile
from pathlib import Path

from benchmarks.common import SWERM, real_runs, timed, verdict
from tests.factories import SMOL, qwen_vocabulary
from tests.testbed import DATA

REPEATS = 3


def ours(runs, tokenizer):
    with tempfile.TemporaryDirectory() as folder:
        steps = [["import", runs], ["build", "--tokenizer", tokenizer, "--out", f"{folder}/out"]]
        return sum(timed(SWERM, *step, "--store", f"{folder}/store").seconds for step in steps)


def usual(runs, tokenizer, *vocabulary):
    with tempfile.TemporaryDirectory() as folder:
        script, labels = Path(__file__).with_name("usual_build.py"), DATA / "trajectories/labels.csv"
        return timed(
            sys.executable, "-P", script, runs, labels, tokenizer, f"{folder}/out.parquet", *vocabulary
        ).seconds


def main():
    from huggingface_hub import snapshot_download

    runs, qwen = real_runs(), qwen_vocabulary()
    smol = snapshot_download(SMOL, allow_patterns=["*.json", "*.txt"])
    own, own_smol = (statistics.median(ours(runs, name) for _ in range(REPEATS)) for name in (qwen / "hf", smol))
    with_tiktoken = usual(runs, qwen / "hf", qwen / "qwen.tiktoken")
    slow, slow_smol = usual(runs, qwen / "hf"), usual(runs, smol)
    print(f"Qwen:    swerm {own:.1f} s; usual {slow:.1f} s; usual with tiktoken {with_tiktoken:.1f} s")
    print(f"SmolLM2: swerm {own_smol:.1f} s; usual {slow_smol:.1f} s; {slow_smol / own_smol:.1f}x")
    verdict(
        {
            f"{slow / own:.1f}x the usual recipe (10x)": slow / own >= 10,
            f"{with_tiktoken / own:.1f}x the usual recipe with tiktoken (2x)": with_tiktoken / own >= 2,
        }
    )


if __name__ == "__main__":
    main()
