"""The files of a saved model: which weights they are, and what is published of them. It needs no torch."""

import hashlib
import json
from collections.abc import Collection, Iterable
from functools import cache
from pathlib import Path
from typing import Any

from swerm.errors import UserError
from swerm.model import META_FILE, read_info
from swerm.outputs import finished_work, kinds
from swerm.records import fingerprint
from swerm.support.hub import hub_id, local_folder
from swerm.support.names import public_location
from swerm.support.parallel import cores, ordered_map

ADAPTER_CONFIG = "adapter_config.json"
BASE_KEY = "base_model_name_or_path"
_TENSOR_FILES = ("*.safetensors", "pytorch_model*.bin", "adapter_model.bin")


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
    """The model that an adapter changes, as the adapter names it."""
    config = adapter_config(model)
    return config.get(BASE_KEY) if config else None


def has_weights(folder: Path) -> bool:
    return any(any(folder.glob(pattern)) for pattern in _TENSOR_FILES)


def base_weights(base: str) -> str:
    """What adapters record of their base. It is empty for one from the Hub, which its id names anywhere."""
    is_from_hub = "/" in public_location(base)
    return "" if is_from_hub else _hash_of(Path(base), _TENSOR_FILES)


def _recorded_base_weights(model: str) -> str:
    info = read_info(local_folder(model, [META_FILE, "config.json"]))
    return info.base_weights if info else ""


def found_base(model: str) -> str | None:
    """Where an adapter's base is now. A path can be relative, and can come to hold other weights."""
    named, recorded = base_of(model), _recorded_base_weights(model)
    if named is None or not recorded:
        return named
    above = Path(model).absolute().parents
    places = [Path(named), *(folder / name for name in (named, Path(named).name) for folder in above)]
    for place in places:
        if _hash_of(place, _TENSOR_FILES) == recorded:
            return str(place)
    story = "holds other weights now" if has_weights(Path(named)) else "is not there"
    raise UserError(
        f"{model} holds adapters that were trained on {named}, which {story}. "
        f"Put that model back, or give its place as {BASE_KEY} in {ADAPTER_CONFIG}."
    )


def weights_fingerprint(model: str) -> str:
    """Changes whenever the weights or their configuration do, also in an adapter's local base."""
    folder = local_folder(model, ["config.json"])
    # The Hub's cache names a folder by its commit.
    own = folder.name if hub_id(model) else _hash_of(folder, [*_TENSOR_FILES, "config.json", ADAPTER_CONFIG])
    recorded = _recorded_base_weights(model)
    if recorded:
        return fingerprint(own, recorded)
    base = base_of(model)
    # A server may hold a base that this machine lacks. The adapter's configuration names it, and is hashed.
    if base is None or base == model or not Path(base).is_dir():
        return own
    return fingerprint(own, weights_fingerprint(base))


def _hash_of(folder: Path, patterns: Iterable[str]) -> str:
    def hash_of_file(path: Path) -> str:
        status = path.stat()
        return _sha256(path.resolve(), (status.st_ino, status.st_size, status.st_ctime_ns))

    files = sorted({path for pattern in patterns for path in folder.glob(pattern)})
    return fingerprint(*ordered_map(hash_of_file, files, cores()))


@cache
def _sha256(path: Path, state: tuple[int, int, int]) -> str:
    """Weights are large, so a file is read again only if its `state` has changed."""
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
