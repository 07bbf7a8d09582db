"""Tells an agent's edits from the output of the programs that it ran, and so decides what its patch holds.

Every change to a tracked file is an edit. Any other file is output if it is large, comes in bulk, is a compiled
program, or is named like a product of a build. Output still goes into the patch if the edits name it. A second patch
holds the rest of it, in case the tests show that the fix needs it.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import PurePosixPath

from swerm.labelers.runners.languages import ANY
from swerm.labelers.scripts import printable

MAX_PATCH_BYTES = 16 << 20
MAX_OUTPUT_FILES = 10_000
MAX_ROUNDS = 5
"""How long a chain of files, each named by the one before, is followed."""

_CACHE = re.compile(
    r"(^|/)(node_modules|\.(pytest|mypy|ruff)_cache|\.hypothesis|\.[tn]ox|\.eggs|[^/]+\.(egg|dist)-info|\.git)/"
    r"|\.py[co]$|(^|/)\.git$",
    re.I,
)
_MARKS_A_CACHE = re.compile(r"(.+)/(pyvenv\.cfg|CACHEDIR\.TAG|conda-meta/history)", re.S)
_BUILT = re.compile(
    r"(^|/)(build/(lib|temp|bdist|scripts)([.-][^/]*)?|_build|htmlcov)/|(^|/)(\.coverage(\..*)?|coverage\.xml)$"
    r"|\.(whl|egg|tar\.gz|log|orig|rej|bak|swp)$"
)
_COMPILED = re.compile(r"\.(so|o|a|pyd|dll|dylib|class)$")
_IMPORT_OR_QUOTE = re.compile(r"""^\+\s*(?:from|import|#\s*include)\b.*|(["'])[^\s"']+\1""", re.M)


@dataclass(frozen=True)
class Limits:
    file_bytes: int
    group_bytes: int
    group_files: int


VISIBLE = Limits(file_bytes=2 << 20, group_bytes=4 << 20, group_files=500)
IGNORED = Limits(file_bytes=1 << 20, group_bytes=1 << 20, group_files=40)


@dataclass(frozen=True)
class Edit:
    """A file that differs from how the agent found it. A size is None where there is no file."""

    path: str
    size_before: int | None
    size_after: int | None
    tracked: bool
    ignored: bool
    is_program: bool = False
    """Whether it now holds machine code that can be run."""

    @property
    def size(self) -> int:
        return max(self.size_before or 0, self.size_after or 0)


@dataclass(frozen=True)
class Patch:
    text: str
    left_out: tuple[str, ...]
    """The files and folders that changed, and are not in it."""
    may_lack_source: bool
    """Whether something that the fix may need was too large for it."""
    with_output: "Patch | None" = None
    """The patch with the output that was left out as well, as far as it fits. None if that would add nothing."""


def in_caches(paths: Collection[str]) -> set[str]:
    """The paths that lie in a tool's cache or in a Python environment."""
    marks = filter(None, map(_MARKS_A_CACHE.fullmatch, paths))
    folders = tuple(f"{mark[1]}/" for mark in marks)
    return {path for path in paths if _CACHE.search(path) or path.startswith(folders)}


def _folders_above(path: str) -> Iterator[str]:
    """From the top down, each with a slash at its end."""
    return (path[: slash.end()] for slash in re.finditer("/", path))


class _Tree:
    """The work tree as the agent found it."""

    def __init__(self, paths: Collection[str]) -> None:
        self._paths = paths
        self._folders = {folder for path in paths for folder in _folders_above(path)}

    def new_folder(self, path: str) -> str | None:
        """The topmost folder above the path that is new."""
        return next((folder for folder in _folders_above(path) if folder not in self._folders), None)

    def is_compiled(self, edit: Edit) -> bool:
        """Whether a compiler wrote the file. The grader compiles it again, so no patch needs it."""
        stem, _, suffix = edit.path.rpartition(".")
        from_cython = suffix in ("c", "cpp") and f"{stem}.pyx" in self._paths
        return edit.is_program or (edit.ignored and (from_cython or bool(_COMPILED.search(edit.path))))

    def is_built(self, edit: Edit) -> bool:
        if self.is_compiled(edit) or ANY.is_built(edit.path):
            return True
        return edit.ignored and bool(_BUILT.search(edit.path))


def _source_and_output(edits: list[Edit], tree: _Tree) -> tuple[list[Edit], list[Edit]]:
    """Files are in bulk if a new folder holds many of them, or an old folder many with the same suffix."""
    source, output = [], []
    groups: dict[tuple[bool, str], list[Edit]] = defaultdict(list)
    for edit in edits:
        limits = IGNORED if edit.ignored else VISIBLE
        if edit.tracked:
            source.append(edit)
        elif edit.size > limits.file_bytes or tree.is_built(edit):
            output.append(edit)
        else:
            path = PurePosixPath(edit.path)
            place = tree.new_folder(edit.path) or f"{path.parent}/*{path.suffix}"
            groups[edit.ignored, place].append(edit)
    for (ignored, _), group in groups.items():
        limits = IGNORED if ignored else VISIBLE
        in_bulk = len(group) > limits.group_files or sum(edit.size for edit in group) > limits.group_bytes
        if in_bulk:
            output += group
        else:
            source += group
    return source, output


def _named_in(diff: str, output: list[Edit], tree: _Tree) -> list[Edit]:
    """The output that the diff's added lines import or quote, by its own name or by that of its new folder."""
    added = "\n".join(line for line in diff.split("\n") if line.startswith("+") and not line.startswith("+++ "))
    mentions = " ".join(found[0] for found in _IMPORT_OR_QUOTE.finditer(added))
    words = set(re.findall(r"[\w.-]+", mentions)) | set(re.findall(r"\w+", mentions))

    def is_named(edit: Edit) -> bool:
        file, folder = PurePosixPath(edit.path), tree.new_folder(edit.path)
        if tree.is_built(edit):  # Words such as `build` are too common to tell that these are meant.
            return False
        if folder and PurePosixPath(folder).name in words:
            return True
        return file.name in words or (not folder and file.stem in words)

    return list(filter(is_named, output))


def _within_limit(edits: Iterable[Edit], room: int) -> list[Edit]:
    """The smallest edits, as many as fit."""
    kept = []
    for edit in sorted(edits, key=lambda edit: (edit.size, edit.path)):
        room -= edit.size
        if room >= 0:
            kept.append(edit)
    return kept


def make_patch(edits: list[Edit], paths_before: Collection[str], diff_of: Callable[[list[Edit]], str]) -> Patch:
    tree = _Tree(paths_before)
    wanted, output = _source_and_output(edits, tree)
    for _ in range(MAX_ROUNDS):
        kept = _within_limit(wanted, MAX_PATCH_BYTES)
        diff = diff_of(kept)
        named = set(_named_in(diff, output, tree)) if output else set()
        if not named:
            break
        wanted += named
        output = [edit for edit in output if edit not in named]

    def left_out(held: list[Edit]) -> tuple[str, ...]:
        places = {tree.new_folder(edit.path) or edit.path for edit in set(edits) - set(held)}
        return tuple(map(printable, sorted(places)[:100]))

    may_lack_source = len(kept) < len(wanted)
    room = MAX_PATCH_BYTES - sum(edit.size for edit in kept)
    spare = _within_limit((edit for edit in output if not tree.is_compiled(edit)), room)[:MAX_OUTPUT_FILES]
    with_output = Patch(diff_of(kept + spare), left_out(kept + spare), may_lack_source) if spare else None
    return Patch(diff, left_out(kept), may_lack_source, with_output)
