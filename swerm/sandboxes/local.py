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
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

import git

from swerm.errors import Outage
from swerm.recipe import Sandboxes
from swerm.sandboxes.base import Result, Sandbox, bounded


def _kill(process: subprocess.Popen[bytes]) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)


class LocalEngine:
    def __init__(self, settings: Sandboxes) -> None:
        self.settings = settings
        self.platform = f"{sys.platform}/{platform.machine()}, Python {platform.python_version()}"
        self._paths: dict[str, str] = {}
        self.running: set[subprocess.Popen[bytes]] = set()
        self.closed = False

    def on_disk(self, image: str) -> str:
        try:
            with git.Repo(image) as repo:
                digest: str = repo.git.rev_parse("HEAD^{tree}")
        except git.GitError:
            raise Outage("image", f"{image} is not a git repository with a commit") from None
        self._paths[digest] = image
        return digest

    @contextmanager
    def lease(self, image: str) -> Iterator[str]:
        yield self.on_disk(image)

    def emulates(self, digest: str) -> bool:
        return False

    def pull_ahead(self, image: str) -> None:
        """A folder needs no pull."""

    @contextmanager
    def start(self, digest: str, workdir: str, network: bool) -> Iterator[Sandbox]:
        with tempfile.TemporaryDirectory(prefix="swerm-", ignore_cleanup_errors=True) as folder:
            git.Repo.clone_from(self._paths[digest], Path(folder, "testbed")).close()
            Path(folder, "io").mkdir()
            yield _Folder(self, Path(folder).resolve())

    def close(self) -> None:
        self.closed = True
        for process in list(self.running):
            _kill(process)


class _Folder:
    def __init__(self, engine: LocalEngine, root: Path) -> None:
        self._engine, self._root = engine, root

    def put(self, files: Mapping[str, bytes]) -> None:
        for name, data in files.items():
            path = self._root / "io" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)

    def end_processes(self) -> None:
        """A background job can leave its process group, but it keeps this sandbox's home folder in its environment."""
        home = os.fsencode(f"HOME={self._root}")
        for process in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                if home in (process / "environ").read_bytes().split(b"\0"):
                    os.kill(int(process.name), signal.SIGKILL)

    def disconnect(self) -> None:
        """A folder has the host's network, which cannot be taken away."""

    def run(self, script: str, seconds: float) -> Result:
        environment = {  # None of the host's keys.
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ.get('PATH', os.defpath)}",
            "HOME": str(self._root),
            "LANG": "C.UTF-8",
            "SWERM_IO": str(self._root / "io"),
            "SWERM_LOCAL": "1",
        }
        (self._root / "testbed").mkdir(exist_ok=True)  # An earlier script may have removed it.
        # A file, since a pipe stays open for as long as any background process lives.
        with tempfile.TemporaryFile() as output:
            process = subprocess.Popen(
                ["bash", "-c", script],
                cwd=self._root / "testbed",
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
            if self._engine.closed:
                raise Outage("run", "the run was stopped")
            output.seek(0)
            return Result(bounded(iter(lambda: output.read(1 << 16), b"")), None if late else code)
