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


def _values_kept_for_each_token(config: Any) -> int:
    """What one layer keeps for the backward pass. The fp32 copies in its norms are counted twice."""
    hidden: int = config.hidden_size
    head_size: int = getattr(config, "head_dim", None) or hidden // config.num_attention_heads
    attention: int = config.num_attention_heads * head_size
    experts: int = getattr(config, "num_experts_per_tok", 0)
    inner_of_experts: int = experts * getattr(config, "moe_intermediate_size", 0)
    inner: int = inner_of_experts or getattr(config, "intermediate_size", 4 * hidden)
    return (10 + 3 * experts) * hidden + 7 * attention + 4 * inner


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
        self._kept_width = _values_kept_for_each_token(config)
        self._input_width = config.hidden_size
        for number, block in enumerate(self._blocks):
            block.forward = partial(self._forward, number, block.forward)

    def plan(self, tokens: int, bytes_each: int) -> None:
        count = len(self._blocks)
        if self._mode != "auto":
            self.recomputed = 0 if self._mode == "never" else count
            self.offloaded = self._mode == "offload"
            return
        layer_bytes = tokens * bytes_each * self._kept_width
        input_bytes = tokens * bytes_each * self._input_width
        # One layer is always at work, and every layer keeps its input.
        room = USABLE_SHARE * _free_bytes(self._model.device) - layer_bytes - count * input_bytes
        layers_that_fit = max(0, int(room // layer_bytes))
        self.recomputed = max(0, count - layers_that_fit)
        self.offloaded = room < 0

    def _forward(self, number: int, forward: Callable[..., Any], *inputs: Any, **options: Any) -> Any:
        if number >= self.recomputed or not torch.is_grad_enabled():
            return forward(*inputs, **options)
        with torch.autograd.graph.save_on_cpu(pin_memory=inputs[0].is_cuda) if self.offloaded else nullcontext():
            return checkpoint(partial(forward, **options), *inputs, use_reentrant=False)
