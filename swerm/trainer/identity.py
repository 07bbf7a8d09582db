"""Tells one training from another."""

from pathlib import Path

from swerm.model.files import weights_fingerprint
from swerm.outputs import finished_work, kinds
from swerm.recipe import Train
from swerm.records import fingerprint
from swerm.store.manifest import Manifest

CANNOT_CHANGE_WEIGHTS = {
    *("out", "shard", "context_parallel", "recompute"),
    *("gpus", "nodes", "launcher", "gpu_memory_gb", "device"),
    *("save_every", "eval_every", "eval_rows", "trackers"),
}


def checkpoint_folder(settings: Train, key: str) -> Path:
    return Path(settings.out, "checkpoints", key)


def training_key(settings: Train, manifest: Manifest, seed: int, *, overwrite: bool) -> str:
    """A hash of what decides the trained model: the rows, the settings, the seed and the base model's weights."""
    values = settings.model_dump(exclude=CANNOT_CHANGE_WEIGHTS)
    if values["precision"] == "auto":  # A key is the same on every machine, so that any can resume the training.
        values["precision"] = "bf16"

    def key(model: str) -> str:
        named = sorted((values | {"model": model}).items())
        return fingerprint(manifest.counter, manifest.max_tokens, manifest.splits, named, seed)

    # Release 0.1 knew a base model by its name alone. Its work is taken to be on the weights that have that name now.
    by_name = key(settings.model)
    earlier = finished_work(settings.out, kinds.MODEL)
    is_finished = earlier is not None and earlier.key == by_name
    if not overwrite and (is_finished or any(checkpoint_folder(settings, by_name).glob("step-*"))):
        return by_name
    weights = weights_fingerprint(settings.model)
    saves_adapters = settings.lora_rank and not settings.merge_lora
    base = f"{weights} at {settings.model}" if saves_adapters else weights  # Adapters find their base by its name.
    return fingerprint(key(base), manifest.masking)
