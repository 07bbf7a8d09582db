"""What the benchmarks and the oracle tests share."""

import json
import os
import subprocess
import sys
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

ROOT = Path(__file__).parent.parent
CACHE = ROOT / ".cache"
SWERM = Path(sys.executable).with_name("swerm")
# swesmith does not import with swebench 5, so the two need separate environments.
PEERS = {"swebench5": ["swebench==5.0.2"], "swesmith": ["swebench==4.1.0", "swesmith[validate]==0.0.9"]}


@dataclass
class Run:
    seconds: float
    peak_mb: float
    """The resident memory of the process and its children, added up. Pages that they share count for each."""
    output: str


def timed(*command, cwd=None, env=None, allow_failure=False):
    start = time.perf_counter()
    process = psutil.Popen(
        [str(part) for part in command],
        cwd=cwd,
        env=os.environ | (env or {}),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    sizes, over = [0], threading.Event()

    def watch():
        while not over.wait(min(0.5, 0.03 + (time.perf_counter() - start) / 40)):
            with suppress(psutil.Error):
                sizes.append(sum(member.memory_info().rss for member in [process, *process.children(recursive=True)]))

    threading.Thread(target=watch, daemon=True).start()
    output, _ = process.communicate()
    over.set()
    if process.returncode and not allow_failure:
        sys.exit(f"{command} failed:\n{output[-3000:]}")
    return Run(time.perf_counter() - start, max(sizes) / 2**20, output)


def peer_python(name):
    """The Python of an environment that holds an official harness, made on first use."""
    folder = CACHE / name
    if not (folder / "ready").exists():
        timed(sys.executable, "-m", "venv", folder)
        timed(folder / "bin/pip", "install", "-q", *PEERS[name])
        (folder / "ready").touch()
    return folder / "bin/python"


def write_jsonl(path, rows):
    Path(path).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def verdict(checks):
    """Prints each target, and exits non-zero if one is missed."""
    for text, met in checks.items():
        print(f"{'met   ' if met else 'MISSED'} {text}")
    sys.exit(not all(checks.values()))


def real_runs():
    """A folder with the ten real runs on software tasks, unpacked."""
    from tests.testbed import DATA

    folder = CACHE / "runs"
    if not folder.exists():
        (partial := CACHE / "runs.partial").mkdir(parents=True, exist_ok=True)
        for archive in (DATA / "trajectories/runs").glob("*.tar.zst"):
            if not archive.name.startswith("terminal"):
                timed("tar", "-xf", archive, "-C", partial)
        partial.rename(folder)
    return folder


def real_store():
    if not (CACHE / "store/labels").exists():
        timed(SWERM, "import", real_runs(), "--store", CACHE / "store")
    return CACHE / "store"
