"""Joins published verdicts to the trajectories that they judge."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from swerm.collectors.imports import layout
from swerm.collectors.imports.findings import Found
from swerm.collectors.imports.ledger import Ledger
from swerm.collectors.imports.reading import MADE_UP
from swerm.collectors.imports.results import Results

_AMBIGUOUS = "it does not say which run it judges; import that run alone, with --results"
_DISAGREE = "its results files disagree; name the right one with --results"
Parts = tuple[str, ...]
Attempts = dict[str, list[Found]]
"""By lower-case task id."""


@dataclass
class Joined:
    verdicts: dict[str, bool | None] = field(default_factory=dict)
    """By trajectory id. None where the results say that it was not judged. One that they pass over is absent."""
    in_doubt: set[str] = field(default_factory=set)
    """The trajectories whose results files are ambiguous or disagree."""
    given: set[str] = field(default_factory=set)
    """The trajectories whose verdict is from the file that the user gave."""


class _Claim(NamedTuple):
    """The highest claim wins: by the first field, then by the second, then by the third."""

    given: bool
    depth: int
    names_task: bool
    verdict: bool | None


def _verdicts(results: Results, tasks: Attempts, beside: bool) -> dict[str, bool | None]:
    """A report that names no task is for the task in its path, or else for the only one beside it."""
    verdicts = dict(results.verdicts)
    if "" in verdicts:
        verdict = verdicts.pop("")
        names = [results.path.parent.name.lower(), results.path.name.lower().rpartition(".report")[0]]
        in_path = layout.task_id(results.path).lower()
        if in_path:
            names.append(in_path)
        elif beside and len(tasks) == 1:
            names += tasks
        for name in [name for name in names if name in tasks][:1]:
            verdicts[name] = verdict
    return verdicts


def _judged_attempts(results: Results, scope: Path, attempts: list[Found], given: bool) -> list[Found]:
    """The only attempt at a task, or else those that the results file is named after.

    A folder with a name of its own beside the runs may be another run, whose trajectories were not fetched.
    """
    inside = results.path.parts[len(scope.parts) :]
    is_only_attempt = len({attempt.row.id for attempt in attempts}) == 1
    in_results_folder = len(inside) == 1 or layout.FOR_RESULTS.fullmatch(inside[0])
    if is_only_attempt and (given or in_results_folder or scope.is_relative_to(attempts[0].run)):
        return attempts
    by_file = [attempt for attempt in attempts if results.path.name.startswith(f"{attempt.path.stem}.")]
    return by_file or [
        attempt
        for attempt in attempts
        if attempt.run != scope and re.search(rf"\b{re.escape(attempt.run.name)}(?![\w-])", "/".join(inside))
    ]


def _passed_over(results: Results, tasks: Attempts) -> dict[str, bool | None]:
    """A list of successes fails the other tasks, but only those whose ids are of a kind that it lists."""
    if not results.successes_only:
        return {}
    kinds = {bool(layout.TASK_ID.fullmatch(name)) for name in results.verdicts}
    verdicts = {}
    for name in tasks.keys() - results.verdicts.keys():
        could_be_listed = bool(layout.TASK_ID.fullmatch(name)) in kinds and not name.startswith(MADE_UP)
        verdicts[name] = results.others if could_be_listed else None
    return verdicts


def _saw_another_attempt(results: Results, name: str, attempts: list[Found]) -> bool:
    """People run the tasks with no patch again, and leave the earlier report in the folder."""
    saw_no_patch = not results.saw_no_patch.isdisjoint((name, ""))
    return saw_no_patch and any(attempt.has_patch for attempt in attempts)


class _Claims:
    """What the results files say of each trajectory."""

    def __init__(self, ledger: Ledger) -> None:
        self.of: dict[str, list[_Claim]] = defaultdict(list)
        self.ambiguous: set[str] = set()
        self._ledger = ledger

    def add(self, results: Results, scope: Path, tasks: Attempts, given: bool) -> None:
        named = _verdicts(results, tasks, beside=given or scope == results.path.parent)
        for name, verdict in (_passed_over(results, tasks) | named).items():
            attempts = tasks.get(name, [])
            if results.nearby:  # Nobody asked for this file, so it speaks for its own run only.
                attempts = [attempt for attempt in attempts if results.path.is_relative_to(attempt.run)]
            if not attempts:
                continue
            judged = _judged_attempts(results, scope, attempts, given)
            needy = {attempt.row.id for attempt in attempts if attempt.resolved is None or given}
            if len({attempt.row.id for attempt in judged}) == 1:
                is_stale = verdict is False and _saw_another_attempt(results, name, judged)
                claim = _Claim(given, len(scope.parts), name in named, None if is_stale else verdict)
                self.of[judged[0].row.id].append(claim)
                self._ledger.note_used(results.file)
            elif not needy:
                self._ledger.note_used(results.file)
            elif verdict is not None:
                self.ambiguous |= needy
                self._ledger.warn(f"{results.file}: {_AMBIGUOUS}", fault=not results.nearby)
                self._ledger.note_unused(results.file, _AMBIGUOUS)


def _folders_above(path: Path) -> list[Parts]:
    """The nearest comes first."""
    parts = path.parts
    return [parts[:depth] for depth in range(len(parts) - 1, 0, -1)]


def _by_task(found: Iterable[Found]) -> Attempts:
    tasks = defaultdict(list)
    for attempt in found:
        tasks[attempt.row.instance_id.lower()].append(attempt)
    return tasks


def join(
    found: list[Found], results: list[Results], given: Results | None, unread: list[Path], ledger: Ledger
) -> Joined:
    """A results file speaks for the nearest folder above it that holds trajectories, so runs never borrow verdicts.

    `unread` are the files of other trajectories of the same runs.
    """
    joined, claims = Joined(), _Claims(ledger)
    if not found:
        return joined
    # Folders go by their parts here, which are far quicker to make and to hash than paths.
    below: dict[Parts, list[Found]] = {folder: [] for path in unread for folder in _folders_above(path)}
    for attempt in found:
        for folder in _folders_above(attempt.path):
            below.setdefault(folder, []).append(attempt)
    scopes: dict[Parts, tuple[Path, Attempts]] = {}
    judged_runs = set()
    for one in results:
        nearest = next(folder for folder in _folders_above(one.path) if folder in below)
        if nearest not in scopes:
            scopes[nearest] = Path(*nearest), _by_task(below[nearest])
        scope, tasks = scopes[nearest]
        claims.add(one, scope, tasks, given=False)
        if set(one.verdicts.values()) <= {None}:
            ledger.note_unused(one.file, "it judges no patch")
        if one.nearby and any(verdict is not None for verdict in one.verdicts.values()):
            judged_runs.add(scope)
    if given:
        claims.add(given, Path(given.path.anchor), _by_task(a for a in found if not a.nearby), given=True)
    for attempt in found:
        _decide(attempt, claims, joined, ledger)
    _doubt_contradictions(found, joined, ledger)
    # A harness does not test an empty patch, and some write no report for one.
    judged_runs |= {attempt.run for attempt in found if joined.verdicts.get(attempt.row.id) is not None}
    for attempt in found:
        if attempt.empty_patch and attempt.run in judged_runs and attempt.row.id not in joined.in_doubt:
            joined.verdicts.setdefault(attempt.row.id, False)
    return joined


def _doubt_contradictions(found: list[Found], joined: Joined, ledger: Ledger) -> None:
    """Records with the same steps and patch are one row, which cannot have both of their verdicts."""
    solved = {attempt.row.id for attempt in found if attempt.resolved}
    for attempt in found:
        if attempt.resolved is False and attempt.row.id in solved and attempt.row.id not in joined.given:
            joined.verdicts[attempt.row.id] = None
            ledger.warn(f"{attempt.file}: identical attempts at {attempt.row.instance_id} have opposite verdicts")


def _decide(attempt: Found, claims: _Claims, joined: Joined, ledger: Ledger) -> None:
    """The user's results file outranks a trajectory's own verdict, which outranks the files that were found."""
    identity = attempt.row.id
    best = max((claim[:3] for claim in claims.of[identity]), default=None)
    top = [claim for claim in claims.of[identity] if claim[:3] == best]
    said = {claim.verdict for claim in top if claim.verdict is not None}
    if top and top[0].given and (said or attempt.resolved is None):
        joined.verdicts[identity] = top[0].verdict
        joined.given.add(identity)
    elif attempt.resolved is not None:
        joined.verdicts[identity] = attempt.resolved
    elif len(said) > 1:
        joined.in_doubt.add(identity)
        ledger.warn(f"{attempt.file}: {_DISAGREE}", fault=not attempt.nearby)
    elif top:
        joined.verdicts.setdefault(identity, said.pop() if said else None)
    elif identity in claims.ambiguous:
        joined.in_doubt.add(identity)
