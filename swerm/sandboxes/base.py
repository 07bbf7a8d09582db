"""What every engine offers."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from swerm.recipe import Sandboxes

OUTPUT_LIMIT = 64 << 20
ACTIVATE = Path(__file__).with_name("activate.sh").read_text()


@dataclass(frozen=True, slots=True)
class Result:
    output: bytes
    code: int | None
    """None if the deadline passed. The sandbox may then be gone."""


@dataclass(frozen=True, slots=True)
class ImageDefaults:
    """How an image's author meant it to start. A sandbox applies none of this by itself."""

    user: str = ""
    entrypoint: tuple[str, ...] = ()


class Sandbox(Protocol):
    """Each method raises Outage if the engine fails."""

    def put(self, files: Mapping[str, bytes]) -> None:
        """Writes files into the scratch folder, which scripts know as $SWERM_IO."""

    def run(self, script: str, seconds: float) -> Result:
        """Runs bash in the working directory, with full rights inside the sandbox."""

    def end_processes(self) -> None:
        """Kills whatever earlier scripts left running."""

    def disconnect(self) -> None:
        """Takes the network away. Nothing inside the sandbox can bring it back."""

    def reconnect(self) -> None:
        """Gives back the network that `disconnect` took."""


class Images(Protocol):
    """Keeps an engine's images. An image is given by its name, or by the absolute path of its Dockerfile.

    A digest names an image's exact contents. Each method raises Outage if the engine fails.
    """

    def on_disk(self, image: str) -> str | None:
        """The digest of an image, if it need not be pulled or built."""

    def lease(self, image: str) -> AbstractContextManager[str]:
        """Keeps an image on disk, pulling or building it if need be, and gives its digest."""

    def pull_ahead(self, image: str) -> None:
        """Begins to get an image that will be leased soon. It neither waits nor fails."""

    def emulates(self, digest: str) -> bool:
        """Whether the image is built for another kind of processor than the host's."""

    def defaults(self, digest: str) -> ImageDefaults: ...


class Engine(Protocol):
    """Starts sandboxes. It is made from the settings and a number of workers, and is safe to call from many threads."""

    settings: Sandboxes
    platform: str
    """What it is about the host that could change a test's outcome. Results are reused only on the same platform."""
    isolates: bool
    """Whether a sandbox has a file system and processes of its own."""
    caveats: tuple[str, ...]
    """A sentence on each limit that it cannot enforce on this host, and on each thing that it cannot offer."""

    @property
    def images(self) -> Images: ...

    def start(
        self, digest: str, workdir: str, network: bool, folders: Sequence[Path] = ()
    ) -> AbstractContextManager[Sandbox]:
        """A fresh sandbox, which is gone after the block. An empty `workdir` means the image's own.

        It sees each of the host's `folders` at the same absolute path, read-only. A Unix socket in such a folder
        takes its connections even if it has no network.
        """

    def snapshot(self, box: Sandbox) -> AbstractContextManager[str | None]:
        """Saves the files of one of its sandboxes, and gives a digest from which others can start during the block.

        The sandbox's scratch folder is emptied first. The digest is None if some of its files cannot be saved.
        """

    def close(self) -> None:
        """Ends every sandbox and snapshot. Calls that are under way raise Outage."""


def bounded(chunks: Iterable[bytes], limit: int = OUTPUT_LIMIT) -> bytes:
    """The start and the end of a stream, in memory that does not grow with it."""
    head, tail, dropped = bytearray(), bytearray(), 0
    half = limit // 2
    for chunk in chunks:
        if len(head) < half:
            head.extend(chunk)
            continue
        tail.extend(chunk)
        excess = len(tail) - half
        if excess > 0:
            del tail[:excess]
            dropped += excess
    gap = b"\n[%d bytes left out]\n" % dropped if dropped else b""
    return bytes(head) + gap + tail
