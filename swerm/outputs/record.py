"""The record of what swerm wrote at a place. It holds relative names and hashes: no local path, and no time."""

import hashlib
import os
from collections.abc import Callable
from pathlib import Path, PurePosixPath
from typing import Any, Literal

import msgspec

from swerm.errors import UserError

FORMAT = 1
Cause = Literal["input", "user's file", "other work", "busy"]


class Occupied(UserError):
    """Writing at a place would harm what is there."""

    def __init__(self, cause: Cause, message: str) -> None:
        super().__init__(message)
        self.cause = cause

    def __reduce__(self) -> tuple[Any, ...]:
        return Occupied, (self.cause, str(self))


class Content(msgspec.Struct, array_like=True, frozen=True):
    size: int
    sha256: str = ""
    """Empty for a file from before there were records, which is known by its name and size."""

    @classmethod
    def of(cls, path: Path) -> "Content":
        with path.open("rb") as file:
            return cls(path.stat().st_size, hashlib.file_digest(file, "sha256").hexdigest())

    def is_at(self, path: Path) -> bool:
        if path.is_symlink() or not path.is_file() or path.stat().st_size != self.size:
            return False
        return not self.sha256 or self == Content.of(path)


class Work(msgspec.Struct, omit_defaults=True):
    key: str
    """A hash of the inputs and settings. Empty where they are not known."""
    files: dict[str, Content | None]
    """By name within the output's folder. A file that is still growing has no content yet."""
    details: dict[str, Any] = {}

    def __post_init__(self) -> None:
        for name in map(PurePosixPath, self.files):
            if name.is_absolute() or ".." in name.parts:
                raise ValueError(f"{name} is outside the output")


class Record(msgspec.Struct, omit_defaults=True):
    format: int
    kind: str
    finished: Work | None = None
    started: Work | None = None
    """Files that an unfinished run has written in place."""
    arriving: Work | None = None
    """Finished work that is on its way in from the staging folder. Whoever finds it completes the move."""
    aside: str = ""
    """The name of the neighbour that the finished work is being moved to."""

    def encode(self) -> bytes:
        """Names are saved as UTF-8, so that a record made in one locale holds in another."""
        return msgspec.json.encode(self.renamed(lambda name: os.fsencode(name).decode(errors="replace"))) + b"\n"

    def renamed(self, rename: Callable[[str], str]) -> "Record":
        works = [
            work and Work(work.key, {rename(name): content for name, content in work.files.items()}, work.details)
            for work in (self.finished, self.started, self.arriving)
        ]
        return Record(self.format, self.kind, works[0], works[1], works[2], rename(self.aside))


def read_record(path: Path) -> Record | None:
    if not path.exists():
        return None
    try:
        record = msgspec.json.decode(path.read_bytes(), type=Record)
    except msgspec.DecodeError as error:
        raise UserError(f"{path}, swerm's record of what it wrote there, is damaged ({error}). Delete it.") from None
    if record.format > FORMAT:
        raise UserError(f"{path} has a newer format than this swerm reads. Upgrade swerm.")
    return record.renamed(lambda name: os.fsdecode(name.encode()))
