"""Run by torchrun: shards the model in a folder, and writes beside it how much memory this process took for that."""

import gc
import json
import re
import sys
import weakref
from pathlib import Path

import torch
import torch.distributed as dist

from swerm.model.loading import load_for_training
from swerm.trainer.sharding import shard_model


def resident_bytes(field):
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def load(folder):
    model = load_for_training(folder, torch.bfloat16, None, unread=True)
    whole_weights = [weakref.ref(weight) for weight in model.parameters()]
    shard_model(model, torch.device("cpu"), torch.bfloat16)
    return model, whole_weights


def main(small, large):
    dist.init_process_group("gloo")
    load(small)  # So that all code is imported.
    gc.disable()
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before = resident_bytes("VmRSS")
    model, whole_weights = load(large)
    report = {
        "peak": resident_bytes("VmHWM") - before,
        "own": sum(weight.to_local().nbytes for weight in model.parameters()),
        # A CPU does not count the untouched memory of these, but a GPU would.
        "whole weights left": sum(reference() is not None for reference in whole_weights),
    }
    Path(large, f"report-{dist.get_rank()}.json").write_text(json.dumps(report))
    dist.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
