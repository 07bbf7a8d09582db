"""Talks to the bash that is a container's first process.

A command costs a millisecond this way, where an exec or an upload through the engine costs sixty. Nothing inside a
container can kill its first process, so the end of the stream always means that the engine failed.
"""

import io
import socket
import tarfile
import threading
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from docker.errors import DockerException
from docker.utils.socket import SocketError, frames_iter
from urllib3.exceptions import HTTPError

from swerm.errors import Outage
from swerm.sandboxes.base import Result, bounded

SCRATCH = "/.swerm"
FAILURES = (DockerException, OSError, HTTPError, SocketError)
_START = rb"""
# Programs in containers write logs to the first process's output, so our stream moves to a descriptor of its own.
exec 9>&1 >/dev/null 2>&1
# The image's start-up files may have set options that would end this shell, or add to what it prints.
set +euxv
# A program that is put on the PATH later must not take the place of these.
hash head tar cat mkdir
# A container with its network disabled has a loopback device, but no name for it.
[ -s /etc/hosts ] || printf '127.0.0.1 localhost %s\n::1 localhost\n' "$HOSTNAME" >/etc/hosts
"""


@contextmanager
def as_outage() -> Iterator[None]:
    try:
        yield
    except FAILURES as error:
        raise Outage("engine", f"{getattr(error, 'explanation', None) or error}") from error


def _after(mark: bytes, chunks: Iterator[bytes]) -> Iterator[bytes]:
    """The part of a stream that follows the mark."""
    held = b""
    for chunk in chunks:
        held, found, rest = (held[-len(mark) :] + chunk).partition(mark)
        if found:
            yield rest
            yield from chunks


class Shell:
    def __init__(self, connection: Any, remove_container: Callable[[], None], disconnect: Callable[[], None]) -> None:
        self._connection, self._remove_container, self._disconnect = connection, remove_container, disconnect
        self._socket = getattr(connection, "_sock", connection)  # The SDK wraps a plain socket for reading only.
        self._frames = frames_iter(connection, tty=False)
        self._late = False
        self._socket.sendall(_START)

    def put(self, files: Mapping[str, bytes]) -> None:
        archive = io.BytesIO()
        with tarfile.open(fileobj=archive, mode="w", format=tarfile.GNU_FORMAT) as tar:
            for name, data in files.items():
                entry = tarfile.TarInfo(name)
                entry.size = len(data)
                tar.addfile(entry, io.BytesIO(data))
        # All of the input must be read, or the shell would take the rest for commands.
        unpack = f"{{ mkdir -p {SCRATCH} && tar -xmf - -C {SCRATCH}; code=$?; cat >/dev/null; exit $code; }}"
        result = self._exchange(f"head -c {archive.tell()} | {unpack}", archive.getvalue(), 300)
        if result.code != 0:
            raise Outage(
                "engine", f"could not copy files into a container: {result.output[-200:].decode(errors='replace')}"
            )

    def run(self, script: str, seconds: float) -> Result:
        data = script.replace("\0", "").encode(errors="replace")
        command = f'script=$(head -c {len(data)}); (eval "unset script; $script") </dev/null'
        return self._exchange(command, data, seconds)

    def end_processes(self) -> None:
        self._exchange("kill -KILL -1", b"", 60)

    def disconnect(self) -> None:
        with as_outage():
            self._disconnect()
        routes = self.run("cat /proc/net/route", 60)
        if routes.code != 0 or routes.output.strip().count(b"\n"):  # The first line is a heading.
            raise Outage("engine", "it could not take the network away from a container")

    def _exchange(self, command: str, data: bytes, seconds: float) -> Result:
        """Only what comes between the two marks is the command's, so nothing that was printed earlier counts."""
        opening, mark = uuid.uuid4().hex.encode(), uuid.uuid4().hex.encode()
        line = b"(printf %s; %s) >&9 2>&1 9>&-; printf '%s%%03d' $? >&9\n" % (opening, command.encode(), mark)
        codes: list[int] = []

        def output() -> Iterator[bytes]:
            held = b""
            for chunk in _after(opening, (chunk for _, chunk in self._frames)):
                before, found, after = (held + chunk).partition(mark)
                if found and len(after) >= 3:
                    codes.append(int(after[:3]))
                    yield before
                    return
                held += chunk
                yield held[:-40]
                held = held[-40:]

        deadline = threading.Timer(seconds, self._hang_up)
        deadline.daemon = True
        deadline.start()
        with as_outage():
            try:
                self._socket.sendall(line + data)
                received = bounded(output())
            finally:
                late, self._late = self._late, False
                deadline.cancel()
            if codes:
                return Result(received, codes[0])
            if not late:
                raise Outage("engine", "the container was stopped from outside")
            self._remove_container()  # An engine that cannot do this is down, and the test was not slow.
        return Result(received, None)

    def _hang_up(self) -> None:
        self._late = True
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        if response := getattr(self._connection, "_response", None):
            response.close()
        self._connection.close()
        self._socket.close()
