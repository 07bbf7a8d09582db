"""Loads a causal language model of transformers, with its LoRA adapters if it has any."""

from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors import SafetensorError

from swerm.errors import UserError
from swerm.model.files import base_of, found_base
from swerm.model.forward import answer_only

LORA_TARGETS = ["q_proj", "k_proj", "v_proj", "o_proj"]


def load_model(location: str | Path, dtype: torch.dtype | str, **options: Any) -> Any:
    transformers.logging.disable_progress_bar()
    base = found_base(str(location))
    # transformers looks for an adapter's base only where the adapter names it.
    moved_base = base if base != base_of(str(location)) else None
    try:
        model, report = transformers.AutoModelForCausalLM.from_pretrained(
            moved_base or location, dtype=dtype, output_loading_info=True, **options
        )
        if moved_base:
            model.load_adapter(str(location))
    except (OSError, ValueError, RuntimeError, SafetensorError) as error:
        cause = str(error).partition("\n")[0]
        raise UserError(f"{location} does not load as a causal language model: {cause}") from None
    if report["missing_keys"]:  # transformers fills them with random numbers.
        raise UserError(
            f"{location} lacks weights that a causal language model needs, such as {min(report['missing_keys'])}. "
            "Name a whole model that generates text, not a classifier."
        )
    return answer_only(model)


def load_for_training(location: str, dtype: torch.dtype, lora_rank: int | None) -> Any:
    """Adapters at `location` are trained further or, with no `lora_rank`, merged into the model that is trained."""
    import peft

    base = found_base(location)
    if base is None:
        model = load_model(location, dtype)
        return with_lora(model, lora_rank) if lora_rank else model
    if lora_rank:
        model = peft.PeftModel.from_pretrained(load_model(base, dtype), location, is_trainable=True)
        model.active_peft_config.base_model_name_or_path = base
        return model
    adapted = peft.PeftModel.from_pretrained(load_model(base, torch.float32), location)
    return adapted.merge_and_unload().requires_grad_()


def with_lora(model: Any, rank: int) -> Any:
    """Adapters on attention. peft would expand "all-linear" to the fused experts, which hold nearly all weights."""
    import peft

    names = {name.rpartition(".")[2] for name, _ in model.named_modules()}
    targets = LORA_TARGETS if names.issuperset(LORA_TARGETS) else "all-linear"
    config = peft.LoraConfig(r=rank, lora_alpha=2 * rank, target_modules=targets, task_type="CAUSAL_LM")
    return peft.get_peft_model(model, config)
