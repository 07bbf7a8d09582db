"""Records a sandbox's work tree, to tell later what the agent changed.

The record is a git repository outside the tree, which takes every file as plain bytes. So ignored files, submodules
and whatever the agent does to its own repository make no difference.
"""

import os
import re
import shlex
from collections.abc import Iterable
from pathlib import Path

from swerm.labelers.judges.repository import edits
from swerm.labelers.judges.repository.edits import Edit, Patch
from swerm.labelers.scripts import path_list
from swerm.sandboxes.base import Sandbox

FUNCTIONS = Path(__file__).with_suffix(".sh").read_text()
SECONDS = 900


class Unreadable(Exception):
    """The work tree, the record or a program that reads them is gone or broken."""


def _paths(listing: bytes) -> list[str]:
    return [os.fsdecode(path).removeprefix("./") for path in listing.split(b"\0")[:-1]]


def _is_utf8(data: bytes) -> bool:
    try:
        data.decode()
    except UnicodeDecodeError:
        return False
    return True


def _by_file(diff: bytes) -> list[bytes]:
    return re.split(rb"(?m)^(?=diff --git )", diff)


def _as_comment(diff: bytes) -> bytes:
    """A readable copy of a diff, which git and the labeler pass over."""
    lines = diff.decode(errors="backslashreplace").removesuffix("\n").split("\n")
    return "".join(f"# {line}\n" for line in ["The next file is not UTF-8. As text, its change is:", *lines]).encode()


class Record:
    """Its base is the tree as it stands when it is made, which is the one to which the grader will apply the patch."""

    def __init__(self, box: Sandbox, workdir: str, git: str) -> None:
        self._box = box
        self._preamble = f"SWERM_GIT={shlex.quote(git)}\n{FUNCTIONS}\ncd {shlex.quote(workdir)} || exit\n"
        self._tracked = set(_paths(self._call('start_record && "$SWERM_GIT" -c "safe.directory=*" ls-files -z')))
        self._sizes: dict[str, int] = {}
        self._recorded: set[str] = set()
        self._base = self._as_found = self._record_all()

    def _call(self, script: str, **lists: Iterable[str]) -> bytes:
        """Each list of paths becomes a file of that name in $SWERM_IO."""
        if lists:
            self._box.put({name: path_list(paths) for name, paths in lists.items()})
        result = self._box.run(f"{self._preamble}{{ {script}; }} 2>/dev/null", SECONDS)
        if result.code != 0:
            raise Unreadable(f"`{script}` failed")
        return result.output

    def _list_files(self) -> dict[str, int]:
        """The size of each file, by path, without the caches of tools."""
        sizes, _, paths = self._call("list_files").partition(b"\0")
        try:
            files = dict(zip(_paths(paths), map(int, sizes.split()), strict=True))
        except ValueError:
            raise Unreadable("the work tree has too many files to list") from None
        cached = edits.in_caches(files) - self._tracked
        return {path: size for path, size in files.items() if path not in cached}

    def _ignored(self, paths: Iterable[str]) -> set[str]:
        # git would take a colon at the start of a name for the beginning of a pattern.
        untracked = [f"./{path}" for path in paths if path not in self._tracked]
        if not untracked:
            return set()
        return set(_paths(self._call('list_ignored "$SWERM_IO/asked"', asked=untracked)))

    def _programs(self, paths: set[str]) -> set[str]:
        return set(_paths(self._call('list_programs "$SWERM_IO/asked"', asked=paths))) if paths else set()

    def _record(self, gone: Iterable[str], present: Iterable[str], first: str = "true") -> str:
        script = f'{first} && record "$SWERM_IO/gone" "$SWERM_IO/present"'
        return self._call(script, gone=gone, present=present).decode().strip()

    def _record_all(self) -> str:
        """Large ignored files are what an image's build left. They are only listed, which saves copying them."""
        self._sizes = self._list_files()
        built = self._ignored(path for path, size in self._sizes.items() if size > edits.IGNORED.file_bytes)
        earlier, self._recorded = self._recorded, self._sizes.keys() - built
        return self._record(earlier - self._recorded, sorted(self._recorded))

    def accept_changes(self) -> None:
        """What has changed so far, as by the install step, is not the agent's work."""
        self._as_found = self._record_all()

    def put_back(self, whole_files: bytes) -> None:
        """Returns what was cut from the files of this archive, to the base and the tree alike.

        The grader has the whole files, so the patch must be made against them.
        """
        self._box.put({"whole.tar": whole_files})
        self._base = self._call(f"put_back {self._base}").decode().strip()

    def _edits(self) -> list[Edit]:
        now = self._list_files()
        changed = set(_paths(self._call(f"our_git read-tree -m -i {self._as_found} && list_changed")))
        changed |= now.keys() - self._sizes.keys()
        ignored = self._ignored(changed & now.keys())
        programs = self._programs((changed & now.keys()) - self._tracked)
        return [
            Edit(path, self._sizes.get(path), now.get(path), path in self._tracked, path in ignored, path in programs)
            for path in sorted(changed)
        ]

    def _diff(self, chosen: list[Edit]) -> str:
        gone = [edit.path for edit in chosen if edit.size_after is None]
        present = [edit.path for edit in chosen if edit.size_after is not None]
        tree = self._record(gone, present, first=f"our_git read-tree -m -i {self._base}")
        diff = self._call(f"diff_trees {self._base} {tree}")
        if _is_utf8(diff):
            return diff.decode()
        # A patch is text, so only the binary form can carry other bytes. The files that do not need it stay readable.
        binary = self._call(f"diff_trees_as_binary {self._base} {tree}")
        pairs = zip(_by_file(diff), _by_file(binary), strict=True)
        return b"".join(text if _is_utf8(text) else _as_comment(text) + exact for text, exact in pairs).decode()

    def patch(self) -> Patch:
        """Raises Unreadable."""
        return edits.make_patch(self._edits(), self._sizes.keys(), self._diff)
