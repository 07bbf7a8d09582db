"""A manifest pins the rows of a data set and their labels. Shards are made from it, on demand."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec

from swerm.errors import UserError
from swerm.support.names import public_location, public_values

FORMAT = 1
FILE = "manifest.json"
SPLITS = ("train", "validation", "test")
FLAGGED = "flagged as a cheat"
"""Among a manifest's `drops`: the passes that show signs of cheating. The card and the summary point them out."""
ADDED_COLUMNS = ("scaffold_version",)
"""The columns of shards that came after the first release."""
_LATER_FIELDS = ("masking", "added_columns", "flagged_rows")
"""They are written only where they are set, so that a manifest from before them is written back as it was."""


class _Versioned(msgspec.Struct):
    format: int = 0


class Pin(msgspec.Struct, array_like=True, frozen=True, gc=False):
    """One row. There can be millions, so the garbage collector is told not to track them."""

    digest: str
    resolved: bool
    num_tokens: int
    """Before any shortening."""


@dataclass(frozen=True)
class Manifest:
    name: str
    tokenizer: str
    """A Hub id, or the name of a local file or folder without its path."""
    counter: str
    """The fingerprint of the renderer and the tokenizer."""
    renderer: int
    max_tokens: int
    seed: int
    settings: dict[str, Any]
    resolve_rate: float
    """Of all labelled trajectories but the cheats that are left out, before any other filter."""
    drops: dict[str, int]
    counts: list[dict[str, Any]]
    """Rows by split, source, policy, scaffold, label and the label's origin."""
    splits: dict[str, list[Pin]]
    format: int = FORMAT
    masking: int = 0
    """The version of the rules that mask its rows as they are written. With 0, they are written as they are stored."""
    added_columns: tuple[str, ...] = ()
    """Those of `ADDED_COLUMNS` that its shards have."""
    flagged_rows: int = 0
    """How many of its rows are passes with signs of cheating, which `keep_flagged` kept."""

    def encode(self) -> bytes:
        fields = {name: value for name, value in vars(self).items() if value or name not in _LATER_FIELDS}
        return msgspec.json.encode(fields) + b"\n"


def without_local_paths(manifest: Manifest) -> Manifest:
    """The manifest as it can be published. New ones are like that from the start."""
    settings = {
        name: list(map(public_location, value)) if name == "exclude" else public_values(value)
        for name, value in manifest.settings.items()
    }
    tokenizer = public_location(manifest.tokenizer)
    return replace(manifest, tokenizer=tokenizer, settings=settings, counts=public_values(manifest.counts))


def load_manifest(path: Path) -> Manifest:
    try:
        data = path.read_bytes()
        if msgspec.json.decode(data, type=_Versioned).format > FORMAT:
            raise UserError(f"{path} has a newer format than this swerm reads. Upgrade swerm.")
        manifest = msgspec.json.decode(data, type=Manifest)
    except (OSError, msgspec.DecodeError) as error:
        raise UserError(f"{path} is not a manifest ({error}). `swerm build` and `swerm ablate` write them.") from None
    if not set(manifest.added_columns) <= set(ADDED_COLUMNS):
        raise UserError(f"{path} has columns that this swerm lacks. Upgrade swerm.")
    # These names become those of a folder and its files.
    if not re.fullmatch(r"\w[\w.-]*", manifest.name) or not manifest.splits.keys() <= set(SPLITS):
        raise UserError(f"{path} is damaged: its name is no plain word, or it has a split that is not one of {SPLITS}.")
    return manifest
