"""Imports run folders, files, archives, Hub data sets and other stores into a store."""

import re
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain, starmap
from pathlib import Path

from swerm.collectors.imports.files import layout
from swerm.collectors.imports.files.contents import items_of
from swerm.collectors.imports.files.finder import File, FileGroup, Finder, file_groups
from swerm.collectors.imports.files.predictions import Predictions
from swerm.collectors.imports.files.results import Results
from swerm.collectors.imports.join.patches import with_doubtful_prediction
from swerm.collectors.imports.join.successors import SuccessorFinder, call_logs_with_rows
from swerm.collectors.imports.join.verdicts import join_verdicts
from swerm.collectors.imports.read.attempts import Attempt, ReadResult, outline
from swerm.collectors.imports.read.reader import FileReader
from swerm.collectors.imports.stored_rows import StoredRows
from swerm.collectors.imports.summary import Imported
from swerm.collectors.imports.write.merge import merge_store
from swerm.collectors.imports.write.revisions import Naming, is_stored_as
from swerm.collectors.imports.write.update import update_store
from swerm.collectors.sealing import amended
from swerm.errors import UserError
from swerm.recipe import Import
from swerm.records import Trajectory
from swerm.store import PART_BYTES, Store
from swerm.support.files import Row
from swerm.support.hub import hub_id, stream_rows
from swerm.support.masking import may_hold_secret
from swerm.support.parallel import by_size, ordered_map
from swerm.support.progress import Progress

_OWN_COLUMNS = ({"digest", "slot"}, {"trajectory_id", "shortened"})
"""The columns by which swerm's own pools and data sets are known."""


def _is_remote(path: str) -> bool:
    return "://" in path or bool(hub_id(path))


def check_paths(paths: Iterable[str | None]) -> None:
    for path in filter(None, paths):
        if not _is_remote(path) and not Path(path).exists():
            raise UserError(f"{path} does not exist. Give a run folder, a file, an archive, a store or a Hub id.")


def _given_results(location: str) -> Results:
    path = Path(location).resolve()
    reader = FileReader(Predictions(), {})
    list(reader.read(items_of(path), File(str(path), path, path)))
    found = reader.result.results
    if not found:
        reasons = [f" ({omission.reason})" for omission in reader.result.ledger.omissions]
        raise UserError(f"{path} is no results file{''.join(reasons[:1])}. Give a harness's report.")
    verdicts = {name: verdict for one in found for name, verdict in one.verdicts.items()}
    return replace(found[0], verdicts=verdicts, saw_no_patch=frozenset().union(*(one.saw_no_patch for one in found)))


def _hub_rows(name: re.Match[str]) -> Iterator[Row | UserError]:
    """A stream that breaks keeps the rows that it gave."""
    try:
        yield from stream_rows(name)
    except UserError as error:
        yield error


def _of_other_tasks(files: list[File]) -> set[File]:
    """The nearby trajectories that need not be read, since their names show that no given file is of their task."""
    given = {layout.task_id(file.path) for file in files if not file.nearby}
    if not all(layout.TASK_ID.fullmatch(name) for name in given):
        return set()
    return {
        file
        for file in files
        if file.nearby and ".traj" in file.path.suffixes and layout.task_id(file.path) not in given
    }


class _Import:
    def __init__(self, store: Store, options: Import, scratch: Path) -> None:
        self._store, self._options, self._scratch = store, options, scratch
        self._pending = Store(scratch / "pending", create=True)
        self._read = ReadResult()
        self._ledger = self._read.ledger
        self._summary = Imported(self._ledger)
        self._store_names: set[str] = set()

    def run(self, paths: Sequence[str], workers: int) -> Imported:
        given = _given_results(self._options.results) if self._options.results else None
        finder = Finder(self._scratch, self._ledger)
        finder.find([path for path in paths if not _is_remote(path)])
        for folder, names in finder.stores.items():
            self._merge(str(folder), names)
        streams = [self._open_remote(path) for path in paths if _is_remote(path)]

        self._stored_rows = StoredRows(self._store, self._pending)
        files = list(finder.files.values())
        unread = set() if finder.updates_nearby else _of_other_tasks(files)
        self._read_files([file for file in files if file not in unread], workers)
        for file, rows in filter(None, streams):
            reader = FileReader(Predictions(), {})
            self._save(reader.read(rows, file), reader.result)
            self._read.add(reader.result)
        self._join_and_write(given, [file.path for file in unread], finder.updates_nearby)
        return self._summary

    def _merge(self, location: str, files: list[str]) -> None:
        self._store_names.add(Path(location).name)
        own = Path(self._store.location).resolve() if "://" not in self._store.location else self._store.location
        if location.rstrip("/") == str(own).rstrip("/"):
            for file in files:
                self._ledger.omit(file, "it belongs to the store that is being imported into")
            return
        try:
            rows, masked = merge_store(Store(location), self._store, self._pending, self._options)
        except (UserError, OSError) as error:
            for file in files:
                self._ledger.omit(file, str(error), fault=True)
            return
        for file in files:
            self._ledger.note_imported(file)
        self._summary.count_merged(rows, self._store)
        self._summary.masked += masked

    def _open_remote(self, location: str) -> tuple[File, Iterator[Row | UserError]] | None:
        """The rows of a Hub data set. A store, and a data set of swerm's with its pool, are merged at once."""
        name = hub_id(location)
        if name:
            rows = _hub_rows(name)
            first = next(rows, {})
            if isinstance(first, UserError) or not any(columns <= first.keys() for columns in _OWN_COLUMNS):
                path = Path("/", name["repo"], name["part"] or "rows")
                return File(location, path, path, named=True), chain([first], rows)
        self._merge(location, [location])
        return None

    def _read_files(self, files: list[File], workers: int) -> None:
        predictions = Predictions()
        for file in sorted(files, key=lambda file: file.name):
            with suppress(ValueError):  # The file is read again below, and its damage is reported then.
                predictions.add(file.name, file.content, file.path)
        by_content = {file.content: file for file in files}

        def read_batch(batch: list[FileGroup]) -> tuple[ReadResult, int]:
            reader = FileReader(predictions, by_content)
            self._save(chain.from_iterable(map(reader.read_group, batch)), reader.result)
            return reader.result, len(batch)

        may_hold_secret(b"")  # Its scanner is compiled on first use, and the workers can share that work.
        work = file_groups(files)
        progress = Progress("Importing", len(work))
        batches = by_size(work, lambda group: group.size, PART_BYTES // 2)
        for result, count in ordered_map(read_batch, batches, workers, fork=True):
            self._read.add(result)
            progress.advance(count)

    def _named(self, trajectory: Trajectory, attempt: Attempt) -> tuple[Trajectory, Attempt]:
        """With the policy, source and split that the user gives now, or gave when it was first imported."""
        naming = Naming.of(trajectory)
        stored = self._stored_rows.rows.get(trajectory.id)
        if stored:
            naming = naming.keeping(stored)
        if not attempt.nearby:
            naming = naming.with_options(self._options)
        if naming == Naming.of(trajectory):
            return trajectory, attempt
        trajectory = amended(trajectory, **vars(naming))
        return trajectory, replace(attempt, row=outline(trajectory))

    def _unstored(
        self, read: Iterable[tuple[Trajectory, Attempt]], result: ReadResult
    ) -> Iterator[tuple[Trajectory, Attempt]]:
        """Adds every attempt to `result`, and yields those whose text has to be written."""
        for trajectory, attempt in starmap(self._named, read):
            stored = self._stored_rows.rows.get(trajectory.id)
            if stored and is_stored_as(stored, attempt.row):
                result.attempts.append(replace(attempt, row=stored))
                continue
            result.attempts.append(attempt)
            is_wanted = stored or not attempt.nearby
            if is_wanted and trajectory.id not in self._stored_rows.retired:
                yield trajectory, attempt

    def _save(self, read: Iterable[tuple[Trajectory, Attempt]], result: ReadResult) -> None:
        """A new trajectory goes straight into the store. Another reading of a stored one waits in `pending`."""
        stored = self._stored_rows.rows
        for group in by_size(self._unstored(read, result), lambda pair: pair[1].size, PART_BYTES):
            self._store.add([trajectory for trajectory, _ in group if trajectory.id not in stored])
            self._pending.add([trajectory for trajectory, _ in group if trajectory.id in stored])

    def _join_and_write(self, given: Results | None, unread: list[Path], updates_nearby: bool) -> None:
        stored_rows, ledger = self._stored_rows, self._ledger

        def asked_for(attempts: list[Attempt]) -> list[Attempt]:
            """Without the nearby attempts that were read only to tell which attempt a verdict or a patch is for."""
            return [a for a in attempts if not a.nearby or (updates_nearby and a.row.id in stored_rows.rows)]

        attempts = [attempt for attempt in self._read.attempts if attempt.row.id not in stored_rows.retired]
        finder = SuccessorFinder(asked_for(attempts), self._read.rejected, stored_rows, self._store_names)
        passed_over, broken_off = self._pair_call_logs(attempts, finder)
        successors = finder.find()
        passed_over.update(successors)
        standing = [attempt for attempt in attempts if attempt.row.id not in passed_over]

        joined = join_verdicts(standing, self._read.results, given, unread, ledger)
        for row_id in broken_off:
            joined.withdraw_failure(row_id)
        doubtful_patches = with_doubtful_prediction(standing, ledger)

        to_write = asked_for(standing)
        rows, verdicts = update_store(
            to_write, joined, doubtful_patches, successors, stored_rows, self._options, ledger
        )
        for attempt in asked_for(self._read.attempts):
            self._summary.met_any = True
            if attempt.row.id in rows:
                ledger.note_imported(attempt.file)
            else:
                ledger.note_used(attempt.file)
        self._summary.count_read(to_write, rows, verdicts, successors, stored_rows)

    def _pair_call_logs(self, attempts: list[Attempt], finder: SuccessorFinder) -> tuple[set[str], list[str]]:
        """Lets each row of OpenHands' `output.jsonl` replace the log of its model calls.

        Returns the ids of the rows to pass over, since the user asked for their logs alone, and those of the logs
        that have no row, whose attempts were broken off.
        """
        passed_over, broken_off = set(), []
        for log, with_row in call_logs_with_rows(attempts):
            if not with_row:
                broken_off.append(log.row.id)
            elif with_row.nearby and with_row.row.id not in self._stored_rows.rows:
                passed_over.add(with_row.row.id)
            else:
                finder.replace(log.row.id, with_row.row.id)
        return passed_over, broken_off


def import_into(store: Store, paths: Sequence[str], options: Import, workers: int) -> Imported:
    with tempfile.TemporaryDirectory(prefix="swerm-") as scratch:
        return _Import(store, options, Path(scratch)).run(paths, workers)
