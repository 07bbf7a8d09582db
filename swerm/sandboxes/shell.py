"""Commands in a container, by way of the bash that is its first process.

A command costs a millisecond this way, where an exec or an upload through an engine costs sixty. Nothing inside a
container can kill its first process, so the end of the stream always means that the engine failed.
"""

import io
import tarfile
import threading
import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from pathlib import Path

from swerm.errors import Outage
from swerm.sandboxes.base import Result, bounded

SCRATCH = "/.swerm"
FIRST_LINES = Path(__file__).with_suffix(".sh").read_bytes()
_CODE_DIGITS = 3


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


class Shell(ABC):
    """The part of a sandbox that is the same on every engine. The shell must have been sent FIRST_LINES."""

    @abstractmethod
    def _send(self, data: bytes) -> Iterator[bytes]:
        """Writes to the shell's input, and gives what it prints from then on."""

    @abstractmethod
    def _hang_up(self) -> None:
        """Ends the stream of output. It is called from another thread, at a deadline."""

    @abstractmethod
    def remove(self) -> None:
        """Ends the container, with all of its processes."""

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

    def _check_no_route(self) -> None:
        routes = self.run("cat /proc/net/route", 60)
        if routes.code != 0 or routes.output.strip().count(b"\n"):  # The first line is a heading.
            raise Outage("engine", "it could not take the network away from a container")

    def _exchange(self, command: str, data: bytes, seconds: float) -> Result:
        """Runs a command that reads exactly `data` from its input."""
        reply = _Reply()
        line = b"(printf %s; %s) >&9 2>&1 9>&-; " % (reply.opening, command.encode())
        line += b"printf '%s%%0%dd' $? >&9\n" % (reply.closing, _CODE_DIGITS)
        late = threading.Event()

        def give_up() -> None:
            late.set()
            self._hang_up()

        deadline = threading.Timer(seconds, give_up)
        deadline.daemon = True
        deadline.start()
        try:
            output = bounded(reply.output(self._send(line + data)))
        finally:
            deadline.cancel()
        if reply.code is None:
            if not late.is_set():
                raise Outage("engine", "the container was stopped from outside")
            self.remove()  # An engine that cannot do this is down, and the command was not slow.
        return Result(output, reply.code)
