"""A clone in a temporary folder, for trusted code only: nothing isolates it from the host.

An "image" is the path of a git repository.
"""

import os
import platform
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import git

from swerm.errors import Outage
from swerm.recipe import Sandboxes
from swerm.sandboxes.base import ImageDefaults, Result, Sandbox, bounded


def _kill(process: subprocess.Popen[bytes]) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)


class LocalImages:
    def __init__(self) -> None:
        self.paths: dict[str, str] = {}
        """Each repository's path, by its digest."""

    def on_disk(self, image: str) -> str:
        try:
            with git.Repo(image) as repo:
                digest: str = repo.git.rev_parse("HEAD^{tree}")
        except git.GitError:
            raise Outage("image", f"{image} is not a git repository with a commit") from None
        self.paths[digest] = image
        return digest

    @contextmanager
    def lease(self, image: str) -> Iterator[str]:
        yield self.on_disk(image)

    def pull_ahead(self, image: str) -> None:
        """A folder needs no pull."""

    def emulates(self, digest: str) -> bool:
        return False

    def defaults(self, digest: str) -> ImageDefaults:
        return ImageDefaults()


class LocalEngine:
    isolates = False
    caveats: tuple[str, ...] = ()

    def __init__(self, settings: Sandboxes, workers: int = 1) -> None:
        self.settings = settings
        self.platform = f"{sys.platform}/{platform.machine()}, Python {platform.python_version()}"
        self.images = LocalImages()
        self.running: set[subprocess.Popen[bytes]] = set()
        self.closed = False
        self._sandboxes: set[_Folder] = set()

    @contextmanager
    def start(self, digest: str, workdir: str, network: bool, folders: Sequence[Path] = ()) -> Iterator[Sandbox]:
        """The sandbox has the host's network and folders, whatever is asked for."""
        box = _Folder(self)
        self._sandboxes.add(box)
        try:
            git.Repo.clone_from(self.images.paths[digest], box.root / "testbed").close()
            yield box
        finally:
            box.remove()
            self._sandboxes.discard(box)

    @contextmanager
    def snapshot(self, box: Sandbox) -> Iterator[None]:
        """A copy would lie at another path, where what an install step wrote would point back at the original."""
        yield None

    def close(self) -> None:
        self.closed = True
        for process in list(self.running):
            _kill(process)
        for box in list(self._sandboxes):
            box.remove()


class _Folder:
    def __init__(self, engine: LocalEngine) -> None:
        self._engine = engine
        self._temporary = tempfile.TemporaryDirectory(prefix="swerm-", ignore_cleanup_errors=True)
        self.root = Path(self._temporary.name).resolve()
        (self.root / "io").mkdir()

    def remove(self) -> None:
        self.end_processes()
        self._temporary.cleanup()

    def _check_engine(self) -> None:
        if self._engine.closed:
            raise Outage("run", "the run was stopped")

    def put(self, files: Mapping[str, bytes]) -> None:
        self._check_engine()
        for name, data in files.items():
            path = self.root / "io" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)

    def end_processes(self) -> None:
        """A background job can leave its process group, but it keeps this sandbox's home folder in its environment."""
        home = os.fsencode(f"HOME={self.root}")
        for process in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                if home in (process / "environ").read_bytes().split(b"\0"):
                    os.kill(int(process.name), signal.SIGKILL)

    def disconnect(self) -> None:
        """A folder has the host's network, which cannot be taken away."""

    def reconnect(self) -> None:
        """The network was never taken away."""

    def run(self, script: str, seconds: float) -> Result:
        self._check_engine()
        environment = {  # None of the host's keys.
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ.get('PATH', os.defpath)}",
            "HOME": str(self.root),
            "LANG": "C.UTF-8",
            "SWERM_IO": str(self.root / "io"),
            "SWERM_LOCAL": "1",
        }
        (self.root / "testbed").mkdir(exist_ok=True)  # An earlier script may have removed it.
        # A file, since a pipe stays open for as long as any background process lives.
        with tempfile.TemporaryFile() as output:
            process = subprocess.Popen(
                ["bash", "-c", script],
                cwd=self.root / "testbed",
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
            self._engine.running.add(process)
            deadline = threading.Timer(0 if self._engine.closed else seconds, _kill, [process])
            deadline.start()
            code = process.wait()
            late = deadline.finished.is_set()
            deadline.cancel()
            _kill(process)
            self._engine.running.discard(process)
            self._check_engine()
            output.seek(0)
            return Result(bounded(iter(lambda: output.read(1 << 16), b"")), None if late else code)
