"""Locks between processes, and folders that a sandbox or an image has filled."""

import fcntl
import os
import subprocess
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from swerm.errors import Outage


@contextmanager
def as_outage() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Outage("engine", str(error)) from error


def _try_lock(descriptor: int, kind: int) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


@contextmanager
def locked(path: Path, kind: int, stop: threading.Event) -> Iterator[None]:
    """Waits for the lock until `stop` is set. The system releases it if we are killed."""
    with path.open("a+") as file:
        while not _try_lock(file.fileno(), kind):
            if stop.wait(0.05):
                raise Outage("run", "the run was stopped")
        yield


@contextmanager
def locked_if_free(path: Path) -> Iterator[bool]:
    with path.open("a+") as file:
        yield _try_lock(file.fileno(), fcntl.LOCK_EX)


def remove_tree(folder: Path) -> None:
    """Removes even folders that their owner may not enter, and trees that are too deep for Python."""
    for command in (["chmod", "-R", "u+rwX"], ["rm", "-rf"]):
        subprocess.run([*command, "--", folder], stderr=subprocess.DEVNULL, check=False, start_new_session=True)


class RunFolder:
    """A run's private folder in TMPDIR. Making one removes those of the user's runs that have died."""

    _PREFIX = f"swerm-apptainer-{os.getuid()}-"

    def __init__(self) -> None:
        for other in Path(tempfile.gettempdir()).glob(f"{self._PREFIX}*"):
            with suppress(OSError):
                self._remove_if_dead(other)
        self.path = Path(tempfile.mkdtemp(prefix=self._PREFIX)).resolve()
        # The lock gets its name only once it is held, so that no other run takes this one for dead.
        self._held = (self.path / "starting").open("w")
        fcntl.flock(self._held, fcntl.LOCK_EX)
        self.lock = (self.path / "starting").rename(self.path / "lock")

    @staticmethod
    def _remove_if_dead(folder: Path) -> None:
        if folder.lstat().st_uid == os.getuid() and (folder / "lock").exists():
            with locked_if_free(folder / "lock") as is_dead:
                if is_dead:
                    remove_tree(folder)

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.path))

    def remove(self) -> None:
        # The lock goes last, so that the next run finishes this if we are killed meanwhile.
        for folder in self.path.glob("tmp*"):
            remove_tree(folder)
        remove_tree(self.path)
        self._held.close()
