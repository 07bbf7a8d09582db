"""`make bench-build`: from the real runs' raw files to shards, with an empty store, against the usual recipe."""

import statistics
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from benchmarks.common import SWERM, real_runs, timed, verdict
from tests import servers
from tests.factories import SMOL, qwen_vocabulary
from tests.recipes import write_recipe
from tests.testbed import DATA

REPEATS = 3


def ours(runs, tokenizer):
    with tempfile.TemporaryDirectory() as folder:
        steps = [["import", runs], ["build", "--tokenizer", tokenizer, "--out", f"{folder}/out"]]
        return sum(timed(SWERM, *step, "--store", f"{folder}/store").seconds for step in steps)


def as_flow(runs, tokenizer, prefect):
    with tempfile.TemporaryDirectory() as folder:
        recipe = write_recipe(Path(folder), imports=[{"path": runs}], mix={"tokenizer": tokenizer})
        return timed(SWERM, "run", recipe, env=prefect).seconds


@contextmanager
def prefect_server():
    """The environment of a server that is up."""
    with tempfile.TemporaryDirectory() as home:
        port = servers.free_port()
        environment = {"PREFECT_HOME": home, "PREFECT_API_URL": f"http://127.0.0.1:{port}/api"}
        command = [sys.executable, "-m", "prefect", "server", "start", "--host", "127.0.0.1", "--port", port]
        with servers.process(command, port, environment):
            yield environment


def commands_and_flow(runs, tokenizer):
    """The median times of the two commands and of the whole of `swerm run`, taken in turns."""
    with prefect_server() as prefect:
        as_flow(runs, tokenizer, prefect)  # A server's first flow is slow.
        pairs = [(ours(runs, tokenizer), as_flow(runs, tokenizer, prefect)) for _ in range(REPEATS)]
    return map(statistics.median, zip(*pairs, strict=True))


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
    commands, flow = commands_and_flow(runs, qwen / "hf")
    with_tiktoken = usual(runs, qwen / "hf", qwen / "qwen.tiktoken")
    slow, slow_smol = usual(runs, qwen / "hf"), usual(runs, smol)
    print(f"Qwen:    swerm {own:.1f} s; usual {slow:.1f} s; usual with tiktoken {with_tiktoken:.1f} s")
    print(f"         beside a Prefect server: import and build {commands:.1f} s; swerm run {flow:.1f} s")
    print(f"SmolLM2: swerm {own_smol:.1f} s; usual {slow_smol:.1f} s; {slow_smol / own_smol:.1f}x")
    verdict(
        {
            f"{slow / own:.1f}x the usual recipe (10x)": slow / own >= 10,
            f"{with_tiktoken / own:.1f}x the usual recipe with tiktoken (2x)": with_tiktoken / own >= 2,
            f"swerm run takes {flow / commands:.2f}x the two commands (1.2x at most)": flow / commands <= 1.2,
        }
    )


if __name__ == "__main__":
    main()
