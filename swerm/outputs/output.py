"""The rules of writing: what is resumed, replaced, set aside or refused."""

import logging
import os
import shutil
from collections.abc import Collection, Iterable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, Literal, Self

from swerm.outputs.kinds import Kind
from swerm.outputs.locks import locked
from swerm.outputs.place import Place
from swerm.outputs.record import Content, Occupied, Work, read_record

logger = logging.getLogger(__name__)

Other = Literal["refuse", "replace", "set aside"]
"""What becomes of work of the same kind with another key. Only a folder can be set aside."""


class Output:
    """One command's hold on a file or folder, for the length of a `with` block.

    Write into `staging` and then `commit`. Until then earlier work stays whole.

    Args:
        key: A hash of all that decides the content. It must be the same on every machine.
        inputs: What the command reads. Hub ids and addresses among them are passed over.
    """

    def __init__(
        self,
        path: Path | str,
        kind: Kind,
        key: str = "",
        *,
        inputs: Iterable[Path | str | None] = (),
        other: Other = "refuse",
    ) -> None:
        assert not (kind.is_file and other == "set aside")
        self.path, self.kind, self.key, self.other = Path(path), kind, key, other
        self._place = Place(self.path, kind)
        self._inputs = [Path(location) for location in inputs if location and os.path.exists(location)]  # noqa: PTH110
        self._exits = ExitStack()

    def __enter__(self) -> Self:
        place = self._place
        place.load()
        with ExitStack() as exits:
            new_folders = [folder for folder in (place.folder, *place.folder.parents) if not folder.exists()]
            exits.callback(_remove_empty, new_folders)
            place.folder.mkdir(parents=True, exist_ok=True)
            try:
                exits.enter_context(locked(place.lock_file))
            except BlockingIOError:
                raise Occupied("busy", f"Another run is writing {self.path} just now. Wait for it to end.") from None
            place.load()
            place.complete_moves()
            self.check()
            shutil.rmtree(place.staging, ignore_errors=True)
            exits.callback(self._tidy)
            if self.kind.needs_own_folder and not place.is_recorded and not self.finished:
                place.save()  # From now on, whatever the run leaves here does not make the folder a stranger's.
            self._exits = exits.pop_all()
        return self

    def __exit__(self, *error: object) -> None:
        self._exits.close()

    def _tidy(self) -> None:
        place = self._place
        place.load()
        if place.record.arriving or place.record.aside:  # The next run completes the move.
            return
        started = place.record.started
        if started:
            growing = [name for name, content in started.files.items() if content is None and place.is_ours(name)]
            started.files |= {name: Content.of(place.folder / name) for name in growing}
            if growing:
                place.save()
        shutil.rmtree(place.staging, ignore_errors=True)
        has_work = place.record.finished or place.is_present(started)
        if not has_work and not (self.kind.needs_own_folder and self._visible_files()):
            place.record_file.unlink(missing_ok=True)

    def _visible_files(self) -> list[Path]:
        return list(self._place.folder.glob("[!.]*"))

    @property
    def earlier(self) -> Work | None:
        """The finished work that is here, whatever its key."""
        work = self._place.record.finished
        return work if work and (self._place.is_present(work) or not work.files) else None

    @property
    def finished(self) -> bool:
        """Whether this very work is here already, with none of its files missing or of another size."""
        work = self.earlier
        if work is None or not self.key or work.key != self.key:
            return False
        if self.kind.marker_suffices:
            return self._place.exists(self.kind.marker)
        for name, content in work.files.items():
            path = self._place.folder / name
            if not (content and path.is_file() and path.stat().st_size == content.size):
                return False
        return True

    def check(self) -> None:
        """Raises Occupied unless the work can be written. Entering does this; alone, it takes no lock."""
        place = self._place
        place.load()
        if place.record.arriving or place.record.aside:
            return
        self._spare_inputs(place.recorded_names())
        if self.finished and not self.kind.is_file:
            return
        is_new_here = not (place.is_recorded or place.record.finished or place.record.started)
        if self.kind.needs_own_folder and is_new_here and self._visible_files():
            raise Occupied(
                "user's file",
                f"{self.path} holds files that swerm did not write, which not even --overwrite touches. "
                "Move them, or choose another folder.",
            )
        if self.other == "refuse" and self._holds_other_work():
            raise Occupied(
                "other work",
                f"{self.path} holds {self.kind.noun} from other inputs or settings. "
                "Choose another place, or give --overwrite to replace that work.",
            )
        self.expect(self._names_in_the_way())

    def _holds_other_work(self) -> bool:
        """A file that is half written counts too: unlike a folder, it has no room for a second run."""
        record = self._place.record
        works = (record.finished, record.started) if self.kind.is_file else (record.finished,)
        return any(work and self._place.is_present(work) and work.key != self.key for work in works)

    def _names_in_the_way(self) -> list[str]:
        place = self._place
        if self.kind.is_file:
            return [place.path.name]
        found = (path for pattern in self.kind.writes for path in place.folder.glob(pattern))
        return [path.relative_to(place.folder).as_posix() for path in found]

    def _leaves_whole(self) -> Collection[str]:
        """The files that are set aside, with any edits that they have."""
        work = self.earlier
        return work.files if work and self.other == "set aside" and work.key != self.key else ()

    def expect(self, names: Iterable[str]) -> None:
        """Raises Occupied now, and not at `commit`, if a file of the user's or an input has one of these names."""
        place, leaving = self._place, self._leaves_whole()
        present = [name for name in names if place.exists(name) and name not in self.kind.editable]
        self._spare_inputs(present)
        for name in present:
            if name not in leaving and not place.is_ours(name) and not self._resumes_changed_file():
                story = "has changed since swerm wrote it" if name in place.recorded_names() else "is not swerm's"
                raise Occupied(
                    "user's file",
                    f"{place.folder / name} {story}, so not even --overwrite replaces it. "
                    f"Move it, or choose another place for {self.kind.noun}.",
                )

    def _resumes_changed_file(self) -> bool:
        work = self._place.record.started or self._place.record.finished
        if not self.kind.known_by_content or work is None or work.key != self.key:
            return False
        return self.kind.recognise(self._place.path) is not None

    def _spare_inputs(self, names: Collection[str]) -> None:
        place = self._place
        touched = {place.folder / name for name in names}
        if self.kind.is_file or self.kind.needs_own_folder:
            touched.add(place.path)
        for given in self._inputs:
            # A folder of links, as in the Hub's cache, is read from wherever they lead.
            links = [path for path in given.iterdir() if path.is_symlink()] if given.is_dir() else []
            if any(Path(os.path.realpath(path)) in touched for path in (given, *links)):
                raise Occupied(
                    "input",
                    f"Writing {self.path} would replace {given}, which this command reads. Not even --overwrite "
                    f"does that. Choose another place for {self.kind.noun}.",
                )

    @property
    def staging(self) -> Path:
        """Where to write the new file, or the new folder's content."""
        self._place.staged.mkdir(parents=True, exist_ok=True)
        return self._place.staged / self._place.path.name if self.kind.is_file else self._place.staged

    def grow(self, name: str = "") -> Path:
        """A file to write in place, which outlives a stop: the output itself, or `name` in its folder.

        It holds what the same work wrote before, and does not exist otherwise. It is part of the next commit.
        """
        place, record = self._place, self._place.record
        name = name or place.path.name
        self.expect([name])
        if name in self._leaves_whole():
            self._set_aside()
        works = [work for work in (record.started, record.finished) if work and name in work.files]
        if works and works[0].key != self.key:
            place.delete(name)
        if record.finished and name in record.finished.files:
            del record.finished.files[name]
            record.finished = record.finished if record.finished.files else None
        record.started = Work(self.key, (record.started.files if record.started else {}) | {name: None})
        place.save()
        (place.folder / name).parent.mkdir(parents=True, exist_ok=True)
        return place.folder / name

    def _set_aside(self) -> None:
        neighbour = self._place.free_neighbour()
        self._place.record.aside = neighbour.name
        self._place.save()
        self._place.complete_moves()
        logger.info(f"{self.path} held {self.kind.noun} from other inputs or settings, which is now in {neighbour}.")

    def commit(self, *, keep: Iterable[str] = (), details: Mapping[str, Any] | None = None) -> None:
        """Makes what is staged, and what has grown, the output. The rest of the earlier work goes.

        Args:
            keep: Files of the earlier work that stay, and stay ours.
            details: Plain values to find later in `earlier.details`.
        """
        place, record = self._place, self._place.record
        files: dict[str, Content | None] = {}
        if record.finished:
            files |= {name: record.finished.files[name] for name in keep if name in record.finished.files}
        if record.started and record.started.key == self.key:
            files |= {name: Content.of(place.folder / name) for name in record.started.files if place.is_ours(name)}
        staged = place.staged_files()
        self.expect(staged)
        if self._leaves_whole():
            self._set_aside()
        for name in self.kind.editable:
            if name in staged and place.exists(name) and not place.is_ours(name):
                del staged[name]
        record.arriving = Work(self.key, dict(sorted((files | staged).items())), dict(details or {}))
        place.save()
        place.complete_moves()


def _remove_empty(folders: Iterable[Path]) -> None:
    with suppress(OSError):
        for folder in folders:
            folder.rmdir()


def finished_work(path: Path | str, kind: Kind) -> Work | None:
    """What is at a place, for a reader. It takes no lock and changes nothing."""
    place = Place(Path(path), kind)
    place.load()
    work = place.record.finished
    return work if work and not place.record.arriving and (place.is_present(work) or not work.files) else None


def is_unfinished(path: Path | str, kind: Kind) -> bool:
    """Whether a run is still writing in place there, or was stopped while it did."""
    record = read_record(Place(Path(path), kind).record_file)
    return record is not None and record.started is not None and record.arriving is None


def remove(path: Path | str, kind: Kind) -> None:
    """Deletes what swerm wrote in a folder and nobody has changed, and the folder if that was all."""
    place = Place(Path(path), kind)
    if not place.folder.is_dir():
        return
    try:
        with locked(place.lock_file):
            place.load()
            place.complete_moves()
            names = place.recorded_names()
            if names:
                place.save()  # Without its marker, only a record tells that the rest is ours.
            for name in sorted(names, key=lambda name: name != kind.marker):
                if place.is_ours(name):
                    place.delete(name)
            shutil.rmtree(place.staging, ignore_errors=True)
            place.record_file.unlink(missing_ok=True)
    except BlockingIOError:
        raise Occupied("busy", f"Another run is writing {path} just now. Wait for it to end.") from None
    if not Path(path).is_symlink():
        _remove_empty([place.folder])
