"""One attempt is one row: finds the rows that a later state or a better reading of the same attempt replaces.

An id hashes the task's id, the actions and the patch, so it changes when a log grows, when a trial's result names
its task, and when a reader is mended.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise

from swerm.collectors.imports import formats
from swerm.collectors.imports.files import layout, trials
from swerm.collectors.imports.files.layout import UNNAMED_TASK
from swerm.collectors.imports.formats.endings import NO_END, why_cut_short
from swerm.collectors.imports.read.attempts import Attempt, Outline, Rejected
from swerm.collectors.imports.read.checks import flaw, has_request, has_step, plain_policy, with_request
from swerm.collectors.imports.stored_rows import StoredRows
from swerm.collectors.sealing import actions_of, id_of
from swerm.records import Trajectory
from swerm.support.masking import MASK, mask

_SCAFFOLDS_THAT_RECORD_AN_END = ("swe-agent", "mini-swe-agent", "codex")


@dataclass(frozen=True, slots=True)
class _Work:
    """What an agent did, in a form that does not depend on the rules that masked it."""

    lines: tuple[int, ...]
    """A hash of each line of its actions."""
    turns: int
    patch: str
    """A hash of its patch, or "" if it has none."""
    has_request: bool

    def within(self, other: "_Work") -> bool:
        return Counter(self.lines) <= Counter(other.lines)

    def begins(self, other: "_Work") -> bool:
        return other.lines[: len(self.lines)] == self.lines


def _work(trajectory: Trajectory) -> _Work:
    lines = [line for line in mask(actions_of(trajectory)).split("\n") if line and MASK not in line]
    turns = sum(message.role == "assistant" for message in trajectory.messages)
    patch = mask(trajectory.patch or "").strip()
    return _Work(tuple(map(hash, lines)), turns, patch and str(hash(patch)), has_request(trajectory))


def _patch_allows(earlier: _Work, later: _Work) -> bool:
    return earlier.patch in ("", later.patch)


def _is_same_work(earlier: _Work, later: _Work) -> bool:
    """A mended reader may find more lines in the same turns, and a patch where there was none."""
    return earlier.within(later) and earlier.turns == later.turns and _patch_allows(earlier, later)


def _is_earlier_state(earlier: _Work, later: _Work) -> bool:
    """Whether a session has gone on since, or has the same steps and no other patch."""
    has_grown = not later.within(earlier)
    return earlier.within(later) and (has_grown or _patch_allows(earlier, later))


def _is_outdated(row: Outline) -> bool:
    return row.reader < formats.VERSION


def _cut_short(row: Outline) -> str:
    """Why the attempt was cut short. The first readers did not record that, so for their rows the status tells."""
    if row.reader:
        return row.cut_short
    has_no_end = row.finished is False and not row.exit_status and row.scaffold in _SCAFFOLDS_THAT_RECORD_AN_END
    return NO_END if has_no_end else why_cut_short(row.exit_status)


def _run_and_task(row: Outline) -> tuple[str, ...]:
    return row.run, row.instance_id, row.scaffold, plain_policy(row.policy)


def call_logs_with_rows(attempts: list[Attempt]) -> Iterator[tuple[Attempt, Attempt | None]]:
    """OpenHands logs each call of the model beside `output.jsonl`. Yields each such log, with a row of its task.

    A log has no row if its attempt was broken off, since the row is written at the end.
    """
    logs = [attempt for attempt in attempts if layout.MODEL_CALLS in attempt.path.parts[-3:-2]]
    if not logs:
        return
    rows: dict[tuple[str, ...], dict[str, Attempt]] = defaultdict(dict)
    for attempt in sorted(attempts, key=lambda attempt: attempt.row.id):
        rows[attempt.path.parts[:-1]][attempt.row.instance_id] = attempt
    for log in logs:
        beside = rows.get(log.path.parts[:-3])
        if beside:
            yield log, beside.get(log.row.instance_id)


class SuccessorFinder:
    def __init__(
        self, attempts: list[Attempt], rejected: list[Rejected], stored_rows: StoredRows, stores: set[str]
    ) -> None:
        """`stores` are the names of the stores' folders that the import came upon."""
        self.successors: dict[str, str | None] = {}
        """For each row that is to be retired: the row that replaces it, or None if it was never a trajectory."""
        self._stored_rows = stored_rows
        self._attempts = {attempt.row.id: attempt for attempt in attempts}
        self._unmet_rows: dict[str, list[Outline]] = defaultdict(list)
        """The stored rows that this import did not meet, by task."""
        self._rejected, self._stores = rejected, stores
        self._runs = {attempt.run.name for attempt in attempts} | stores
        tasks = {name for attempt in attempts for name in (attempt.row.instance_id, *attempt.other_names)}
        tasks |= {name for piece in rejected for name in piece.names}
        for row in stored_rows.related(tasks, self._runs):
            if row.id not in self._attempts:
                self._unmet_rows[row.instance_id].append(row)

    def find(self) -> dict[str, str | None]:
        self._replace_other_logs_of_trials()
        self._replace_earlier_states()
        self._replace_beginnings()
        self._replace_restarted()
        self._retire_non_trajectories()
        return {identity: self._last_successor(identity) for identity in self.successors}

    def _last_successor(self, identity: str | None) -> str | None:
        while identity in self.successors:
            identity = self.successors[identity]
        return identity

    def replace(self, old: str, new: str | None) -> None:
        if old not in self.successors and self._last_successor(new) != old:
            self.successors[old] = new

    def _works(self, rows: Iterable[Outline]) -> dict[str, _Work]:
        return {found.id: _work(found) for found in self._stored_rows.load({row.digest for row in rows})}

    def _unmet_rows_of(self, names: Iterable[str]) -> list[Outline]:
        return [row for name in names for row in self._unmet_rows.get(name, ())]

    def _unnamed_and_outdated(self) -> list[Outline]:
        """A task's made-up id follows from its text, which an earlier reader may have read otherwise."""
        names = [name for name in self._unmet_rows if name.startswith(UNNAMED_TASK)]
        return list(filter(_is_outdated, self._unmet_rows_of(names)))

    def _replace_other_logs_of_trials(self) -> None:
        """Of a trial's logs, the converted one stands, or else the longest."""
        by_trial = defaultdict(list)
        for attempt in self._attempts.values():
            if attempt.trial:
                by_trial[attempt.trial].append(attempt)
        best = {}
        for trial, logs in by_trial.items():
            fullest = max(logs, key=lambda log: (log.path.name == trials.CONVERTED, log.steps, log.row.id))
            best[trial] = fullest.row.id
            for log in logs:
                self.replace(log.row.id, best[trial])
        unnamed = self._unnamed_and_outdated()
        for piece in self._rejected:
            rows = self._unmet_rows_of(piece.names) + (unnamed if piece.session else [])
            for row in rows:
                is_of_its_session = piece.session and id_of(piece.session, row.content) == row.id
                if row.id in piece.ids or is_of_its_session:
                    self.replace(row.id, best.get(piece.trial) if piece.trial else None)

    def _pairs_of_one_origin(self) -> Iterator[tuple[Attempt, Outline]]:
        """Each attempt with the other rows that have its `origin`.

        The store does not keep a row's origin. But an id is the hash of the origin and of `content`, which it does
        keep, so hashing an attempt's origin with a row's content shows whether they share it.
        """
        unnamed = self._unnamed_and_outdated()
        sessions = defaultdict(list)
        for attempt in self._attempts.values():
            rows = self._unmet_rows_of(attempt.other_names)
            same_name = self._unmet_rows_of([attempt.row.instance_id])
            if attempt.is_session:
                rows += same_name + (unnamed if attempt.row.id not in self._stored_rows.rows else [])
                sessions[attempt.origin, attempt.row.instance_id].append(attempt)
            else:
                rows += filter(_is_outdated, same_name)
            yield from ((attempt, row) for row in rows if id_of(attempt.origin, row.content) == row.id)
        for logs in sessions.values():
            *shorter, longest = sorted(logs, key=lambda log: (log.steps, log.row.id))
            yield from ((longest, log.row) for log in shorter)

    def _replace_earlier_states(self) -> None:
        """Two states of one session, or two readings of one file."""
        pairs = list(self._pairs_of_one_origin())
        works = self._works(row for attempt, other in pairs for row in (attempt.row, other))
        for attempt, other in pairs:
            new, old = works[attempt.row.id], works[other.id]
            if not attempt.is_session:
                renamed = other.instance_id != attempt.row.instance_id
                # Other attempts may have the same origin, so the work must be the same too.
                if _is_same_work(old, new) or (renamed and old.begins(new)):
                    self.replace(other.id, attempt.row.id)
            elif _is_earlier_state(old, new):
                self.replace(other.id, attempt.row.id)
            elif _is_earlier_state(new, old):
                self.replace(attempt.row.id, other.id)
            elif new.has_request != old.has_request:
                # A stream words the steps in its own way, and the session that printed it is the fuller log.
                stream, session = (other, attempt.row) if new.has_request else (attempt.row, other)
                self.replace(stream.id, session.id)

    def _may_be_unfinished(self, row: Outline) -> bool:
        """Where a format records no end, only a verdict shows that there was one."""
        if _cut_short(row) == NO_END:
            return True
        met = self._attempts.get(row.id)
        judged = (met and met.resolved is not None) or self._stored_rows.verdict(row.id) is not None
        return not row.finished and not row.exit_status and not judged

    def _replace_beginnings(self) -> None:
        """An attempt with no end, and one in the same run that begins with all its steps."""
        alike = defaultdict(list)
        for attempt in self._attempts.values():
            alike[_run_and_task(attempt.row)].append(attempt.row)
        for row in self._unmet_rows_of({attempt.row.instance_id for attempt in self._attempts.values()}):
            if _run_and_task(row) in alike:
                alike[_run_and_task(row)].append(row)
        groups = [rows for rows in alike.values() if len(rows) > 1 and any(map(self._may_be_unfinished, rows))]
        works = self._works(row for rows in groups for row in rows)

        def order(row: Outline) -> tuple[object, ...]:
            """It puts a row just before one that continues it."""
            return works[row.id].lines, not self._may_be_unfinished(row), row.id in self._attempts, row.id

        for rows in groups:
            rows.sort(key=order)
            for row, following in pairwise(rows):
                work, later = works[row.id], works[following.id]
                is_earlier = work.lines != later.lines or _cut_short(row) == NO_END
                if self._may_be_unfinished(row) and is_earlier and work.begins(later):
                    self.replace(row.id, following.id)

    def _replace_restarted(self) -> None:
        """Scaffolds with one file a task start a broken-off attempt afresh in the same file."""
        for attempt in self._attempts.values():
            name = attempt.row.instance_id
            is_named_after_task = attempt.path.name in (f"{name}.traj", f"{name}.traj.json")
            if not is_named_after_task or attempt.row.id in self.successors:
                continue
            for row in self._unmet_rows_of([name]):
                was_broken_off = _cut_short(row) and not self._stored_rows.verdict(row.id)
                if was_broken_off and _run_and_task(row) == _run_and_task(attempt.row):
                    self.replace(row.id, attempt.row.id)

    def _retire_non_trajectories(self) -> None:
        """Rows that were stored before readers' results were checked, and stores that were read as plain chat."""
        names = {name for piece in self._rejected for name in piece.names}
        suspects = set()
        for row in filter(_is_outdated, self._unmet_rows_of(self._unmet_rows)):
            is_chat_of_these_runs = row.scaffold == "chat" and row.run in self._runs
            if row.instance_id in names or is_chat_of_these_runs:
                suspects.add(row.digest)
        for found in self._stored_rows.load(suspects):
            from_store = found.run in self._stores and found.scaffold == "chat" and not found.task
            is_rejected = found.instance_id in names and flaw(with_request(found))
            if from_store or is_rejected or not has_step(found):
                self.replace(found.id, None)
