"""The trial folders of Harbor and Terminal-Bench. Each holds one attempt, however many logs it has."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from swerm.collectors.imports.files import layout
from swerm.collectors.imports.formats.draft import Draft
from swerm.messages import dig, text
from swerm.support.files import Row, documents
from swerm.support.truth import parse_truth

RESULT_FILES = ("result.json", "results.json")
LOG_FOLDERS = ("agent", "agent-logs", "sessions")
CONVERTED = "trajectory.json"
_NO_FAILURE = ("", "unset", "none")
_TESTS_BROKE = ("test_timeout", "parse_error", "agent_test_missing")


@dataclass(frozen=True)
class Trial:
    result: Path
    task: str
    resolved: bool | None
    failure: str
    request: str = ""
    model: str = ""


def trial_from(result: Path, row: Row) -> Trial | None:
    if row.get("task_name") and "trajectory" not in row:
        reward = dig(row, "verifier_result", "rewards", "reward")
        failure = text(dig(row, "exception_info", "exception_type"))
        model = text(dig(row, "config", "agent", "model_name"))
        return Trial(result, text(row["task_name"]), parse_truth(reward), failure, model=model)
    if row.get("task_id") and "is_resolved" in row:
        mode = text(row.get("failure_mode"))
        resolved = None if mode in _TESTS_BROKE else parse_truth(row["is_resolved"])
        failure = "" if mode in _NO_FAILURE + _TESTS_BROKE else mode
        return Trial(result, text(row["task_id"]), resolved, failure, text(row.get("instruction")))
    return None


def _trial_in(folder: Path) -> Trial | None:
    for name in RESULT_FILES:
        result = folder / name
        row = next(documents(result), None) if result.is_file() else None
        trial = trial_from(result, row) if isinstance(row, Mapping) else None
        if trial:
            return trial
    return None


def trial_around(folder: Path) -> Trial | None:
    """The trial that is this folder, or that keeps it among its logs."""
    parts = folder.parts
    keepers = [Path(*parts[:depth]) for depth, name in enumerate(parts) if name in LOG_FOLDERS]
    return next(filter(None, map(_trial_in, [folder, *reversed(keepers)])), None)


def converted_form(log: Path) -> Path | None:
    """Harbor's `agent/trajectory.json`, if this log lies beside or below one that can be read."""
    parts = log.parts
    forms = (Path(*parts[:depth], name, CONVERTED) for depth, name in enumerate(parts) if name == "agent")
    for converted in forms:
        if converted != log and converted.is_file() and dig(next(documents(converted), None), "steps"):
            return converted
    return None


def own_logs(converted: Path) -> list[Path]:
    """The scaffold's own logs beside and below a converted one, without those of single calls of the model."""
    logs = (log for log in converted.parent.rglob("*") if layout.is_readable(log.name) and log != converted)
    return sorted(log for log in logs if not log.parent.name.startswith("episode-"))


def is_last_request(log: Path) -> bool:
    """Terminus keeps a folder for each call of the model, and the last call repeats the others."""
    number = log.parent.name.removeprefix("episode-")
    return number.isdecimal() and not (log.parent.with_name(f"episode-{int(number) + 1}") / log.name).exists()


def with_trial(draft: Draft, trial: Trial) -> Draft:
    """The trial names the task, has the verdict, and may know better than the log how the attempt ended."""
    found = draft.trajectory
    found = replace(
        found,
        instance_id=trial.task,
        task=found.task or trial.request,
        policy=found.policy or trial.model,
        finished=not trial.failure and found.finished is not False,
        exit_status=trial.failure or found.exit_status,
        cut_short="" if trial.failure else found.cut_short,
    )
    companions = (*draft.companions, trial.result)
    return replace(draft, trajectory=found, resolved=trial.resolved, companions=companions)
