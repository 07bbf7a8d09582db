"""Works out which attempt each line of a results file is about.

A results file speaks for its *scope*: the nearest folder above it that holds trajectories. So one run never borrows
another's verdicts. What it says of one attempt is a *claim*, and `verdicts` chooses among an attempt's claims.
"""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from swerm.collectors.imports.files import layout
from swerm.collectors.imports.files.results import NO_TASK_NAMED, Results
from swerm.collectors.imports.ledger import Ledger
from swerm.collectors.imports.read.attempts import Attempt
from swerm.support.task_ids import canonical_id

_AMBIGUOUS = "it does not say which run it judges; import that run alone, with --results"
VerdictsByTask = dict[str, bool | None]


class Strength(NamedTuple):
    """Claims are compared by the first field, then by the second, then by the third."""

    given_by_user: bool
    depth_of_scope: int
    names_task: bool


class Claim(NamedTuple):
    strength: Strength
    verdict: bool | None


@dataclass(frozen=True)
class Scope:
    folder: Path
    attempts: dict[str, list[Attempt]]
    """Those below the folder, by canonical task id."""

    @classmethod
    def of(cls, folder: Path, attempts: Iterable[Attempt]) -> "Scope":
        by_task = defaultdict(list)
        for attempt in attempts:
            by_task[canonical_id(attempt.row.instance_id)].append(attempt)
        return cls(folder, dict(by_task))


class Scopes:
    """Finds the scope of each results file. It keeps a folder as its parts, which are far quicker than a path."""

    def __init__(self, attempts: list[Attempt], unread: list[Path]) -> None:
        """`unread` are the files of other trajectories in the same runs. Their folders are scopes too."""
        self._attempts_below: dict[tuple[str, ...], list[Attempt]] = {}
        self._scopes: dict[tuple[str, ...], Scope] = {}
        for path in unread:
            for folder in _folders_above(path):
                self._attempts_below[folder] = []
        for attempt in attempts:
            for folder in _folders_above(attempt.path):
                self._attempts_below.setdefault(folder, []).append(attempt)

    def of(self, results: Results) -> Scope:
        folder = next(folder for folder in _folders_above(results.path) if folder in self._attempts_below)
        if folder not in self._scopes:
            self._scopes[folder] = Scope.of(Path(*folder), self._attempts_below[folder])
        return self._scopes[folder]


class Claims:
    """What the results files say of each attempt."""

    def __init__(self, ledger: Ledger) -> None:
        self._by_id: dict[str, list[Claim]] = defaultdict(list)
        self.ambiguous: set[str] = set()
        """The ids of the attempts that a verdict may be for, but just as well may not."""
        self._ledger = ledger

    def strongest(self, row_id: str) -> list[Claim]:
        """Several claims can be equally strong."""
        claims = self._by_id.get(row_id, [])
        greatest = max((claim.strength for claim in claims), default=None)
        return [claim for claim in claims if claim.strength == greatest]

    def add(self, results: Results, scope: Scope, *, given_by_user: bool) -> None:
        listed = _listed_verdicts(results, scope, given_by_user)
        for task, verdict in (_implied_verdicts(results, scope) | listed).items():
            candidates = scope.attempts.get(task, [])
            if results.nearby:  # Nobody asked for this file, so it speaks for its own run only.
                candidates = [attempt for attempt in candidates if results.path.is_relative_to(attempt.run)]
            if task in results.judged_patches and not given_by_user:
                candidates = self._with_judged_patch(results, task, candidates)
            if not candidates:
                continue
            judged = _judged_attempts(results, scope.folder, candidates, given_by_user)
            if not _are_one_row(judged):
                self._note_ambiguous(results, verdict, candidates, given_by_user)
                continue
            is_stale = verdict is False and _judged_an_earlier_attempt(results, task, judged)
            strength = Strength(given_by_user, len(scope.folder.parts), names_task=task in listed)
            self._by_id[judged[0].row.id].append(Claim(strength, None if is_stale else verdict))
            self._ledger.note_used(results.file)

    def _with_judged_patch(self, results: Results, task: str, candidates: list[Attempt]) -> list[Attempt]:
        """A verdict that comes with its patch is about that patch, wherever its file lies."""
        matching = [attempt for attempt in candidates if attempt.patch_key == results.judged_patches[task]]
        if candidates and not matching:
            self._ledger.note_unused(results.file, "it judges other patches than those of the trajectories")
        return matching

    def _note_ambiguous(
        self, results: Results, verdict: bool | None, candidates: list[Attempt], given_by_user: bool
    ) -> None:
        """It does no harm where every attempt has a verdict of its own, which would outrank the file's."""
        affected = {attempt.row.id for attempt in candidates if attempt.resolved is None or given_by_user}
        if not affected:
            self._ledger.note_used(results.file)
        elif verdict is not None:
            self.ambiguous |= affected
            self._ledger.warn(f"{results.file}: {_AMBIGUOUS}", fault=not results.nearby)
            self._ledger.note_unused(results.file, _AMBIGUOUS)


def _folders_above(path: Path) -> list[tuple[str, ...]]:
    """The nearest comes first."""
    parts = path.parts
    return [parts[:depth] for depth in range(len(parts) - 1, 0, -1)]


def _are_one_row(attempts: list[Attempt]) -> bool:
    """One attempt can be met in several files."""
    return len({attempt.row.id for attempt in attempts}) == 1


def _listed_verdicts(results: Results, scope: Scope, given_by_user: bool) -> VerdictsByTask:
    verdicts = dict(results.verdicts)
    if NO_TASK_NAMED in verdicts:
        verdict = verdicts.pop(NO_TASK_NAMED)
        task = _task_of_nameless_report(results.path, scope, given_by_user)
        if task is not None:
            verdicts[task] = verdict
    return verdicts


def _task_of_nameless_report(path: Path, scope: Scope, given_by_user: bool) -> str | None:
    """The task in the report's path, or else the only task beside the report."""
    names = [path.parent.name, path.name.lower().rpartition(".report")[0]]
    id_in_path = layout.task_id(path)
    is_beside_attempts = given_by_user or scope.folder == path.parent
    if id_in_path:
        names.append(id_in_path)
    elif is_beside_attempts and len(scope.attempts) == 1:
        names += scope.attempts
    return next((task for task in map(canonical_id, names) if task in scope.attempts), None)


def _implied_verdicts(results: Results, scope: Scope) -> VerdictsByTask:
    """A file that lists successes only also speaks of the other tasks, if their ids are of a kind that it lists."""
    if not results.successes_only:
        return {}
    listed_kinds = {_is_swe_bench_id(task) for task in results.verdicts}
    verdicts = {}
    for task in scope.attempts.keys() - results.verdicts.keys():
        could_be_listed = _is_swe_bench_id(task) in listed_kinds and not task.startswith(layout.UNNAMED_TASK)
        verdicts[task] = results.verdict_of_unlisted if could_be_listed else None
    return verdicts


def _is_swe_bench_id(task: str) -> bool:
    return bool(layout.TASK_ID.fullmatch(task))


def _judged_attempts(results: Results, folder: Path, candidates: list[Attempt], given_by_user: bool) -> list[Attempt]:
    """Of the attempts at one task: the only one, or else those whose file or run the results file is named after."""
    inside = results.path.parts[len(folder.parts) :]
    if _are_one_row(candidates):
        # In a folder with a name of its own, the file may be of another run, whose trajectories were not fetched.
        is_in_results_folder = len(inside) == 1 or layout.RESULTS_FOLDER.fullmatch(inside[0])
        is_inside_run = folder.is_relative_to(candidates[0].run)
        if given_by_user or is_in_results_folder or is_inside_run:
            return candidates
    named_by_file = [attempt for attempt in candidates if results.path.name.startswith(f"{attempt.path.stem}.")]
    if named_by_file:
        return named_by_file
    return [attempt for attempt in candidates if attempt.run != folder and _names_run("/".join(inside), attempt.run)]


def _names_run(path: str, run: Path) -> bool:
    return bool(re.search(rf"\b{re.escape(run.name)}(?![\w-])", path))


def _judged_an_earlier_attempt(results: Results, task: str, attempts: list[Attempt]) -> bool:
    """People run the tasks with no patch again, and leave the earlier report in the folder."""
    saw_no_patch = task in results.saw_no_patch or NO_TASK_NAMED in results.saw_no_patch
    return saw_no_patch and any(attempt.has_patch for attempt in attempts)
