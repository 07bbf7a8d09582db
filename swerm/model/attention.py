"""Causal attention over one row, which several processes may share. Its memory on a GPU is linear in the row."""

from dataclasses import dataclass
from typing import Any, Self

import torch
import torch.distributed as dist
from torch.backends.cuda import SDPAParams, can_use_flash_attention
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.bias import CausalBias, CausalVariant
from torch.nn.functional import pad, scaled_dot_product_attention

ANY_LENGTH_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
CUDNN_FROM_TOKENS = 8192
CUDNN_STEP_TOKENS = 1024


@dataclass(frozen=True)
class Share:
    """One process's part of a row under context parallelism: an early and a late span, so that all work equally."""

    group: Any
    spans: tuple[range, range]
    positions: torch.Tensor
    """Those of both spans."""
    room: int
    """The most tokens that any process of the group has."""
    order: torch.Tensor
    """Where each token of the row stands, when all processes' tokens are gathered with `room` for each."""

    @classmethod
    def of(cls, length: int, group: Any, device: torch.device) -> Self:
        size, rank = group.size(), group.rank()
        spans = torch.arange(length).tensor_split(2 * size)
        positions = [torch.cat([spans[member], spans[-1 - member]]) for member in range(size)]
        room = max(map(len, positions))
        order = torch.empty(length, dtype=torch.long)
        for member, theirs in enumerate(positions):
            order[theirs] = member * room + torch.arange(len(theirs))
        early, late = (range(int(span[0]), int(span[-1]) + 1) for span in (spans[rank], spans[-1 - rank]))
        return cls(group, (early, late), positions[rank].to(device), room, order.to(device))


class _Gather(torch.autograd.Function):
    """Stacks the tensors of a group's processes. Each gets back the sum of all their gradients for its own."""

    @staticmethod
    def forward(context: Any, own: torch.Tensor, group: Any) -> torch.Tensor:
        context.group = group
        stacked = own.new_empty(group.size(), *own.shape)
        dist.all_gather(list(stacked), own.contiguous(), group=group)
        return stacked

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None]:
        own = gradient.new_empty(gradient.shape[1:])
        dist.reduce_scatter(own, list(gradient.contiguous()), group=context.group)
        return own, None


def _with_length(tensor: torch.Tensor, tokens: int) -> torch.Tensor:
    return pad(tensor, (0, 0, 0, tokens - tensor.shape[-2]))


def _whole_row(own: torch.Tensor, share: Share) -> torch.Tensor:
    stacked: torch.Tensor = _Gather.apply(_with_length(own, share.room), share.group)  # type: ignore[no-untyped-call]
    return stacked.movedim(0, -3).flatten(-3, -2).index_select(-2, share.order)


class EndAlignedMask(CausalBias):
    """The causal mask of queries that are the last of their keys. It holds only its sizes.

    torch's `causal_lower_right` hands its arguments to `Tensor.__new__`, which allocates 2 x queries x keys floats.
    """

    def __new__(cls, queries: int, keys: int) -> Self:
        return super().__new__(cls)

    def __init__(self, queries: int, keys: int) -> None:
        super().__init__(CausalVariant.LOWER_RIGHT, queries, keys)


def _attend(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    kernels: list[SDPBackend] = ANY_LENGTH_KERNELS,
    **options: Any,
) -> torch.Tensor:
    if query.is_cuda and not can_use_flash_attention(SDPAParams(query, key, value, None, 0.0, False, True)):
        # So it is in fp32. The other linear kernel takes no grouped keys, and torch would fall to the quadratic one.
        key, value = (part.repeat_interleave(query.shape[1] // part.shape[1], 1) for part in (key, value))
    with sdpa_kernel(kernels, set_priority=query.is_cuda):
        return scaled_dot_product_attention(query, key, value, enable_gqa=query.shape[1] != key.shape[1], **options)


def attend_at_round_length(query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, scale: float) -> torch.Tensor:
    """cuDNN builds a graph for each length that it meets, and never frees one. So it is shown only a few lengths.

    No token attends to what follows it, so the padding changes nothing.
    """
    tokens = query.shape[2]
    padded = tokens + -tokens % CUDNN_STEP_TOKENS
    query, key, value = (_with_length(part, padded) for part in (query, key, value))
    kernels = [SDPBackend.CUDNN_ATTENTION, *ANY_LENGTH_KERNELS]
    return _attend(query, key, value, kernels, scale=scale, is_causal=True)[:, :, :tokens]


def _attend_in_spans(
    query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, scale: float, spans: tuple[range, range]
) -> torch.Tensor:
    outputs = []
    for part, span in zip(query.split([len(span) for span in spans], 2), spans, strict=True):
        mask = EndAlignedMask(len(span), span.stop)
        outputs.append(_attend(part, key[:, :, : span.stop], value[:, :, : span.stop], scale=scale, attn_mask=mask))
    return torch.cat(outputs, 2)


def attention(
    module: Any, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, mask: None, **options: Any
) -> tuple[torch.Tensor, None]:
    """In the form of transformers' `AttentionInterface`."""
    scale, tokens = options["scaling"], query.shape[2]
    share: Share | None = options.get("share")
    if share:  # Keys and values are small under grouped attention, so every process gets them all.
        key, value = _whole_row(torch.stack([key, value]), share)
    if module.is_last:  # Nothing reads the last layer's other positions.
        output = _attend(query[:, :, -1:], key, value, scale=scale).expand(-1, -1, tokens, -1)
    elif share:
        output = _attend_in_spans(query, key, value, scale, share.spans)
    elif query.is_cuda and tokens >= CUDNN_FROM_TOKENS:
        output = attend_at_round_length(query, key, value, scale)
    else:
        output = _attend(query, key, value, scale=scale, is_causal=True)
    return output.transpose(1, 2), None
