"""Imports run folders, files, archives, Hub data sets and other stores into a store."""

import re
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path

from swerm.collectors.imports import layout
from swerm.collectors.imports.companions import Predictions, items_of
from swerm.collectors.imports.finding import File, Finder, Unit, units
from swerm.collectors.imports.findings import Findings, Found, outline
from swerm.collectors.imports.holdings import Holdings
from swerm.collectors.imports.joining import join
from swerm.collectors.imports.merging import merge
from swerm.collectors.imports.reading import Reading
from swerm.collectors.imports.results import Results
from swerm.collectors.imports.revising import Naming, is_stored_as
from swerm.collectors.imports.settling import settle, sharing_a_prediction
from swerm.collectors.imports.summary import Imported
from swerm.collectors.imports.superseding import Superseding, calls_beside_rows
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
"""Those that tell a pool and a data set of swerm's."""


def _is_remote(path: str) -> bool:
    return "://" in path or bool(hub_id(path))


def check_paths(paths: Iterable[str | None]) -> None:
    for path in filter(None, paths):
        if not _is_remote(path) and not Path(path).exists():
            raise UserError(f"{path} does not exist. Give a run folder, a file, an archive, a store or a Hub id.")


def _given_results(location: str) -> Results:
    path = Path(location).resolve()
    reading = Reading(Predictions(), {})
    list(reading.read(items_of(path), File(str(path), path, path)))
    found = reading.findings.results
    if not found:
        reasons = [f" ({omission.reason})" for omission in reading.findings.ledger.omissions]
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
        self._aside = Store(scratch / "aside", create=True)
        self._findings = Findings()
        self._ledger = self._findings.ledger
        self._summary = Imported(self._ledger)
        self._store_names: set[str] = set()

    def run(self, paths: Sequence[str], workers: int) -> Imported:
        given = _given_results(self._options.results) if self._options.results else None
        finder = Finder(self._scratch, self._ledger)
        finder.find([path for path in paths if not _is_remote(path)])
        for folder, names in finder.stores.items():
            self._merge(str(folder), names)
        streams = [self._open_remote(path) for path in paths if _is_remote(path)]

        self._holdings = Holdings(self._store, self._aside)
        files = list(finder.files.values())
        unread = set() if finder.updates_nearby else _of_other_tasks(files)
        self._read_files([file for file in files if file not in unread], workers)
        for file, rows in filter(None, streams):
            reading = Reading(Predictions(), {})
            self._save(reading.read(rows, file), reading.findings)
            self._findings.add(reading.findings)
        self._settle(given, [file.path for file in unread], finder.updates_nearby)
        return self._summary

    def _merge(self, location: str, files: list[str]) -> None:
        self._store_names.add(Path(location).name)
        own = Path(self._store.location).resolve() if "://" not in self._store.location else self._store.location
        if location.rstrip("/") == str(own).rstrip("/"):
            for file in files:
                self._ledger.omit(file, "it belongs to the store that is being imported into")
            return
        try:
            rows, masked = merge(Store(location), self._store, self._aside, self._options)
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
            with suppress(ValueError):  # It is reported when its turn comes.
                predictions.add(file.name, file.content, file.path)
        by_content = {file.content: file for file in files}

        def read_batch(batch: list[Unit]) -> tuple[Findings, int]:
            reading = Reading(predictions, by_content)
            self._save(chain.from_iterable(map(reading.read_unit, batch)), reading.findings)
            return reading.findings, len(batch)

        may_hold_secret(b"")  # Its scanner is compiled on first use, and the workers can share that work.
        work = units(files)
        progress = Progress("Importing", len(work))
        batches = by_size(work, lambda unit: unit.size, PART_BYTES // 2)
        for findings, count in ordered_map(read_batch, batches, workers, fork=True):
            self._findings.add(findings)
            progress.advance(count)

    def _save(self, read: Iterable[tuple[Trajectory, Found]], findings: Findings) -> None:
        """A new trajectory goes straight into the store, and another reading of a stored one is put aside."""
        holdings = self._holdings

        def unstored() -> Iterator[tuple[Trajectory, Found]]:
            for trajectory, found in read:
                stored = holdings.rows.get(trajectory.id)
                naming = Naming.of(trajectory).after(stored) if stored else Naming.of(trajectory)
                if not found.nearby:
                    naming = naming.under(self._options)
                if naming != Naming.of(trajectory):
                    trajectory = amended(trajectory, **vars(naming))
                    found = replace(found, row=outline(trajectory))
                unchanged = stored and is_stored_as(stored, found.row)
                findings.found.append(replace(found, row=stored) if stored and unchanged else found)
                is_wanted = (stored or not found.nearby) and trajectory.id not in holdings.retired
                if is_wanted and not unchanged:
                    yield trajectory, found

        for group in by_size(unstored(), lambda pair: pair[1].size, PART_BYTES):
            self._store.add([trajectory for trajectory, _ in group if trajectory.id not in holdings.rows])
            self._aside.add([trajectory for trajectory, _ in group if trajectory.id in holdings.rows])

    def _settle(self, given: Results | None, unread: list[Path], updates_nearby: bool) -> None:
        findings, holdings, ledger = self._findings, self._holdings, self._ledger

        def is_ours(attempt: Found) -> bool:
            return not attempt.nearby or (updates_nearby and attempt.row.id in holdings.rows)

        alive = [attempt for attempt in findings.found if attempt.row.id not in holdings.retired]
        superseding = Superseding(list(filter(is_ours, alive)), findings.rejected, holdings, self._store_names)
        set_aside, broken_off = set(), []
        for calls, row in calls_beside_rows(alive):
            if not row:
                broken_off.append(calls.row.id)
            elif row.nearby and row.row.id not in holdings.rows:
                set_aside.add(row.row.id)  # The user asked for the calls alone.
            else:
                superseding.replace(calls.row.id, row.row.id)
        successors = superseding.find()
        set_aside.update(successors)
        standing = [attempt for attempt in alive if attempt.row.id not in set_aside]
        joined = join(standing, findings.results, given, unread, ledger)
        joined.verdicts |= {identity: None for identity in broken_off if joined.verdicts.get(identity) is False}
        sharing = sharing_a_prediction(standing, ledger)
        standing = list(filter(is_ours, standing))
        rows, verdicts = settle(standing, joined, sharing, successors, holdings, self._options, ledger)
        for attempt in filter(is_ours, findings.found):
            (ledger.note_imported if attempt.row.id in rows else ledger.note_used)(attempt.file)
            self._summary.met_any = True
        self._summary.count_read(standing, rows, verdicts, successors, holdings)


def import_into(store: Store, paths: Sequence[str], options: Import, workers: int) -> Imported:
    with tempfile.TemporaryDirectory(prefix="swerm-") as scratch:
        return _Import(store, options, Path(scratch)).run(paths, workers)
