"""The files of a saved model: which weights they are, and what is published of them. It needs no torch."""

import hashlib
import json
from collections.abc import Collection
from pathlib import Path
from typing import Any

from swerm.errors import UserError
from swerm.hub import hub_id, local_folder
from swerm.names import public_location
from swerm.outputs import finished_work, kinds
from swerm.parallel import cores, ordered_map
from swerm.records import fingerprint

ADAPTER_CONFIG = "adapter_config.json"
BASE_KEY = "base_model_name_or_path"
_WEIGHT_FILES = ("*.safetensors", "pytorch_model*.bin", "adapter_model.bin", "config.json", ADAPTER_CONFIG)


def adapter_config(model: str) -> dict[str, Any] | None:
    """None for a whole model."""
    path = local_folder(model, ["config.json", ADAPTER_CONFIG]) / ADAPTER_CONFIG
    if not path.is_file():
        return None
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise UserError(f"{path} is damaged ({error}). Restore it from a backup.") from None


def base_of(model: str) -> str | None:
    """The model that an adapter changes."""
    config = adapter_config(model)
    return config.get(BASE_KEY) if config else None


def weights_fingerprint(model: str) -> str:
    """Changes whenever the weights or their configuration do, also in an adapter's local base."""
    folder = local_folder(model, ["config.json"])
    if hub_id(model):
        own = folder.name  # The Hub's cache names a folder by its commit.
    else:
        files = sorted({path for pattern in _WEIGHT_FILES for path in folder.glob(pattern)})
        own = fingerprint(*ordered_map(_sha256, files, cores()))
    base = base_of(model)
    # A server may hold a base that this machine lacks. The adapter's configuration names it, and is hashed.
    if base is None or base == model or not Path(base).is_dir():
        return own
    return fingerprint(own, weights_fingerprint(base))


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def published_files(folder: Path) -> dict[str, Path | bytes]:
    """The files that make up a trained model, by their names in a repository. None of them holds a local path."""
    work = finished_work(folder, kinds.MODEL)
    names: Collection[str] = {*work.files, "README.md"} if work else ()
    files: dict[str, Path | bytes] = {
        name: folder / name
        for name in sorted(names)
        if not name.startswith("evaluation/") and (folder / name).is_file()
    }
    config = adapter_config(str(folder))
    if config and config.get(BASE_KEY):
        # The saved file keeps the path, since transformers finds the base by it.
        files[ADAPTER_CONFIG] = json.dumps(config | {BASE_KEY: public_location(config[BASE_KEY])}, indent=2).encode()
    return files
