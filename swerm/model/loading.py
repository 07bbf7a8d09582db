"""Loads a causal language model of transformers, with its LoRA adapters if it has any."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors import SafetensorError

from swerm.errors import UserError
from swerm.model.files import adapter_config, base_of, found_base
from swerm.model.forward import answer_only
from swerm.model.lora import stand_apart, with_lora
from swerm.model.stored import unread_model
from swerm.support.hub import local_folder


@contextmanager
def _loading(location: str | Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, RuntimeError, SafetensorError) as error:
        cause = str(error).partition("\n")[0]
        raise UserError(f"{location} does not load as a causal language model: {cause}") from None


def load_model(location: str | Path, dtype: torch.dtype | str, **options: Any) -> Any:
    transformers.logging.disable_progress_bar()
    base = found_base(str(location))
    # transformers looks for an adapter's base only where the adapter names it.
    moved_base = base if base != base_of(str(location)) else None
    with _loading(location):
        model, report = transformers.AutoModelForCausalLM.from_pretrained(
            moved_base or location, dtype=dtype, output_loading_info=True, **options
        )
        if moved_base:
            model.load_adapter(str(location))
    if report["missing_keys"]:  # transformers fills them with random numbers.
        raise UserError(
            f"{location} lacks weights that a causal language model needs, such as {min(report['missing_keys'])}. "
            "Name a whole model that generates text, not a classifier."
        )
    return answer_only(model)


def _unread_if_possible(location: str, dtype: torch.dtype) -> Any:
    folder = local_folder(location, ["*config.json", "model*.safetensors", "model.safetensors.index.json"])
    with _loading(location):
        model = unread_model(location, folder, dtype)
    return load_model(location, dtype) if model is None else answer_only(model)


def load_for_training(location: str, dtype: torch.dtype, lora_rank: int | None, *, unread: bool = False) -> Any:
    """Adapters at `location` are trained further or, with no `lora_rank`, merged into the model that is trained.

    With `unread`, the weights stay in their files where they can: the caller must shard or replace each StoredWeight.
    """
    import peft

    adapters = adapter_config(location)
    load = _unread_if_possible if unread and (adapters is None or stand_apart(adapters)) else load_model
    base = found_base(location)
    if base is None:
        model = load(location, dtype)
        return with_lora(model, lora_rank) if lora_rank else model
    if lora_rank:
        model = peft.PeftModel.from_pretrained(load(base, dtype), location, is_trainable=True)
        model.active_peft_config.base_model_name_or_path = base
        return model
    adapted = peft.PeftModel.from_pretrained(load_model(base, torch.float32), location)
    return adapted.merge_and_unload().requires_grad_()
