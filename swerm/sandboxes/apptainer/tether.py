"""Programs that end when swerm does, even if swerm is killed. Apptainer has no daemon that could clear up later."""

import os
import signal
import socket
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

_SCRIPT = Path(__file__).with_suffix(".sh").read_text()


class Tethered:
    """A program in a session of its own, under a shell that kills it when our end of a socket closes."""

    def __init__(self, command: Sequence[str], **options: Any) -> None:
        self._socket, theirs = socket.socketpair()
        with theirs:
            descriptor = theirs.fileno()
            # With a socket for its input, bash would read the user's ~/.bashrc.
            words = ["bash", "--norc", "-c", _SCRIPT, "swerm-tether", str(descriptor), *command]
            self.process = subprocess.Popen(words, pass_fds=[descriptor], start_new_session=True, **options)

    def _answer(self) -> bytes:
        try:
            return self._socket.recv(64).strip()
        except OSError:
            return b""

    def is_undisturbed(self) -> bool:
        """Whether the program runs, and no signal has gone to all of the job's processes, as SLURM sends at its end."""
        with suppress(OSError):
            self._socket.sendall(b"\n")
        return self._answer() == b"alive"

    def succeeds(self) -> bool:
        """Waits for the program's end."""
        return self._answer() == b"0"

    def kill(self) -> None:
        """It may be called from any thread, and more than once."""
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        if self.process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        self._socket.close()
        for pipe in filter(None, [self.process.stdin, self.process.stdout]):
            with suppress(BrokenPipeError):
                pipe.close()
