"""A folder as one value: its hash, or its files."""

import hashlib
import os
from pathlib import Path

from swerm.records import fingerprint

# What a desktop or Python leaves in a folder that a person has only looked at, or run.
_LITTER = {".DS_Store", "__pycache__"}


def entries(folder: Path) -> list[Path]:
    """Every file, link and folder below it, in a fixed order. Links are not followed."""
    return sorted(path for path in folder.rglob("*") if _LITTER.isdisjoint(path.relative_to(folder).parts))


def _contents(path: Path) -> object:
    if path.is_symlink():
        return path.readlink()
    if not path.is_file():
        return None
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest(), bool(path.stat().st_mode & 0o100)


def folder_digest(folder: Path) -> str:
    """A hash of the names and contents in a folder, wherever it lies. Raises OSError."""
    return fingerprint(*((os.fsencode(path.relative_to(folder)), _contents(path)) for path in entries(folder)))
