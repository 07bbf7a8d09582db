"""What every engine offers."""

from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Protocol

from swerm.recipe import Sandboxes

OUTPUT_LIMIT = 64 << 20

# What `conda activate testbed` does, without the half second that starting conda takes.
ACTIVATE = """
for root in /opt/miniconda3 /opt/conda; do
    [ -d "$root/envs/testbed" ] && [ -z "$SWERM_LOCAL" ] || continue
    export CONDA_PREFIX="$root/envs/testbed" CONDA_DEFAULT_ENV=testbed CONDA_EXE="$root/bin/conda" CONDA_SHLVL=1
    export PATH="$CONDA_PREFIX/bin:$root/condabin:$PATH"
    for hook in "$CONDA_PREFIX"/etc/conda/activate.d/*.sh; do [ -f "$hook" ] && . "$hook" >/dev/null; done
    break
done
"""


@dataclass(frozen=True, slots=True)
class Result:
    output: bytes
    code: int | None
    """None if the deadline passed."""


class Sandbox(Protocol):
    def put(self, files: Mapping[str, bytes]) -> None:
        """Writes files into the scratch folder, which scripts know as $SWERM_IO."""

    def run(self, script: str, seconds: float) -> Result:
        """Runs bash in the working directory. Raises Outage if the engine fails."""

    def end_processes(self) -> None:
        """Kills whatever earlier scripts left running."""

    def disconnect(self) -> None:
        """Takes the network away for good. Raises Outage if that fails."""


class Engine(Protocol):
    settings: Sandboxes
    platform: str
    """What it is about the host that could change a test's outcome. Results are reused only on the same platform."""

    def emulates(self, digest: str) -> bool:
        """Whether the image is built for another kind of processor than the host's."""

    def on_disk(self, image: str) -> str | None:
        """The digest of an image, if it needs no pull."""

    def lease(self, image: str) -> AbstractContextManager[str]:
        """Keeps an image on disk, pulling it if need be, and gives its digest."""

    def pull_ahead(self, image: str) -> None: ...

    def start(self, digest: str, workdir: str, network: bool) -> AbstractContextManager[Sandbox]:
        """A fresh sandbox, which is gone after the block."""

    def close(self) -> None:
        """Ends every sandbox. Calls that are under way raise Outage."""


def bounded(chunks: Iterable[bytes], limit: int = OUTPUT_LIMIT) -> bytes:
    """The start and the end of a stream, in memory that does not grow with it."""
    head, tail, dropped = bytearray(), bytearray(), 0
    for chunk in chunks:
        (head if len(head) < limit // 2 else tail).extend(chunk)
        if (excess := len(tail) - limit // 2) > 0:
            del tail[:excess]
            dropped += excess
    return bytes(head) + (b"\n[%d bytes left out]\n" % dropped if dropped else b"") + tail
