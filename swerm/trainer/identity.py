"""Tells one training from another."""

from dataclasses import dataclass
from pathlib import Path

from swerm.model.files import weights_fingerprint
from swerm.outputs import finished_work, kinds
from swerm.recipe import Train
from swerm.records import fingerprint
from swerm.store.manifest import Manifest
from swerm.trainer.hardware import hardware_for

CANNOT_CHANGE_WEIGHTS = {
    *("out", "shard", "context_parallel", "recompute"),
    *("gpus", "nodes", "launcher", "gpu_memory_gb", "device"),
    *("save_every", "eval_every", "eval_rows", "trackers"),
}


@dataclass(frozen=True)
class Identity:
    key: str
    """A hash of what decides the trained model: the rows, the settings, the seed and the base model's weights."""
    precision: str
    """The one that the key stands for, which is never "auto"."""


def checkpoint_folder(settings: Train, key: str) -> Path:
    return Path(settings.out, "checkpoints", key)


def identify(settings: Train, manifest: Manifest, seed: int, *, overwrite: bool) -> Identity:
    """With `precision = "auto"`, a training that was begun in either precision counts, and keeps that precision."""
    values = settings.model_dump(exclude=CANNOT_CHANGE_WEIGHTS)
    precisions = ("bf16", "fp32") if settings.precision == "auto" else (settings.precision,)

    def key(model: str, precision: str) -> str:
        named = sorted((values | {"model": model, "precision": precision}).items())
        return fingerprint(manifest.counter, manifest.max_tokens, manifest.splits, named, seed)

    # Release 0.1 knew a base model by its name alone. Its work is taken to be on the weights that have that name now.
    by_name = _begun(settings, [Identity(key(settings.model, precision), precision) for precision in precisions])
    if by_name and not overwrite:
        return by_name
    weights = weights_fingerprint(settings.model)
    saves_adapters = settings.lora_rank and not settings.merge_lora
    base = f"{weights} at {settings.model}" if saves_adapters else weights  # Adapters find their base by its name.

    def by_weights(precision: str) -> Identity:
        return Identity(fingerprint(key(base, precision), manifest.masking), precision)

    if settings.precision != "auto":
        return by_weights(settings.precision)
    return _begun(settings, list(map(by_weights, precisions))) or by_weights(hardware_for(settings).precision)


def _begun(settings: Train, candidates: list[Identity]) -> Identity | None:
    """The one that is finished at `out`, or else one that has a checkpoint there."""
    earlier = finished_work(settings.out, kinds.MODEL)
    finished = [one for one in candidates if earlier and earlier.key == one.key]
    stopped = [one for one in candidates if any(checkpoint_folder(settings, one.key).glob("step-*"))]
    return next(iter(finished + stopped), None)
