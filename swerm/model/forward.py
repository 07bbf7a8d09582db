"""The one forward pass, for training and scoring: one row with no padding, and logits at its last position only."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.bias import causal_lower_right
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

ATTENTION = "swerm"
# Stacks of attention and feed-forward blocks around a residual stream. Other models run as transformers wrote them.
KNOWN_MODELS = {"llama", "mistral", "qwen2", "qwen3", "qwen3_moe"}
_KERNELS = [SDPBackend.CUDNN_ATTENTION, SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


@dataclass(frozen=True)
class _Share:
    """One process's part of a row under context parallelism: an early and a late span, so that all work equally."""

    group: Any
    spans: list[torch.Tensor]
    length: int


class _SumOverGroup(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, tensor: torch.Tensor, group: Any) -> torch.Tensor:
        context.group = group
        total = tensor.contiguous().clone()
        dist.all_reduce(total, group=group)
        return total

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None]:
        return _SumOverGroup.apply(gradient, context.group), None  # type: ignore[no-untyped-call]


def _gathered(own: torch.Tensor, share: _Share) -> torch.Tensor:
    """The whole row's values. Each process puts its own at their positions among zeros, and all are summed."""
    zeros = own.new_zeros(*own.shape[:-2], share.length, own.shape[-1])
    placed = zeros.index_copy(own.ndim - 2, torch.cat(share.spans), own)
    whole: torch.Tensor = _SumOverGroup.apply(placed, share.group)  # type: ignore[no-untyped-call]
    return whole


def _attention(
    module: Any, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, mask: None, **options: Any
) -> tuple[torch.Tensor, None]:
    def attend(queries: torch.Tensor, end: int | None = None, **causal: Any) -> torch.Tensor:
        keys, values = key[:, :, :end], value[:, :, :end]
        with sdpa_kernel(_KERNELS, set_priority=queries.is_cuda):
            return scaled_dot_product_attention(
                queries, keys, values, scale=options["scaling"], enable_gqa=True, **causal
            )

    share: _Share | None = options.get("share")
    if share:  # Keys and values are small under grouped attention, so every process gets them all.
        key, value = _gathered(torch.stack([key, value]), share)
    if module.is_last:  # Nothing reads the last layer's other positions.
        output = attend(query[:, :, -1:]).expand(-1, -1, query.shape[2], -1)
    elif share:
        outputs = []
        parts = query.split([len(span) for span in share.spans], 2)
        for part, span in zip(parts, share.spans, strict=True):
            end = int(span[-1]) + 1
            outputs.append(attend(part, end, attn_mask=causal_lower_right(len(span), end)))
        output = torch.cat(outputs, 2)
    else:
        output = attend(query, is_causal=True)
    return output.transpose(1, 2), None


AttentionInterface.register(ATTENTION, _attention)


def layers(model: Any) -> list[Any]:
    """The decoder's blocks."""
    return max((list(module) for module in model.modules() if isinstance(module, torch.nn.ModuleList)), key=len)


def is_known(model: Any) -> bool:
    config = model.config
    return config.model_type in KNOWN_MODELS and not getattr(config, "sliding_window", None)


def answer_only(model: Any) -> Any:
    """Spares a known model the work that only other positions' logits need. It can then no longer generate."""
    if is_known(model):
        model.set_attn_implementation(ATTENTION)
        blocks = layers(model)
        for block in blocks:
            block.self_attn.is_last = block is blocks[-1]
        for module in (blocks[-1].self_attn.o_proj, blocks[-1].mlp):  # Their one position broadcasts over the residual.
            module.register_forward_pre_hook(lambda _, inputs: (inputs[0][:, -1:], *inputs[1:]))
    return model


def answer_logits(model: Any, ids: Sequence[int], group: Any = None) -> torch.Tensor:
    """The logits that follow `ids`. With a `group` that shares the row, only its first process has the real ones."""
    tokens = torch.from_numpy(np.asarray(ids, dtype=np.int64)).to(model.device)
    shared = {}
    if group is not None:
        spans = torch.arange(len(tokens), device=tokens.device).tensor_split(2 * group.size())
        share = _Share(group, [spans[group.rank()], spans[-1 - group.rank()]], len(tokens))
        shared = {"share": share, "position_ids": torch.cat(share.spans)[None]}
        tokens = tokens[torch.cat(share.spans)]
    logits: torch.Tensor = model(input_ids=tokens[None], use_cache=False, logits_to_keep=1, **shared).logits
    return logits[0, -1].float()


def margin(model: Any, ids: Sequence[int], label_ids: tuple[int, int], group: Any = None) -> float:
    """The logit of YES less that of NO.

    bf16 logits near 20 are 0.125 apart, which would tie many scores. So the two are computed again in fp32.
    """
    head = model.get_output_embeddings()
    exact = []

    def recompute(module: Any, inputs: tuple[torch.Tensor], _: torch.Tensor) -> None:
        exact.append(module.weight[list(label_ids)].float() @ inputs[0][0, -1].float())

    with torch.no_grad(), head.register_forward_hook(recompute):
        logits = answer_logits(model, ids, group)[list(label_ids)]
    yes, no = exact[0] if is_known(model) else logits  # Other models may scale or cap their logits.
    return float(yes - no)
