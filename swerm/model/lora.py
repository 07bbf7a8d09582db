"""New LoRA adapters."""

from typing import Any

TARGETS = ["q_proj", "k_proj", "v_proj", "o_proj"]


def stand_apart(config: dict[str, Any]) -> bool:
    """Whether saved adapters are like ours, which load and save without reading a weight of their base."""
    reads_base = config.get("use_dora") or config.get("modules_to_save") or config.get("init_lora_weights") is not True
    return not reads_base and set(config.get("target_modules") or ()) == set(TARGETS)


def with_lora(model: Any, rank: int) -> Any:
    """Adapters on attention. peft would expand "all-linear" to the fused experts, which hold nearly all weights."""
    import peft

    names = {name.rpartition(".")[2] for name, _ in model.named_modules()}
    targets = TARGETS if names.issuperset(TARGETS) else "all-linear"
    config = peft.LoraConfig(r=rank, lora_alpha=2 * rank, target_modules=targets, task_type="CAUSAL_LM")
    return peft.get_peft_model(model, config)
