"""Trades time for memory only as far as each row needs: recompute layers, then keep their inputs on the host."""

import os
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch
import torch.distributed as dist
from torch.utils.checkpoint import checkpoint

from swerm.model.forward import is_known, layers
from swerm.model.shape import CHUNK_TOKENS, Shape

USABLE_SHARE = 0.8
"""Of the free memory. The rest is left for fragmentation and for kernels' own buffers."""


def _free_bytes(device: torch.device) -> int:
    if device.type != "cuda":
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 4
    return torch.cuda.mem_get_info(device)[0] + torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)


def _in_chunks(forward: Callable[[torch.Tensor], torch.Tensor], hidden: torch.Tensor) -> torch.Tensor:
    """For a module that treats positions alone. Eight experts' copies of 256k tokens would be 8 GB each."""
    if hidden.shape[1] <= CHUNK_TOKENS:
        return forward(hidden)
    return torch.cat([checkpoint(forward, part, use_reentrant=False) for part in hidden.split(CHUNK_TOKENS, 1)], 1)


def chunk_long_rows(model: Any) -> None:
    if not is_known(model):
        return
    for block in layers(model):
        for name, module in block.named_modules():
            if name == "mlp" or name.endswith("norm"):
                module.forward = partial(_in_chunks, module.forward)


class Recomputation:
    """Chooses the layers whose values are computed again in the backward pass. Call `plan` before each forward pass."""

    def __init__(self, model: Any, mode: str) -> None:
        self.recomputed = 0
        """How many layers, from the first on, keep only their inputs."""
        self.offloaded = False
        """Whether those inputs wait in the host's memory."""
        self._mode = mode
        self._model = model
        self._blocks = layers(model)
        config = model.config.get_text_config()
        self._shape = Shape.of(lambda name: getattr(config, name, None))
        for number, block in enumerate(self._blocks):
            block.forward = partial(self._forward, number, block.forward)

    def plan(self, tokens: int, bytes_each: int, group: Any = None) -> None:
        """All processes of `group` must call this, and all get the plan of the one with the least room.

        A recomputed layer repeats its exchange of keys and values, so processes with different plans would hang.
        """
        count = len(self._blocks)
        if self._mode != "auto":
            self.recomputed = 0 if self._mode == "never" else count
            self.offloaded = self._mode == "offload"
            return
        layer_bytes = tokens * bytes_each * self._shape.kept_width
        input_bytes = tokens * bytes_each * self._shape.hidden
        # One layer is always at work, and every layer keeps its input.
        room = USABLE_SHARE * _free_bytes(self._model.device) - layer_bytes - count * input_bytes
        layers_that_fit = int(room // layer_bytes)
        if group is not None:
            fewest = torch.tensor(layers_that_fit, device=self._model.device)
            dist.all_reduce(fewest, dist.ReduceOp.MIN, group)
            layers_that_fit = int(fewest)
        self.recomputed = max(0, count - max(0, layers_that_fit))
        self.offloaded = layers_that_fit < 0

    def _forward(self, number: int, forward: Callable[..., Any], *inputs: Any, **options: Any) -> Any:
        if number >= self.recomputed or not torch.is_grad_enabled():
            return forward(*inputs, **options)
        with torch.autograd.graph.save_on_cpu(pin_memory=inputs[0].is_cuda) if self.offloaded else nullcontext():
            return checkpoint(partial(forward, **options), *inputs, use_reentrant=False)
