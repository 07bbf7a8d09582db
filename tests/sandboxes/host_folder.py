"""A folder of the host for a sandbox to mount."""

import socket
import tempfile
import threading
from contextlib import contextmanager
from pathlib import Path

from tests.factories import write_files


@contextmanager
def folder_with_socket(prefix=None):
    """It holds the file `note`, and a socket that answers one caller. It lies in /tmp, since a socket's path must be short."""
    with tempfile.TemporaryDirectory(prefix=prefix, dir="/tmp") as name, socket.socket(socket.AF_UNIX) as server:
        folder = write_files(Path(name), {"note": "hello\n"})
        server.bind(f"{folder}/socket")
        server.listen()

        def answer():
            with server.accept()[0] as connection:
                connection.sendall(b"the host")

        threading.Thread(target=answer, daemon=True).start()
        yield folder
