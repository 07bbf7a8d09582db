"""Finds the files under the paths of an import: through folders, links and archives."""

import os
import re
import tempfile
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from swerm.collectors.imports.files import layout, trials
from swerm.collectors.imports.files.archives import ARCHIVE, MAX_DEPTH, Room, room_for, unpack
from swerm.collectors.imports.files.companions import is_companion
from swerm.collectors.imports.ledger import Ledger
from swerm.errors import UserError
from swerm.store import MARKER, TABLES

_OTHER_KIND = "it is not JSON, JSON Lines, Parquet or an archive"
_CONTINUED = re.compile(r"\.cont-\d+(?=\.json$)")


@dataclass(frozen=True, slots=True)
class File:
    name: str
    """What the user knows it by."""
    content: Path
    """Where it can be opened."""
    path: Path
    """Where it lies among the runs. An archive's members lie as if it had been unpacked in its place."""
    named: bool = False
    """Whether the user gave this very file."""
    nearby: bool = False
    """Whether it lies outside the given paths, in the same run."""


@dataclass(frozen=True)
class FileGroup:
    """The files that are read as one."""

    files: list[File]
    earlier: Sequence[File] = ()
    """Logs of earlier calls of the model, which the last one repeats."""

    @property
    def size(self) -> int:
        try:
            return sum(file.content.stat().st_size for file in self.files)
        except OSError:  # A run that is going on can remove a file. Reading it reports that.
            return 0


def _store_of(path: Path) -> Path | None:
    """The store that wrote a file. A user's own runs may lie in the same folder."""
    if path.name == MARKER:
        return path.parent
    is_part = path.name.endswith(".parquet") and path.parent.name in TABLES.values()
    return path.parent.parent if is_part and (path.parent.parent / MARKER).exists() else None


def _rest_of_attempt(path: Path) -> list[Path]:
    """For a file that is one piece of an attempt's record: the files that hold the attempt."""
    folder = path.parent
    if layout.event_number(path) is not None:
        return [file for file in folder.iterdir() if layout.event_number(file) is not None]
    if layout.call_time(path) is not None:
        return [file for file in folder.iterdir() if layout.call_time(file) is not None]
    trial = trials.trial_around(folder)
    if trial:
        return [trial.result, *(trial.result.with_name(name) for name in (trials.CONVERTED, *trials.LOG_FOLDERS))]
    if folder.name == "subagents":
        return [Path(f"{folder.parent}.jsonl")]
    return [trials.converted_form(path) or path.with_name(_CONTINUED.sub("", path.name))]


def _run_around(path: Path, *, of_results: bool) -> Path:
    """The folder of the run that a file or folder is a part of."""
    folder = path if path.is_dir() else path.parent
    if of_results and layout.TASK_ID.fullmatch(folder.name):
        # Harnesses put a task's report in folders that are named after the model or the job.
        folder = next((above for above in folder.parents[:3] if layout.RESULTS_FOLDER.fullmatch(above.name)), folder)
    while folder != folder.parent and layout.is_inner_folder(folder.name, of_results=of_results):
        # A name such as `run` or `output` is often that of the run itself.
        if not layout.is_inner_folder(folder.name, of_results=False) and _holds_attempts(folder):
            break
        folder = folder.parent
    return folder


def _files_of_run(run: Path) -> Iterator[Path]:
    """It enters only folders such as `trajs` and `results`, since `run` may be a home folder with all else in it."""
    for folder, inner, names in os.walk(run):
        below = Path(folder).relative_to(run).parts
        if not below or not layout.RESULTS_FOLDER.fullmatch(below[0]):
            inner[:] = [name for name in inner if layout.is_inner_folder(name, of_results=True)]
        paths = (Path(folder, name) for name in names if layout.is_readable(name))
        yield from (path for path in paths if path.is_file() and not _store_of(path))


def _holds_attempts(folder: Path) -> bool:
    return not all(map(is_companion, _files_of_run(folder)))


class Finder:
    """Gathers the files to read and the stores to merge, and notes all else in the ledger."""

    def __init__(self, scratch: Path, ledger: Ledger) -> None:
        self.files: dict[Path, File] = {}
        """By where each can be opened."""
        self.stores: dict[Path, list[str]] = defaultdict(list)
        """The names of each store's files."""
        self.updates_nearby = False
        """Whether results or predictions were given apart from their trajectories."""
        self._scratch, self._ledger = scratch, ledger
        self._seen: set[Path] = set()
        self._folders: set[str] = set()

    def find(self, paths: Sequence[str]) -> None:
        given = [Path(path).resolve() for path in paths]
        for path in given:
            if not path.is_dir():
                self._add(File(str(path), path, path, named=True))
        pieces = [other for path in given if path.is_file() for other in _rest_of_attempt(path) if other.exists()]
        for path in sorted(given) + pieces:
            if path.is_dir():
                self._walk(path)
            else:
                self._add(File(str(path), path, path))
        self._add_nearby(given)

    def _walk(self, top: Path) -> None:
        """Links come last, so that a folder that can be reached in two ways goes by its own name."""
        waiting = deque([top])
        while waiting:
            folder = waiting.popleft()
            real = os.path.realpath(folder)
            if real in self._folders or Path(real) in top.parents:
                if folder.is_symlink():
                    self._ledger.omit(str(folder), "it is a link back up, or to a folder that is read by another name")
                continue
            self._folders.add(real)
            try:
                entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
            except OSError as error:
                self._ledger.omit(str(folder), f"the folder cannot be read ({error.strerror})", fault=True)
                continue
            for entry in entries:
                path = folder / entry.name
                try:
                    if not entry.is_dir():
                        self._add(File(entry.path, path, path))
                    elif entry.is_symlink():
                        waiting.append(path)
                    else:
                        waiting.appendleft(path)
                except OSError as error:
                    self._ledger.omit(entry.path, f"it cannot be read ({error.strerror})", fault=True)

    def _add(self, file: File, room: Room | None = None, depth: int = 0) -> None:
        if file.content in self._seen:
            return
        self._seen.add(file.content)
        is_archive = ARCHIVE.search(file.path.name) and not file.path.name.startswith("._")
        is_data = is_archive or file.named or layout.is_readable(file.path.name)
        store = _store_of(file.content)
        if not is_data and (file.content.exists() or not file.content.is_symlink()):
            self._ledger.omit(file.name, _OTHER_KIND)
        elif not file.content.is_file():
            self._ledger.omit(file.name, "it is a broken link, or no plain file", fault=True)
        elif store:
            self.stores[store].append(file.name)
        elif is_archive:
            self._unpack(file, room or room_for(file.content, self._scratch), depth + 1)
        else:
            self.files[file.content] = file

    def _unpack(self, archive: File, room: Room, depth: int) -> None:
        if depth > MAX_DEPTH:
            self._ledger.omit(archive.name, f"archives are nested more than {MAX_DEPTH} deep", fault=True)
            return
        stem = ARCHIVE.sub("", archive.path.name).strip(".") or "archive"
        folder = Path(tempfile.mkdtemp(dir=self._scratch), stem)
        members = []
        try:
            for member, refusal in unpack(archive.content, folder, _is_worth_unpacking, room):
                if refusal:
                    self._ledger.omit(f"{archive.name}/{member}", refusal, fault=True)
                else:
                    members.append(member)
        except UserError as error:
            self._ledger.omit(archive.name, str(error), fault=True)
        else:
            self._ledger.note_used(archive.name)
        # `trajs.zip` that holds `trajs/` stands for that one folder.
        holds_itself = all(member.startswith(f"{stem}/") for member in members)
        place = archive.path.parent if holds_itself else archive.path.with_name(stem)
        for member in members:
            self._add(File(f"{archive.name}/{member}", folder / member, place / member), room, depth)

    def _add_nearby(self, given: list[Path]) -> None:
        """Where a part of a run is given, its results and predictions apply as if the whole had been."""
        files = [file.content for file in self.files.values()]
        runs = set()
        for path in given:
            if ARCHIVE.search(path.name):
                continue
            inside = (file for file in files if file.is_relative_to(path)) if path.is_dir() else [path]
            only_companions = all(map(is_companion, inside))
            run = _run_around(path, of_results=only_companions)
            if str(run) not in self._folders:
                runs.add(run)
                self.updates_nearby |= only_companions
        for run in sorted(runs):
            others = [path for path in _files_of_run(run) if path not in self._seen]
            if self.updates_nearby or (run / layout.MODEL_CALLS).is_dir() or any(map(is_companion, others)):
                self._seen.update(others)
                self.files |= {path: File(str(path), path, path, nearby=True) for path in others}


def _is_worth_unpacking(name: str) -> bool:
    return layout.is_readable(name) or bool(ARCHIVE.search(name))


def file_groups(files: list[File]) -> list[FileGroup]:
    """Groups the files that make one trajectory: a folder of events, or the last of a folder of model calls."""
    events: dict[Path, list[tuple[float, File]]] = defaultdict(list)
    calls: dict[Path, list[tuple[float, File]]] = defaultdict(list)
    found = []
    for file in sorted(files, key=lambda file: file.name):
        number, time = layout.event_number(file.path), layout.call_time(file.path)
        if number is not None:
            events[file.content.parent].append((number, file))
        elif time is not None:
            calls[file.content.parent].append((time, file))
        else:
            found.append(FileGroup([file]))
    found += [FileGroup(_in_order(numbered)) for numbered in events.values()]
    for *earlier, last in map(_in_order, calls.values()):
        found.append(FileGroup([last], earlier))
    return found


def _in_order(numbered: list[tuple[float, File]]) -> list[File]:
    return [file for _, file in sorted(numbered, key=lambda pair: pair[0])]
