"""A file or folder that a command writes to, with its record. Every step here can be repeated after a kill."""

import os
import shutil
from contextlib import suppress
from itertools import count
from pathlib import Path

from swerm.outputs.kinds import Kind
from swerm.outputs.record import FORMAT, Content, Occupied, Record, Work, read_record
from swerm.support.files import write_whole


class Place:
    def __init__(self, path: Path, kind: Kind) -> None:
        self.kind = kind
        self.path = Path(os.path.realpath(path))
        self.folder = self.path.parent if kind.is_file else self.path
        stem = f".{self.path.name}.swerm" if kind.is_file else kind.record_name
        self.record_file = self.folder / stem
        self.lock_file = self.folder / f"{stem}.lock"
        self.staging = self.folder / f"{stem}.staging"
        self.record = Record(FORMAT, kind.name)
        self.is_recorded = False

    def load(self) -> None:
        if self.path.exists() and not (self.path.is_file() if self.kind.is_file else self.path.is_dir()):
            wanted = "an ordinary file" if self.kind.is_file else "a folder"
            raise Occupied("user's file", f"{self.path} is not {wanted}. Choose another place for {self.kind.noun}.")
        record = read_record(self.record_file)
        if record and record.kind != self.kind.name and self.path.exists():
            raise Occupied(
                "other work",
                f"{self.path} holds {record.kind} that swerm wrote, which not even --overwrite replaces with "
                f"{self.kind.noun}. Choose another name.",
            )
        self.is_recorded = record is not None and record.kind == self.kind.name
        self.record = record if record and self.is_recorded else Record(FORMAT, self.kind.name)
        if not self.is_recorded and self.path.exists():
            self.record.finished = self.kind.recognise(self.path)
            self.record.started = None if self.record.finished else self.kind.recognise_started(self.path)

    def save(self) -> None:
        # The staging folder takes the half-written file of a kill, and is cleared by the next run.
        draft = self.staging / self.record_file.name
        write_whole(draft, self.record.encode())
        draft.replace(self.record_file)
        self.is_recorded = True

    @property
    def staged(self) -> Path:
        return self.staging / "files"

    def exists(self, name: str) -> bool:
        return os.path.lexists(self.folder / name)

    def is_present(self, work: Work | None) -> bool:
        """Whether the user has left anything of this work."""
        return work is not None and any(map(self.exists, work.files))

    def recorded_names(self) -> set[str]:
        works = (self.record.finished, self.record.started)
        return {name for work in works if work for name in work.files}

    def is_ours(self, name: str) -> bool:
        """Whether the file is just as swerm wrote it."""
        path = self.folder / name
        for work in (self.record.started, self.record.finished):
            if work and name in work.files:
                content = work.files[name]
                return content.is_at(path) if content else path.is_file() and not path.is_symlink()
        return False

    def delete(self, name: str) -> None:
        path = self.folder / name
        path.unlink(missing_ok=True)
        self._prune(name)

    def _prune(self, name: str) -> None:
        with suppress(OSError):  # The folder holds something else.
            for parent in Path(name).parents[:-1]:
                (self.folder / parent).rmdir()

    def _move(self, source: Path, target: Path) -> None:
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(source, target)

    def free_neighbour(self) -> Path:
        names = (self.path.with_name(f"{self.path.name}.earlier-{number}") for number in count(1))
        return next(path for path in names if not os.path.lexists(path))

    def complete_moves(self) -> None:
        """Does what the record says is under way."""
        if self.record.aside:
            self._move_aside()
        if self.record.arriving:
            self._move_in(self.record.arriving)

    def _move_aside(self) -> None:
        work = self.record.finished
        assert work is not None
        neighbour = Place(self.path.with_name(self.record.aside), self.kind)
        neighbour.record.finished = work
        neighbour.save()
        shutil.rmtree(neighbour.staging)
        for name in sorted(work.files, key=lambda name: name != self.kind.marker):
            if self.exists(name):
                self._move(self.folder / name, neighbour.folder / name)
                self._prune(name)
        self.record.finished, self.record.aside = None, ""
        self.save()

    def _move_in(self, work: Work) -> None:
        waiting = [name for name in work.files if (self.staged / name).exists()]
        if self.kind.marker in waiting:
            self.delete(self.kind.marker)
        for name in self.recorded_names() - work.files.keys():
            if self.is_ours(name):
                self.delete(name)
        for name in sorted(waiting, key=lambda name: name == self.kind.marker):
            self._move(self.staged / name, self.folder / name)
        self.record = Record(FORMAT, self.kind.name, finished=work)
        self.save()

    def staged_files(self) -> dict[str, Content]:
        """They are on the disk when this returns, since a record is about to promise them."""
        files = {}
        for path in sorted(self.staged.rglob("*")):
            if path.is_file():
                with path.open("rb") as file:
                    os.fsync(file.fileno())
                files[path.relative_to(self.staged).as_posix()] = Content.of(path)
        return files
