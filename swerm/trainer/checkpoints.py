"""Checkpoints that appear whole or not at all, and load on any number of processes."""

import shutil
import warnings
from pathlib import Path
from typing import Any

import torch
import torch.distributed.checkpoint as dcp

from swerm.trainer.step import Learner

warnings.filterwarnings("ignore", message="torch.distributed is (disabled|unavailable)")


def _state(learner: Learner) -> dict[str, Any]:
    state = {}
    for name, weight in learner.weights.items():
        moments = learner.optimizer.state[weight]
        if not moments:  # AdamW makes these at its first step, and a load needs them to fill.
            moments["step"] = torch.zeros((), device=weight.device)
            moments["exp_avg"], moments["exp_avg_sq"] = torch.zeros_like(weight), torch.zeros_like(weight)
        state[name] = {"weight": weight.detach(), **moments}
    return state


def save(learner: Learner, folder: Path, step: int, accelerator: Any) -> None:
    partial = folder / "partial"
    if accelerator.is_main_process:
        shutil.rmtree(partial, ignore_errors=True)
    accelerator.wait_for_everyone()
    dcp.save(_state(learner), checkpoint_id=partial)  # type: ignore[attr-defined]
    if accelerator.is_main_process:
        newest = partial.rename(folder / f"step-{step:08}")
        for older in set(folder.glob("step-*")) - {newest}:
            shutil.rmtree(older)


def resume(learner: Learner, folder: Path) -> int:
    """Loads the newest checkpoint, and returns the number of steps that it has behind it."""
    newest = max(folder.glob("step-*"), default=None)
    if newest is None:
        return 0
    dcp.load(_state(learner), checkpoint_id=newest)  # type: ignore[attr-defined]
    learner.refresh()
    return int(newest.name.removeprefix("step-"))
