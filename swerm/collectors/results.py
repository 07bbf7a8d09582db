"""Published verdicts: reads results files, and joins them to the trajectories that they judge."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from swerm.collectors.formats.openhands import harness_verdict
from swerm.messages import label

_NOT_JUDGED = ("error_ids", "empty_error_patch_ids", "failed_ids", "incomplete_ids", "infra_failure_ids")
_FOR_RESULTS = re.compile(r"((results?|reports?|eval(uation)?s?|logs?|outputs?|run|swe-?bench|sb-cli)[-_.]?)+", re.I)


@dataclass(frozen=True)
class Results:
    path: Path
    verdicts: dict[str, bool | None]
    """By lower-case task id. None means not judged, and the id "" the trajectory beside the file."""
    others_failed: bool = False
    """True for a file that lists successes only."""


@dataclass(frozen=True, slots=True)
class Sighting:
    """Where a trajectory was found."""

    id: str
    instance_id: str
    path: Path
    run: Path
    resolved: bool | None
    empty_patch: bool


def _ids(document: Mapping[str, Any], *keys: str) -> list[str]:
    return [str(name).strip().lower() for key in keys if isinstance(document.get(key), list) for name in document[key]]


def _task_verdict(report: Mapping[str, Any]) -> bool | None:
    return None if report.get("infra_failure") else harness_verdict(report)


def read_results(document: Any, path: Path) -> Results | None:
    if not isinstance(document, Mapping) or not document:
        return None
    if any(isinstance(document.get(key), list) for key in ("resolved", "resolved_ids", "ids_resolved")):
        resolved = _ids(document, "resolved", "resolved_ids", "ids_resolved")
        negatives = ("unresolved_ids", "unresolved", "ids_unresolved")
        unresolved = _ids(document, *negatives)
        if (
            not resolved and not unresolved
        ):  # No patch was judged. Its empty patches alone would make a run of negatives.
            return Results(path, {})
        verdicts: dict[str, bool | None] = dict.fromkeys(_ids(document, *_NOT_JUDGED))
        verdicts |= dict.fromkeys(unresolved + _ids(document, "empty_patch_ids"), False) | dict.fromkeys(resolved, True)
        return Results(path, verdicts, not any(isinstance(document.get(key), list) for key in negatives))
    if label(document.get("resolved")) is not None and document.keys() & {
        "tests_status",
        "patch_exists",
        "instance_id",
    }:
        return Results(path, {str(document.get("instance_id") or "").lower(): _task_verdict(document)})
    if all(isinstance(report, Mapping) and "resolved" in report for report in document.values()):
        return Results(path, {name.lower(): _task_verdict(report) for name, report in document.items()})
    return None


def read_markdown_results(path: Path) -> Results:
    """OpenHands' `output.swebench_eval.md`, which lists tasks under a heading for each outcome."""
    sections = {}
    for section in re.split(r"^#+ ", path.read_text("utf-8-sig", errors="replace"), flags=re.M):
        sections[section.split("\n")[0].strip().lower()] = re.findall(r"^- \[?([\w.-]+__[\w.-]+)", section, re.M)
    keys = {
        "resolved": "resolved_ids",
        "unresolved": "unresolved_ids",
        "error": "error_ids",
        "empty patch": "empty_patch_ids",
    }
    report = {key: sections[f"{title} instances"] for title, key in keys.items() if f"{title} instances" in sections}
    return read_results(report, path) or Results(path, {})


def _meant(results: Results, scope: Path, attempts: list[Sighting], given: bool) -> list[Sighting]:
    """The only attempt at a task, or else those that the results file is named after.

    A folder with a name of its own beside the runs may be another run, whose trajectories were not fetched.
    """
    inside = results.path.relative_to(scope)
    if len({attempt.id for attempt in attempts}) == 1 and (
        given
        or scope.is_relative_to(attempts[0].run)
        or not inside.parent.name
        or _FOR_RESULTS.fullmatch(inside.parts[0])
    ):
        return attempts
    words = inside.as_posix()
    named = [attempt for attempt in attempts if results.path.name.startswith(f"{attempt.path.stem}.")]
    return named or [a for a in attempts if a.run != scope and re.search(rf"\b{re.escape(a.run.name)}(?![\w-])", words)]


def join(sightings: list[Sighting], found: list[Results], given: Results | None) -> tuple[dict[str, bool], list[str]]:
    """The verdict of each judged trajectory, and what was too ambiguous to use.

    A results file speaks for the nearest folder above it that holds trajectories, so runs never borrow verdicts.
    """
    below: dict[Path, dict[str, list[Sighting]]] = defaultdict(lambda: defaultdict(list))
    for sighting in sightings:
        for folder in sighting.path.parents:
            below[folder][sighting.instance_id.lower()].append(sighting)
    claims: dict[str, list[tuple[tuple[int, bool], bool | None]]] = defaultdict(list)
    problems = set()
    for results in found + ([given] if given else []) if sightings else []:
        scope = Path(results.path.anchor) if results is given else next(p for p in results.path.parents if p in below)
        tasks, verdicts = below[scope], dict(results.verdicts)
        if "" in verdicts:
            names = [results.path.parent.name.lower(), results.path.name.lower().rpartition(".report")[0]]
            beside = list(tasks) if len(tasks) == 1 and (results is given or scope == results.path.parent) else []
            verdicts[next((name for name in names + beside if name in tasks), "")] = verdicts.pop("")
        for name in tasks.keys() if results.others_failed else tasks.keys() & verdicts.keys():
            meant = _meant(results, scope, tasks[name], results is given)
            if len({attempt.id for attempt in meant}) != 1:
                problems.add(
                    f"{results.path}: it does not say which run it judges; import that run alone, with --results"
                )
                continue
            rank = (10_000 if results is given else len(scope.parts), name in verdicts)
            claims[meant[0].id].append((rank, verdicts.get(name, False)))
    verdict_of = {sighting.id: sighting.resolved for sighting in sightings if sighting.resolved is not None}
    for sighting in sightings:
        best = max((rank for rank, _ in claims[sighting.id]), default=None)
        said = {verdict for rank, verdict in claims[sighting.id] if rank == best and verdict is not None}
        if len(said) > 1:
            problems.add(f"{sighting.path}: its results files disagree; name the right one with --results")
        elif said and (given or sighting.id not in verdict_of):
            verdict_of[sighting.id] = said.pop()
    judged_runs = {sighting.run for sighting in sightings if sighting.id in verdict_of}
    verdict_of |= {s.id: False for s in sightings if s.empty_patch and s.run in judged_runs}
    return verdict_of, sorted(problems)
