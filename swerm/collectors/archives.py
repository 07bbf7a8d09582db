"""Unpacks archives of runs. Only plain files are written, and only inside the target folder."""

import re
import shutil
import stat
import tarfile
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path, PureWindowsPath
from typing import IO

from swerm.files import open_bytes

ARCHIVE = re.compile(r"\.(zip|tgz|tar(\.(gz|bz2|xz|zst))?)$", re.I)
MAX_EXPANSION = 1000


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


def unpack(archive: Path, folder: Path, wanted: Callable[[Path], bool]) -> list[str]:
    """Returns what was refused."""
    refused = []
    room = min(max(MAX_EXPANSION * archive.stat().st_size, 1 << 30), shutil.disk_usage(folder.parent).free * 0.9)
    folder.mkdir()
    try:
        for name, size, content in _members(archive):
            inside = PureWindowsPath(name)  # Reads both kinds of separator.
            target = folder.joinpath(*inside.parts)
            if inside.anchor or ".." in inside.parts:
                refused.append(f"{archive}: {name} would leave the archive's folder")
            elif not wanted(target):
                continue
            elif content is None:
                refused.append(f"{archive}: {name} is a link, not a file")
            elif (room := room - size) < 0:
                limit = f"the free disk, or the limit of {MAX_EXPANSION} times its size"
                return [*refused, f"{archive}: from {name} on, it unpacks to more than {limit}"]
            else:
                target.parent.mkdir(parents=True, exist_ok=True)
                with target.open("wb") as file:
                    shutil.copyfileobj(content, file)
    except (OSError, EOFError, RuntimeError, tarfile.TarError, zipfile.BadZipFile) as error:
        refused.append(f"{archive}: it is cut short or damaged ({error})")
    return refused
