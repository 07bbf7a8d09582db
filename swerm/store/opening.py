"""Finds the store that a user names, and checks that this release can read it."""

import json
from pathlib import Path

import msgspec

from swerm.errors import UserError
from swerm.store.files import Files, is_remote
from swerm.support.hub import hub_id, local_folder

FORMAT = 1
MARKER = "swerm-store.json"
"""The file that makes a folder a store, and holds its format."""


class _Marker(msgspec.Struct):
    format: int


def open_files(location: str, create: bool) -> tuple[Files, bool]:
    """The store's files, and whether they are those of a published pool, which is read-only."""
    pool = None if is_remote(location) else _published_pool(location, may_download=not create)
    if pool and create:
        raise UserError(f"{location} is a published pool, which is read-only. Name a store of your own.")
    files = Files(str(pool or location))
    if not files.exists(MARKER):
        if not create:
            raise UserError(f"There is no store at {location}. Make one with `swerm import` or `swerm run`.")
        files.write(MARKER, json.dumps({"format": FORMAT}).encode())
    _check_format(files, location)
    return files, pool is not None


def _published_pool(location: str, may_download: bool) -> Path | None:
    """The pool of a built folder or of a Hub data set, if the location is one."""
    folder = Path(location)
    if may_download and hub_id(location) and not folder.parent.exists():
        # The card is asked for too, so that there is a folder even where there is no pool.
        folder = local_folder(location, ["pool/*", "README.md"], "dataset")
        if not (folder / "pool").exists():
            raise UserError(f"{location} was published without its pool. Build it with --pool, and push again.")
    return folder / "pool" if (folder / "pool" / MARKER).exists() else None


def _check_format(files: Files, location: str) -> None:
    try:
        version = msgspec.json.decode(files.read(MARKER), type=_Marker).format
    except msgspec.DecodeError as error:
        raise UserError(
            f"{files.path(MARKER)} is damaged ({error}). The store's tables are untouched. If this release or "
            f'an older one wrote them, put {{"format": {FORMAT}}} in that file.'
        ) from None
    if version > FORMAT:
        raise UserError(f"{location} has format {version}, and this swerm reads {FORMAT}. Upgrade swerm.")
