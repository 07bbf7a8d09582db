"""Packs one of a task's folders for a sandbox."""

import hashlib
import io
import tarfile
import time
from dataclasses import dataclass

from swerm.errors import Outage
from swerm.sources.harbor import Rule
from swerm.support.folders import entries, folder_digest

LOGS = "/logs/verifier"
"""Where Harbor's test scripts write their reward."""


@dataclass(frozen=True)
class Upload:
    archive: bytes
    hashes: dict[str, str]
    """Each file's SHA-256, by its path in the archive."""


def _adapted(name: str, data: bytes, logs: str) -> bytes:
    if b"\0" in data:
        return data
    if name.endswith(".sh"):  # bash cannot run a script as Windows saves it.
        data = data.removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n")
    return data.replace(LOGS.encode(), logs.encode())


def _pack(rule: Rule, name: str, logs: str) -> Upload:
    folder, archive, hashes = rule.folder / name, io.BytesIO(), {}
    with tarfile.open(fileobj=archive, mode="w", format=tarfile.GNU_FORMAT) as tar:
        for path in entries(folder):
            entry = tarfile.TarInfo(path.relative_to(folder).as_posix())
            entry.mode, entry.mtime = 0o755, int(time.time())
            data = b""
            if path.is_file():
                data = _adapted(path.name, path.read_bytes(), logs)
                hashes[entry.name] = hashlib.sha256(data).hexdigest()
                is_program = path.suffix == ".sh" or path.stat().st_mode & 0o100
                entry.size, entry.mode = len(data), 0o755 if is_program else 0o644
            elif path.is_symlink():
                entry.type, entry.linkname = tarfile.SYMTYPE, str(path.readlink())
            else:
                entry.type = tarfile.DIRTYPE
            tar.addfile(entry, io.BytesIO(data))
    return Upload(archive.getvalue(), hashes)


def pack(rule: Rule, name: str, logs: str = LOGS) -> Upload:
    """Where the folder's text files name Harbor's folder for logs, the copies name `logs`. Raises Outage."""
    try:
        upload = _pack(rule, name, logs)
        is_unchanged = folder_digest(rule.folder / name) == rule.uploads[name]
    except OSError as error:
        raise Outage("host", f"could not read {rule.folder}: {error}") from None
    if not is_unchanged:
        raise Outage("host", f"{rule.folder} has changed since the run began, or is not on this machine")
    return upload
