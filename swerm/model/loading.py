"""Loads a causal language model of transformers, with its LoRA adapters if it has any."""

from pathlib import Path
from typing import Any

import torch
import transformers

from swerm.errors import UserError
from swerm.model.forward import answer_only

LORA_TARGETS = ["q_proj", "k_proj", "v_proj", "o_proj"]


def best_device() -> torch.device:
    return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")


def load_model(location: str | Path, dtype: torch.dtype | str, **options: Any) -> Any:
    transformers.logging.disable_progress_bar()
    try:
        model = transformers.AutoModelForCausalLM.from_pretrained(location, dtype=dtype, **options)
    except (OSError, ValueError) as error:
        raise UserError(f"{location} does not load as a causal language model: {str(error).splitlines()[0]}") from None
    return answer_only(model)


def with_lora(model: Any, rank: int) -> Any:
    """Adapters on attention. peft would expand "all-linear" to the fused experts, which hold nearly all weights."""
    import peft

    names = {name.rpartition(".")[2] for name, _ in model.named_modules()}
    targets = LORA_TARGETS if names.issuperset(LORA_TARGETS) else "all-linear"
    config = peft.LoraConfig(r=rank, lora_alpha=2 * rank, target_modules=targets, task_type="CAUSAL_LM")
    return peft.get_peft_model(model, config)
