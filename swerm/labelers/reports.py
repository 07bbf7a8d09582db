"""Prediction files, and the reports of the official SWE-bench harness."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from swerm.errors import UserError
from swerm.outputs.unrecorded import TASK_REPORTS
from swerm.records import Task, Verdict
from swerm.support.files import read_rows, write_json, write_jsonl
from swerm.support.task_ids import canonical_id

RUN_ID = "swerm"
NAME_BYTES = 180
_VERDICT_FIELDS = ("reason", "flags", "suspect", "notes", "image_digest")
_SUMMARY_LISTS = ("submitted", "completed", "resolved", "unresolved", "empty_patch", "error")


@dataclass(frozen=True)
class Prediction:
    instance_id: str
    model: str
    patch: str
    attempt: int = 1
    """The official reports hold one patch a task, so a model's second patches make a second run."""
    fault: str = ""

    @property
    def run_id(self) -> str:
        return RUN_ID if self.attempt == 1 else f"{RUN_ID}-{self.attempt}"


def read_predictions(path: Path) -> list[Prediction]:
    """A line that cannot be graded is kept, with its fault."""
    unnamed = os.fsencode(path.stem).decode(errors="replace")
    predictions: list[Prediction] = []
    attempts: Counter[tuple[str, str]] = Counter()
    for number, row in enumerate(read_rows(path), 1):
        if isinstance(row, UserError):
            predictions.append(Prediction("", unnamed, "", fault=str(row)))
            continue
        name, model = str(row.get("instance_id") or "").strip(), str(row.get("model_name_or_path") or unnamed)
        patch = row.get("model_patch", row.get("patch", False))
        place = canonical_id(name), _file_name(model)  # Two predictions must never share one report.
        attempts[place] += 1
        prediction = Prediction(name, model, "", attempts[place])
        if name and isinstance(patch, str | None):
            predictions.append(replace(prediction, patch=patch or ""))
        else:
            predictions.append(
                replace(prediction, fault=f"{path}: row {number} needs an instance_id and a model_patch")
            )
    if all(prediction.fault for prediction in predictions):
        raise UserError(f"{predictions[0].fault if predictions else f'{path} is empty'}. It has no usable prediction.")
    return predictions


def _file_name(text: str) -> str:
    name = re.sub(r"[^\w.+@=-]|^\.", "_", text.replace("/", "__"))
    short = name.encode()[:NAME_BYTES].decode(errors="ignore")
    return os.fsdecode(short.encode())  # The same bytes in every locale.


def summary_name(prediction: Prediction) -> str:
    return f"{_file_name(prediction.model)}.{prediction.run_id}.json"


def _task_folder(prediction: Prediction, task: Task) -> str:
    return f"logs/run_evaluation/{prediction.run_id}/{_file_name(prediction.model)}/{_file_name(task.instance_id)}"


def task_report_names(prediction: Prediction, task: Task) -> list[str]:
    return [f"{_task_folder(prediction, task)}/{name}" for name in TASK_REPORTS]


def write_task_report(out: Path, prediction: Prediction, task: Task, verdict: Verdict) -> None:
    """As in the official harness, a patch that was not tested has no report."""
    if verdict.state == "error" or not prediction.patch.strip():
        return
    failed = set(verdict.failed)
    lists = {
        "FAIL_TO_PASS": task.fail_to_pass,
        "PASS_TO_PASS": task.pass_to_pass,
        "FAIL_TO_FAIL": (),
        "PASS_TO_FAIL": (),
    }
    report = {
        "patch_is_None": False,
        "patch_exists": True,
        "patch_successfully_applied": verdict.applied,
        "resolved": verdict.state == "resolved",
        "tests_status": {
            kind: {
                "success": [name for name in names if name in verdict.outcomes and name not in failed],
                "failure": [name for name in names if name in failed],
            }
            for kind, names in lists.items()
        },
    }
    folder = out / _task_folder(prediction, task)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "report.json").write_bytes(msgspec.json.format(msgspec.json.encode({task.instance_id: report})))
    (folder / "patch.diff").write_bytes(prediction.patch.encode())
    (folder / "test_output.txt").write_bytes(verdict.log.encode())


def _lists_that_hold(prediction: Prediction, verdict: Verdict) -> list[str]:
    """The lists of the official summary in which the prediction's task belongs."""
    if not prediction.instance_id:
        return []
    if verdict.state == "error":
        return ["submitted", "error"]
    if not prediction.patch.strip():
        return ["submitted", "empty_patch"]
    return ["submitted", "completed", verdict.state]


def _official_summary(ids: Mapping[str, list[str]], tasks: Mapping[str, Task]) -> dict[str, object]:
    return {
        "total_instances": len(tasks),
        **{f"{kind}_instances": len(ids[kind]) for kind in _SUMMARY_LISTS},
        **{f"{kind}_ids": sorted(ids[kind]) for kind in _SUMMARY_LISTS},
        "incomplete_ids": sorted(tasks.keys() - ids["submitted"]),
        "unstopped_instances": 0,
        "unstopped_containers": [],
        "unremoved_images": [],
        "schema_version": 2,
    }


def write_summaries(out: Path, graded: Iterable[tuple[Prediction, Verdict]], tasks: Mapping[str, Task]) -> None:
    """Writes verdicts.jsonl, and the official summary of each model's run."""
    lines = []
    ids_by_summary: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for prediction, verdict in graded:
        line = {"instance_id": prediction.instance_id, "model_name_or_path": prediction.model, "verdict": verdict.state}
        lines.append(line | {name: getattr(verdict, name) for name in _VERDICT_FIELDS})
        ids = ids_by_summary[summary_name(prediction)]
        for kind in _lists_that_hold(prediction, verdict):
            ids[kind].append(prediction.instance_id)
    write_jsonl(out / "verdicts.jsonl", lines)
    for name, ids in ids_by_summary.items():
        write_json(out / name, _official_summary(ids, tasks))
