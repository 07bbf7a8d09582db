"""One attempt is one row: finds the rows that a later state or a better reading of the same attempt replaces.

An id hashes the task's id, the actions and the patch, so it changes when a log grows, when a trial's result names
its task, and when a reader is mended.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise

from swerm.collectors.imports import formats, layout, trials
from swerm.collectors.imports.checking import flaw, has_request, has_step, plain_policy, with_request
from swerm.collectors.imports.findings import Found, Outline, Rejected
from swerm.collectors.imports.formats.endings import NO_END, why_cut_short
from swerm.collectors.imports.holdings import Holdings
from swerm.collectors.imports.reading import MADE_UP
from swerm.collectors.sealing import actions_of, id_of
from swerm.records import Trajectory
from swerm.support.masking import MASK, mask

_RECORD_THEIR_END = ("swe-agent", "mini-swe-agent", "codex")


@dataclass(frozen=True, slots=True)
class _Work:
    """What an agent did, in a form that does not depend on the rules that masked it."""

    lines: tuple[int, ...]
    turns: int
    patch: str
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


def _is_outdated(row: Outline) -> bool:
    return row.reader < formats.VERSION


def _cut_short(row: Outline) -> str:
    """The first readers did not record it, but the status tells."""
    if row.reader:
        return row.cut_short
    has_no_end = row.finished is False and not row.exit_status and row.scaffold in _RECORD_THEIR_END
    return NO_END if has_no_end else why_cut_short(row.exit_status)


def _place(row: Outline) -> tuple[str, ...]:
    return row.run, row.instance_id, row.scaffold, plain_policy(row.policy)


def calls_beside_rows(found: list[Found]) -> Iterator[tuple[Found, Found | None]]:
    """OpenHands logs each call of the model beside `output.jsonl`. Yields each such log, with a row of its task.

    A log has no row if its attempt was broken off, since the row is written at the end.
    """
    logs = [attempt for attempt in found if layout.MODEL_CALLS in attempt.path.parts[-3:-2]]
    if not logs:
        return
    rows: dict[tuple[str, ...], dict[str, Found]] = defaultdict(dict)
    for attempt in sorted(found, key=lambda attempt: attempt.row.id):
        rows[attempt.path.parts[:-1]][attempt.row.instance_id] = attempt
    for log in logs:
        beside = rows.get(log.path.parts[:-3])
        if beside:
            yield log, beside.get(log.row.instance_id)


class Superseding:
    def __init__(self, found: list[Found], rejected: list[Rejected], holdings: Holdings, stores: set[str]) -> None:
        """`stores` are the names of the stores' folders that the import came upon."""
        self.successors: dict[str, str | None] = {}
        """For each row that is to be retired: the row that replaces it, or None if it was never a trajectory."""
        self._holdings = holdings
        self._met = {attempt.row.id: attempt for attempt in found}
        self._others: dict[str, list[Outline]] = defaultdict(list)
        """The stored rows that this import did not meet, by task."""
        self._rejected, self._stores = rejected, stores
        self._runs = {attempt.run.name for attempt in found} | stores
        tasks = {name for attempt in found for name in (attempt.row.instance_id, *attempt.other_names)}
        tasks |= {name for piece in rejected for name in piece.names}
        for row in holdings.related(tasks, self._runs):
            if row.id not in self._met:
                self._others[row.instance_id].append(row)

    def find(self) -> dict[str, str | None]:
        self._same_trial()
        self._same_origin()
        self._same_beginning()
        self._same_file()
        self._never_trajectories()
        return {identity: self._last(identity) for identity in self.successors}

    def _last(self, identity: str | None) -> str | None:
        while identity in self.successors:
            identity = self.successors[identity]
        return identity

    def replace(self, old: str, new: str | None) -> None:
        if old not in self.successors and self._last(new) != old:
            self.successors[old] = new

    def _works(self, rows: Iterable[Outline]) -> dict[str, _Work]:
        return {found.id: _work(found) for found in self._holdings.load({row.digest for row in rows})}

    def _others_named(self, names: Iterable[str]) -> list[Outline]:
        return [row for name in names for row in self._others.get(name, ())]

    def _unnamed_and_outdated(self) -> list[Outline]:
        """A task's made-up id follows from its text, which an earlier reader may have read otherwise."""
        names = [name for name in self._others if name.startswith(MADE_UP)]
        return list(filter(_is_outdated, self._others_named(names)))

    def _same_trial(self) -> None:
        """Of a trial's logs, the converted one stands, or else the longest."""
        by_trial = defaultdict(list)
        for attempt in self._met.values():
            if attempt.trial:
                by_trial[attempt.trial].append(attempt)
        best = {}
        for trial, logs in by_trial.items():
            best[trial] = max(logs, key=lambda log: (log.path.name == trials.CONVERTED, log.steps, log.row.id)).row.id
            for log in logs:
                self.replace(log.row.id, best[trial])
        unnamed = self._unnamed_and_outdated()
        for piece in self._rejected:
            rows = self._others_named(piece.names) + (unnamed if piece.session else [])
            for row in rows:
                if row.id in piece.ids or (piece.session and id_of(piece.session, row.content) == row.id):
                    self.replace(row.id, best.get(piece.trial) if piece.trial else None)

    def _pairs_of_one_origin(self) -> Iterator[tuple[Found, Outline]]:
        """A stored id is a hash of what the file said of its run and of `content`, so the former can be tested."""
        unnamed = self._unnamed_and_outdated()
        sessions = defaultdict(list)
        for attempt in self._met.values():
            rows = self._others_named(attempt.other_names)
            same_name = self._others_named([attempt.row.instance_id])
            if attempt.session:
                rows += same_name + (unnamed if attempt.row.id not in self._holdings.rows else [])
                sessions[attempt.attempt, attempt.row.instance_id].append(attempt)
            else:
                rows += filter(_is_outdated, same_name)
            yield from ((attempt, row) for row in rows if id_of(attempt.attempt, row.content) == row.id)
        for logs in sessions.values():
            *shorter, longest = sorted(logs, key=lambda log: (log.steps, log.row.id))
            yield from ((longest, log.row) for log in shorter)

    def _same_origin(self) -> None:
        """Two states of one session, or two readings of one file."""
        pairs = list(self._pairs_of_one_origin())
        works = self._works(row for attempt, other in pairs for row in (attempt.row, other))
        for attempt, other in pairs:
            new, old = works[attempt.row.id], works[other.id]
            if not attempt.session:
                # Other attempts may say the same of their run, so the work must be the same too.
                renamed = other.instance_id != attempt.row.instance_id
                same_work = old.within(new) and old.turns == new.turns and (not old.patch or old.patch == new.patch)
                if same_work or (renamed and old.begins(new)):
                    self.replace(other.id, attempt.row.id)
            elif old.within(new) and (not new.within(old) or old.patch in ("", new.patch)):
                self.replace(other.id, attempt.row.id)
            elif new.within(old) and (not old.within(new) or not new.patch):
                self.replace(attempt.row.id, other.id)
            elif new.has_request != old.has_request:
                # A stream words the steps in its own way, and the session that printed it is the fuller log.
                stream, session = (other, attempt.row) if new.has_request else (attempt.row, other)
                self.replace(stream.id, session.id)

    def _may_go_on(self, row: Outline) -> bool:
        """Where a format records no end, only a verdict shows that there was one."""
        if _cut_short(row) == NO_END:
            return True
        met = self._met.get(row.id)
        judged = (met and met.resolved is not None) or self._holdings.verdict(row.id) is not None
        return not row.finished and not row.exit_status and not judged

    def _same_beginning(self) -> None:
        """An attempt with no end, and one in the same run that begins with all its steps."""
        places = defaultdict(list)
        for attempt in self._met.values():
            places[_place(attempt.row)].append(attempt.row)
        for row in self._others_named({attempt.row.instance_id for attempt in self._met.values()}):
            if _place(row) in places:
                places[_place(row)].append(row)
        groups = [rows for rows in places.values() if len(rows) > 1 and any(map(self._may_go_on, rows))]
        works = self._works(row for rows in groups for row in rows)
        for rows in groups:
            # In this order, a row comes just before one that continues it.
            rows.sort(key=lambda row: (works[row.id].lines, not self._may_go_on(row), row.id in self._met, row.id))
            for row, following in pairwise(rows):
                work, later = works[row.id], works[following.id]
                is_earlier = work.lines != later.lines or _cut_short(row) == NO_END
                if self._may_go_on(row) and is_earlier and work.begins(later):
                    self.replace(row.id, following.id)

    def _same_file(self) -> None:
        """Scaffolds with one file a task start a broken-off attempt afresh in the same file."""
        for attempt in self._met.values():
            name = attempt.row.instance_id
            if attempt.path.name in (f"{name}.traj", f"{name}.traj.json") and attempt.row.id not in self.successors:
                for row in self._others_named([name]):
                    if _place(row) == _place(attempt.row) and _cut_short(row) and not self._solved(row):
                        self.replace(row.id, attempt.row.id)

    def _solved(self, row: Outline) -> bool:
        return bool(self._holdings.verdict(row.id))

    def _never_trajectories(self) -> None:
        """Rows that were stored before readers' results were checked, and stores that were read as plain chat."""
        names = {name for piece in self._rejected for name in piece.names}
        suspects = {
            row.digest
            for row in self._others_named(self._others)
            if _is_outdated(row) and (row.instance_id in names or (row.scaffold == "chat" and row.run in self._runs))
        }
        for found in self._holdings.load(suspects):
            from_store = found.run in self._stores and found.scaffold == "chat" and not found.task
            is_rejected = found.instance_id in names and flaw(with_request(found))
            if from_store or is_rejected or not has_step(found):
                self.replace(found.id, None)
