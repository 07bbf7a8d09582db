"""The one forward pass, for training and scoring: one row with no padding, and logits at its last position only."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from accelerate.utils import align_module_device
from transformers import AttentionInterface

from swerm.model.attention import Share, attention
from swerm.model.shape import KNOWN_MODELS

ATTENTION = "swerm"
AttentionInterface.register(ATTENTION, attention)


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
    tokens = torch.from_numpy(np.asarray(ids, dtype=np.int64))
    if model.device.type != "meta":  # There the weights are offloaded, and accelerate moves the tokens.
        tokens = tokens.to(model.device)
    shared = {}
    if group is not None:
        share = Share.of(len(tokens), group, tokens.device)
        shared = {"share": share, "position_ids": share.positions[None]}
        tokens = tokens[share.positions]
    logits: torch.Tensor = model(input_ids=tokens[None], use_cache=False, logits_to_keep=1, **shared).logits
    return logits[0, -1].float()


def margin(model: Any, ids: Sequence[int], label_ids: tuple[int, int], group: Any = None) -> float:
    """The logit of YES less that of NO.

    bf16 logits near 20 are 0.125 apart, which would tie many scores. So the two are computed again in fp32.
    """
    head = model.get_output_embeddings()
    exact = []

    def recompute(module: Any, inputs: tuple[torch.Tensor], _: torch.Tensor) -> None:
        with align_module_device(module):  # The head may be offloaded, or on another GPU than its input.
            rows = module.weight[list(label_ids)].float()
        exact.append(rows @ inputs[0][0, -1].to(rows))

    with torch.no_grad(), head.register_forward_hook(recompute):
        logits = answer_logits(model, ids, group)[list(label_ids)]
    yes, no = exact[0] if is_known(model) else logits  # Other models may scale or cap their logits.
    return float(yes - no)
