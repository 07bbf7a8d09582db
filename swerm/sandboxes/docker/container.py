"""A running container. We talk to the bash that is its first process.

A command costs a millisecond this way, where an exec or an upload through the engine costs sixty. Nothing inside a
container can kill its first process, so the end of the stream always means that the engine failed.
"""

import io
import socket
import tarfile
import threading
import uuid
from collections.abc import Iterator, Mapping
from contextlib import suppress
from http import HTTPStatus
from pathlib import Path
from typing import Any

import docker
from docker.errors import APIError, NotFound
from docker.utils.socket import frames_iter

from swerm.errors import Outage
from swerm.sandboxes.base import Result, bounded
from swerm.sandboxes.docker.failures import as_outage

SCRATCH = "/.swerm"
_FIRST_LINES = Path(__file__).with_suffix(".sh").read_bytes()
_CODE_DIGITS = 3


def remove_container(api: docker.APIClient, name: str) -> None:
    with suppress(NotFound):
        try:
            api.remove_container(name, v=True, force=True)
        except APIError as error:
            if error.status_code != HTTPStatus.CONFLICT:
                raise
            api.wait(name, timeout=30, condition="removed")  # The engine is removing it already.


class _Reply:
    """What one command prints: an opening mark, its output, a closing mark and its exit code.

    The marks are random, so nothing that was printed earlier counts.
    """

    def __init__(self) -> None:
        self.opening, self.closing = uuid.uuid4().hex.encode(), uuid.uuid4().hex.encode()
        self.code: int | None = None

    def _after_opening(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        held = b""
        for chunk in chunks:
            held, found, rest = (held[-len(self.opening) :] + chunk).partition(self.opening)
            if found:
                yield rest
                yield from chunks

    def output(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        """Sets `code` if the stream lasts until the end of the reply."""
        ending = len(self.closing) + _CODE_DIGITS
        held = b""
        for chunk in self._after_opening(chunks):
            held += chunk
            before, found, after = held.partition(self.closing)
            if found and len(after) >= _CODE_DIGITS:
                self.code = int(after[:_CODE_DIGITS])
                yield before
                return
            # The last bytes are held back, since the ending can be split between two chunks.
            yield held[:-ending]
            held = held[-ending:]


class Container:
    def __init__(self, api: docker.APIClient, name: str, connection: Any) -> None:
        self.name = name
        self._api, self._connection = api, connection
        self._socket = getattr(connection, "_sock", connection)  # The SDK wraps a plain socket for reading only.
        self._frames = frames_iter(connection, tty=False)
        self._networks_taken: set[str] = set()
        self._socket.sendall(_FIRST_LINES)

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
            said = result.output[-200:].decode(errors="replace")
            raise Outage("engine", f"could not copy files into a container: {said}")

    def run(self, script: str, seconds: float) -> Result:
        data = script.replace("\0", "").encode(errors="replace")
        command = f'script=$(head -c {len(data)}); (eval "unset script; $script") </dev/null'
        return self._exchange(command, data, seconds)

    def end_processes(self) -> None:
        self._exchange("kill -KILL -1", b"", 60)

    def disconnect(self) -> None:
        with as_outage():
            networks = self._api.inspect_container(self.name)["NetworkSettings"]["Networks"] or {}
            # An engine that has no bridge still lists one, but gives the container no address on it.
            joined = [name for name, link in networks.items() if link.get("IPAddress") or link.get("GlobalIPv6Address")]
            for network in joined:
                self._api.disconnect_container_from_network(self.name, network)
                self._networks_taken.add(network)
        routes = self.run("cat /proc/net/route", 60)
        if routes.code != 0 or routes.output.strip().count(b"\n"):  # The first line is a heading.
            raise Outage("engine", "it could not take the network away from a container")

    def reconnect(self) -> None:
        with as_outage():
            while self._networks_taken:
                self._api.connect_container_to_network(self.name, self._networks_taken.pop())

    def has_volumes(self) -> bool:
        with as_outage():
            return bool(self._api.inspect_container(self.name)["Config"].get("Volumes"))

    def _exchange(self, command: str, data: bytes, seconds: float) -> Result:
        """Runs a command that reads exactly `data` from its input."""
        reply = _Reply()
        line = b"(printf %s; %s) >&9 2>&1 9>&-; " % (reply.opening, command.encode())
        line += b"printf '%s%%0%dd' $? >&9\n" % (reply.closing, _CODE_DIGITS)
        late = threading.Event()
        deadline = threading.Timer(seconds, self._hang_up, [late])
        deadline.daemon = True
        deadline.start()
        with as_outage():
            try:
                self._socket.sendall(line + data)
                output = bounded(reply.output(chunk for _, chunk in self._frames))
            finally:
                deadline.cancel()
            if reply.code is None:
                if not late.is_set():
                    raise Outage("engine", "the container was stopped from outside")
                # An engine that cannot do this is down, and the command was not slow.
                remove_container(self._api, self.name)
        return Result(output, reply.code)

    def _hang_up(self, late: threading.Event) -> None:
        late.set()
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        response = getattr(self._connection, "_response", None)
        if response:
            response.close()
        self._connection.close()
        self._socket.close()
