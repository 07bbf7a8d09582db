"""Reads the files in which a harness or a leaderboard publishes its verdicts."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from swerm.collectors.imports.formats.endings import why_cut_short
from swerm.collectors.imports.formats.openhands import harness_verdict
from swerm.collectors.imports.trials import trial_from
from swerm.messages import label

_RESOLVED = ("resolved", "resolved_ids", "ids_resolved")
_UNRESOLVED = ("unresolved_ids", "unresolved", "ids_unresolved")
_NOT_JUDGED = (
    *("error_ids", "empty_error_patch_ids", "failed_ids", "incomplete_ids", "infra_failure_ids", "pending_ids"),
    *("no_logs", "install_fail", "reset_failed"),
)
_BROKE = ("infra_failure_ids", "no_logs")


@dataclass(frozen=True)
class Results:
    file: str
    path: Path
    verdicts: dict[str, bool | None]
    """By lower-case task id. None means not judged, and the id "" the trajectory beside the file."""
    successes_only: bool = False
    """Whether the file lists no failures, and so speaks of the tasks that it does not name as well."""
    others: bool | None = False
    """Their verdict: failure, unless the file lists the submitted tasks."""
    nearby: bool = False
    """Whether it was found outside the given paths."""
    saw_no_patch: frozenset[str] = frozenset()
    """The tasks that failed for want of a patch."""


def _ids(document: Mapping[str, Any], *keys: str) -> list[str]:
    return [str(name).strip().lower() for key in keys if isinstance(document.get(key), list) for name in document[key]]


def _task_verdict(report: Mapping[str, Any]) -> bool | None:
    return None if report.get("infra_failure") else harness_verdict(report)


def _has_list(document: Mapping[str, Any], *keys: str) -> bool:
    return any(isinstance(document.get(key), list) for key in keys)


def _run_report(document: Mapping[str, Any], file: str, path: Path) -> Results:
    resolved, unresolved = _ids(document, *_RESOLVED), _ids(document, *_UNRESOLVED)
    not_judged = _ids(document, *_NOT_JUDGED)
    if not resolved and not unresolved:  # No patch was judged. Its empty patches alone would make a run of negatives.
        return Results(file, path, dict.fromkeys(not_judged))
    successes_only = not _has_list(document, *_UNRESOLVED)
    submitted = _ids(document, "submitted_ids", "generated") if successes_only else []
    # Where a task is in several lists, the later line here wins.
    verdicts: dict[str, bool | None] = dict.fromkeys(submitted + _ids(document, "no_generation"), False)
    verdicts |= dict.fromkeys(not_judged)
    verdicts |= dict.fromkeys(unresolved + _ids(document, "empty_patch_ids"), False)
    verdicts |= dict.fromkeys(_ids(document, *_BROKE))
    verdicts |= dict.fromkeys(resolved, True)
    saw_no_patch = frozenset(_ids(document, "empty_patch_ids", "no_generation"))
    return Results(file, path, verdicts, successes_only, None if submitted else False, saw_no_patch=saw_no_patch)


def _task_reports(reports: Mapping[str, Mapping[str, Any]], file: str, path: Path) -> Results:
    verdicts = {name.lower(): _task_verdict(report) for name, report in reports.items()}
    saw_no_patch = frozenset(name.lower() for name, report in reports.items() if report.get("patch_exists") is False)
    return Results(file, path, verdicts, saw_no_patch=saw_no_patch)


def _trial_verdicts(rows: list[Any], path: Path) -> dict[str, bool | None]:
    """Terminal-Bench's list of a run's trials. A task whose trials differ gets no verdict from it."""
    verdicts: dict[str, bool | None] = {}
    for trial in filter(None, (trial_from(path, row) for row in rows if isinstance(row, Mapping))):
        verdict = trial.resolved if trial.resolved or not why_cut_short(trial.failure) else None
        name = trial.task.lower()
        verdicts[name] = verdict if verdicts.get(name, verdict) == verdict else None
    return verdicts


def read_results(document: Any, file: str, path: Path) -> Results | None:
    if not isinstance(document, Mapping) or not document:
        return None
    if _has_list(document, *_RESOLVED):
        return _run_report(document, file, path)
    if _has_list(document, "results"):
        verdicts = _trial_verdicts(document["results"], path)
        return Results(file, path, verdicts) if verdicts else None
    is_task_report = document.keys() & {"tests_status", "patch_exists", "instance_id"}
    if is_task_report and label(document.get("resolved")) is not None:
        return _task_reports({str(document.get("instance_id") or ""): document}, file, path)
    if all(isinstance(report, Mapping) and "resolved" in report for report in document.values()):
        return _task_reports(document, file, path)
    return None


def markdown_report(content: Path) -> dict[str, list[str]]:
    """OpenHands' `output.swebench_eval.md`, which lists tasks under a heading for each outcome, as a run's report."""
    sections = {}
    for section in re.split(r"^#+ ", content.read_text("utf-8-sig", errors="replace"), flags=re.M):
        sections[section.split("\n")[0].strip().lower()] = re.findall(r"^- \[?([\w.-]+__[\w.-]+)", section, re.M)
    titles = ("resolved", "unresolved", "error", "empty patch", "incomplete")
    return {
        f"{title.replace(' ', '_')}_ids": sections[f"{title} instances"]
        for title in titles
        if f"{title} instances" in sections
    }
