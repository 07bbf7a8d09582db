"""Unpacks archives of runs. Only plain files are written, and only inside the target folder."""

import re
import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import IO

from swerm.errors import UserError
from swerm.support.files import READ_ERRORS, open_bytes

ARCHIVE = re.compile(r"\.(zip|tgz|txz|tar(\.(gz|bz2|xz|zst))?)$", re.I)
MAX_EXPANSION = 1000
MAX_DEPTH = 4


@dataclass
class Room:
    """The bytes that an archive may still unpack to, with the archives inside it."""

    left: float


def room_for(archive: Path, scratch: Path) -> Room:
    allowed = max(MAX_EXPANSION * archive.stat().st_size, 1 << 30)
    return Room(min(allowed, shutil.disk_usage(scratch).free * 0.9))


def _members(archive: Path) -> Iterator[tuple[str, int, IO[bytes] | None]]:
    """The name, size and content of all but folders. A link has no content."""
    if archive.suffix.lower() == ".zip":
        with zipfile.ZipFile(archive) as zipped:
            for entry in zipped.infolist():
                if not entry.is_dir():
                    link = stat.S_ISLNK(entry.external_attr >> 16)
                    yield entry.filename, entry.file_size, None if link else zipped.open(entry)
    else:
        with open_bytes(archive) as stream, tarfile.open(fileobj=stream, mode="r|*", bufsize=1 << 16) as tar:
            for member in tar:
                if not member.isdir():
                    yield member.name, member.size, tar.extractfile(member) if member.isfile() else None


def unpack(archive: Path, folder: Path, wanted: Callable[[str], bool], room: Room) -> Iterator[tuple[str, str]]:
    """Yields each member's name, and why it was refused or else "". A member that is not wanted is not written.

    Raises where the rest of the archive cannot be read.
    """
    try:
        for name, size, content in _members(archive):
            inside = PureWindowsPath(name)  # It reads both kinds of separator.
            if inside.anchor or ".." in inside.parts:
                yield name, "it would leave the archive's folder"
            elif not wanted(inside.name):
                yield inside.as_posix(), ""
            elif content is None:
                yield inside.as_posix(), "it is a link, not a file"
            else:
                room.left -= size
                if room.left < 0:
                    limit = f"the free disk, or the limit of {MAX_EXPANSION} times its size"
                    raise UserError(f"from {name} on, it unpacks to more than {limit}")
                target = folder.joinpath(*inside.parts)
                target.parent.mkdir(parents=True, exist_ok=True)
                with target.open("wb") as file:
                    shutil.copyfileobj(content, file)
                yield inside.as_posix(), ""
    except (*READ_ERRORS, RuntimeError, zlib.error, tarfile.TarError, zipfile.BadZipFile) as error:
        raise UserError(f"it is cut short or damaged ({error})") from None
