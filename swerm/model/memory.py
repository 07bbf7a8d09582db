"""Trades time for memory only as far as each row needs: recompute layers, then keep their inputs on the host."""

import os
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch
from torch.utils.checkpoint import checkpoint

from swerm.model.forward import is_known, layers

CHUNK_TOKENS = 16_384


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
    for block in layers(model) if is_known(model) else ():
        for name, module in block.named_modules():
            if name == "mlp" or name.endswith("norm"):
                module.forward = partial(_in_chunks, module.forward)


class Recomputation:
    """Call `plan` before each forward pass."""

    def __init__(self, model: Any, mode: str) -> None:
        self._mode, self._model = mode, model
        self._blocks = layers(model)
        self.recomputed, self.offloaded = 0, False
        config = model.config.get_text_config()
        hidden = config.hidden_size
        attention = config.num_attention_heads * (
            getattr(config, "head_dim", None) or hidden // config.num_attention_heads
        )
        experts = getattr(config, "num_experts_per_tok", 0)
        inner = experts * getattr(config, "moe_intermediate_size", 0) or getattr(
            config, "intermediate_size", 4 * hidden
        )
        # Values that a layer keeps for each token, with the fp32 copies of its norms counted twice.
        self._kept, self._hidden = (10 + 3 * experts) * hidden + 7 * attention + 4 * inner, hidden
        for number, block in enumerate(self._blocks):
            block.forward = partial(self._forward, number, block.forward)

    def plan(self, tokens: int, bytes_each: int) -> None:
        count = len(self._blocks)
        if self._mode != "auto":
            self.recomputed, self.offloaded = 0 if self._mode == "never" else count, self._mode == "offload"
            return
        whole, inputs = (tokens * bytes_each * width for width in (self._kept, self._hidden))
        room = 0.8 * _free_bytes(self._model.device) - whole - count * inputs  # One layer is always at work.
        self.recomputed, self.offloaded = count - max(0, min(count, int(room // whole))), room < 0

    def _forward(self, number: int, forward: Callable[..., Any], *inputs: Any, **options: Any) -> Any:
        if number >= self.recomputed or not torch.is_grad_enabled():
            return forward(*inputs, **options)
        with torch.autograd.graph.save_on_cpu(pin_memory=inputs[0].is_cuda) if self.offloaded else nullcontext():
            return checkpoint(partial(forward, **options), *inputs, use_reentrant=False)
