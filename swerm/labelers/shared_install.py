"""An install step that ran once, on trusted code, and that serves every patch that could not have changed it."""

import re
from dataclasses import dataclass
from pathlib import PurePosixPath

from swerm.diffs import Change

# A build tool can depend on a file without opening it, by its time alone. These kinds are never such inputs.
_ORDINARY = (".py", ".pyi", ".md", ".rst")
_BYTECODE = re.compile(r"__pycache__/([^/.]+)\.[^/]*\.pyc$")


def sources_of(opened: bytes) -> frozenset[str]:
    """The paths that watch_reads.py lists. Python opens a module's bytecode in place of its source."""
    paths = opened.decode(errors="surrogateescape").split("\0")
    return frozenset(_BYTECODE.sub(r"\1.py", path) for path in paths if path)


@dataclass(frozen=True)
class SharedInstall:
    digest: str
    """A snapshot with the bug, the tests and the install step in it."""
    environment: bytes
    """A script that stands in for the task's set-up, whose changes to files are in the snapshot already."""
    opened: frozenset[str]
    """The files of the work tree that the install step opened."""

    def serves(self, changes: list[Change]) -> bool:
        return not any(map(self._is_affected_by, changes))

    def _is_affected_by(self, change: Change) -> bool:
        if change.old in self.opened or change.new in self.opened:
            return True
        if change.old and not change.old.endswith(_ORDINARY):
            return True
        return change.new not in ("", change.old) and self._would_open(PurePosixPath(change.new))

    def _would_open(self, new: PurePosixPath) -> bool:
        """Whether the step opened a file of the same kind beside this new one, or in a package above it."""
        folders = {new.parent, *new.parents[:-1]}
        opened = map(PurePosixPath, self.opened - {"setup.py"})
        return any(path.suffix == new.suffix and path.parent in folders for path in opened)
