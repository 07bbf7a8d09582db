"""`make test-gpu`: checks gradients against plain transformers, and then runs the training benchmark.

It needs only torch, transformers, accelerate and peft, and no network. With no GPU it runs a small form on the CPU.
"""

import argparse
import socket
import subprocess
import sys
import time

import torch

from benchmarks.common import ROOT, verdict

LIMIT_MINUTES = 10


def succeeds(*arguments):
    return subprocess.run([sys.executable, "-m", *map(str, arguments)], cwd=ROOT, check=False).returncode == 0


def torchrun(processes):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    return ["torch.distributed.run", "--nproc-per-node", processes, "--master-addr", "127.0.0.1", "--master-port", port]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", action="store_true", help="Use a tiny model even on a GPU, and set no speed target.")
    gpus = torch.cuda.device_count()
    is_small = parser.parse_args().small or not gpus
    if not gpus:
        print("There is no GPU, so this is the small form, on the CPU. It measures nothing of a GPU.", flush=True)
    start = time.monotonic()
    checks = {"gradients in one process": succeeds("benchmarks.gradients")}
    if gpus != 1:
        processes = 4 if gpus >= 4 else 2
        checks[f"gradients in {processes} processes"] = succeeds(*torchrun(processes), "-m", "benchmarks.gradients")
    if all(checks.values()):
        checks["the benchmark"] = succeeds("benchmarks.train", "--form", "small" if is_small else "gpu")
    minutes = (time.monotonic() - start) / 60
    verdict(checks | {f"{minutes:.1f} minutes ({LIMIT_MINUTES})": minutes < LIMIT_MINUTES})


if __name__ == "__main__":
    main()
