"""Reads the files in which a harness or a leaderboard publishes its verdicts."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from swerm.collectors.imports.files.trials import trial_from
from swerm.collectors.imports.formats.endings import why_cut_short
from swerm.collectors.imports.formats.openhands import harness_verdict
from swerm.records import fingerprint
from swerm.support.task_ids import canonical_id
from swerm.support.truth import parse_truth

NO_TASK_NAMED = ""
"""Stands for the task's id in a report that does not say which task it is for."""

_RESOLVED = ("resolved", "resolved_ids", "ids_resolved")
_UNRESOLVED = ("unresolved_ids", "unresolved", "ids_unresolved")
_NOT_JUDGED = (
    *("error_ids", "empty_error_patch_ids", "failed_ids", "incomplete_ids", "infra_failure_ids", "pending_ids"),
    *("no_logs", "install_fail", "reset_failed"),
)
_HARNESS_BROKE = ("infra_failure_ids", "no_logs")


@dataclass(frozen=True)
class Results:
    file: str
    path: Path
    verdicts: dict[str, bool | None]
    """By canonical task id, or by `NO_TASK_NAMED`. None means that the task was not judged."""
    successes_only: bool = False
    """Whether the file lists no failures, and so speaks of the tasks that it does not name as well."""
    verdict_of_unlisted: bool | None = False
    """For such a file: False, or None where it lists the submitted tasks, since the others were then never run."""
    nearby: bool = False
    """Whether it was found outside the given paths."""
    saw_no_patch: frozenset[str] = frozenset()
    """The tasks that failed for want of a patch."""
    judged_patches: dict[str, str] = field(default_factory=dict)
    """The `patch_key` of each task's patch, where the file holds the patch beside its verdict."""


def patch_key(patch: str | None) -> str:
    return "" if patch is None else fingerprint(patch.strip())


def _ids(document: Mapping[str, Any], *keys: str) -> list[str]:
    return [canonical_id(str(name)) for key in keys if isinstance(document.get(key), list) for name in document[key]]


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
    verdicts |= dict.fromkeys(_ids(document, *_HARNESS_BROKE))
    verdicts |= dict.fromkeys(resolved, True)
    saw_no_patch = frozenset(_ids(document, "empty_patch_ids", "no_generation"))
    verdict_of_unlisted = None if submitted else False
    return Results(file, path, verdicts, successes_only, verdict_of_unlisted, saw_no_patch=saw_no_patch)


def _task_reports(reports: Mapping[str, Mapping[str, Any]], file: str, path: Path) -> Results:
    verdicts = {canonical_id(name): _task_verdict(report) for name, report in reports.items()}
    saw_no_patch = frozenset(
        canonical_id(name) for name, report in reports.items() if report.get("patch_exists") is False
    )
    judged_patches = {
        canonical_id(name): patch_key(str(report["model_patch"] or ""))
        for name, report in reports.items()
        if "model_patch" in report
    }
    return Results(file, path, verdicts, saw_no_patch=saw_no_patch, judged_patches=judged_patches)


def _trial_verdicts(rows: list[Any], path: Path) -> dict[str, bool | None]:
    """Terminal-Bench's list of a run's trials. A task whose trials differ gets no verdict from it."""
    verdicts: dict[str, bool | None] = {}
    for trial in filter(None, (trial_from(path, row) for row in rows if isinstance(row, Mapping))):
        had_chance = not why_cut_short(trial.failure)
        verdict = trial.resolved if trial.resolved or had_chance else None
        name = canonical_id(trial.task)
        agrees_with_other_trials = verdicts.get(name, verdict) == verdict
        verdicts[name] = verdict if agrees_with_other_trials else None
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
    if is_task_report and parse_truth(document.get("resolved")) is not None:
        return _task_reports({str(document.get("instance_id") or NO_TASK_NAMED): document}, file, path)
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
