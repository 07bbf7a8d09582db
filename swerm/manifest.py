"""A manifest pins the rows of a data set and their labels. Shards are made from it, on demand."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from swerm.errors import UserError
from swerm.files import write_whole

FORMAT = 1
FILE = "manifest.json"


class Pin(msgspec.Struct, array_like=True, frozen=True, gc=False):
    """One row. There can be millions, which the garbage collector would go through again and again."""

    digest: str
    resolved: bool
    num_tokens: int
    """Before any shortening."""


@dataclass(frozen=True)
class Manifest:
    name: str
    tokenizer: str
    counter: str
    """The fingerprint of the renderer and the tokenizer."""
    renderer: int
    max_tokens: int
    seed: int
    settings: dict[str, Any]
    resolve_rate: float
    """Of all labelled trajectories, before any filter."""
    drops: dict[str, int]
    counts: list[dict[str, Any]]
    """Rows by split, source, policy, label and the label's origin."""
    splits: dict[str, list[Pin]]
    format: int = FORMAT

    def encode(self) -> bytes:
        return msgspec.json.encode(self) + b"\n"

    def save(self, path: Path) -> None:
        write_whole(path, self.encode())


def load_manifest(path: Path) -> Manifest:
    try:
        data = path.read_bytes()
        if msgspec.json.decode(msgspec.json.decode(data, type=dict[str, msgspec.Raw]).get("format", b"0")) > FORMAT:
            raise UserError(f"{path} has a newer format than this swerm reads. Upgrade swerm.")
        return msgspec.json.decode(data, type=Manifest)
    except (OSError, msgspec.DecodeError) as error:
        raise UserError(f"{path} is not a manifest ({error}). `swerm build` and `swerm ablate` write them.") from None
