"""The files under a store's root, on a disk or S3. Each appears whole or not at all."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pyarrow as pa
import pyarrow.fs

from swerm.errors import UserError
from swerm.support.files import write_whole


def is_remote(location: str) -> bool:
    return "://" in location


def _connect(location: str) -> tuple[pyarrow.fs.FileSystem, str]:
    """A client, and the location's path as that client spells it."""
    if not is_remote(location):
        return pyarrow.fs.LocalFileSystem(), os.path.realpath(location)
    try:
        client, root = pyarrow.fs.FileSystem.from_uri(location)
    except pa.ArrowInvalid as error:
        raise UserError(f"{location} is not a store's address ({error}). Give a folder or s3://.") from None
    return client, root


class Files:
    """Every name is relative to the root."""

    def __init__(self, location: str) -> None:
        self._location = location
        client, self._root = _connect(location)
        self._clients = {os.getpid(): client}

    @property
    def client(self) -> pyarrow.fs.FileSystem:
        """A forked worker needs a client of its own. On its parent's connections it would read others' replies."""
        pid = os.getpid()
        if pid not in self._clients:
            # The parent's client is kept, since dropping it would close connections that the parent uses.
            self._clients[pid], _ = _connect(self._location)
        return self._clients[pid]

    def path(self, name: str) -> str:
        return f"{self._root}/{name}"

    def exists(self, name: str) -> bool:
        return bool(self.client.get_file_info(self.path(name)).type != pyarrow.fs.FileType.NotFound)

    def read(self, name: str) -> bytes:
        try:
            with self.client.open_input_stream(self.path(name)) as stream:
                return bytes(stream.read())
        except OSError:
            if not self.exists(name):  # On S3, a file can vanish in the middle of a read.
                raise FileNotFoundError(self.path(name)) from None
            raise

    def write(self, name: str, data: bytes | pa.Buffer) -> None:
        if self.client.type_name == "local":
            write_whole(Path(self.path(name)), data)
        elif threading.current_thread() is threading.main_thread():
            # Ctrl-C is raised in the main thread only, so it cannot cut another thread's upload short.
            with ThreadPoolExecutor(1) as thread:
                thread.submit(self._upload, name, data).result()
        else:
            self._upload(name, data)

    def _upload(self, name: str, data: bytes | pa.Buffer) -> None:
        """pyarrow cannot abort an upload. Closing commits whatever was written, so a failed upload is deleted."""
        stream = self.client.open_output_stream(self.path(name))
        try:
            stream.write(data)
        except BaseException:
            with suppress(OSError):
                stream.close()
                self.delete(name)
            raise
        stream.close()

    def delete(self, name: str) -> None:
        with suppress(FileNotFoundError):
            self.client.delete_file(self.path(name))

    def _listing(self, folder: str) -> dict[str, pyarrow.fs.FileInfo]:
        found = self.client.get_file_info(pyarrow.fs.FileSelector(self.path(folder), allow_not_found=True))
        return {f"{folder}/{file.base_name}": file for file in found if file.is_file}

    def sizes(self, folder: str) -> dict[str, int]:
        """The bytes of each file in a folder."""
        return {name: file.size for name, file in self._listing(folder).items()}

    def times(self, folder: str) -> dict[str, float]:
        """When each file of a folder was written, by the clock of the disk or server."""
        return {name: file.mtime_ns / 1e9 for name, file in self._listing(folder).items()}
