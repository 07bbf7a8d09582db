"""Predictions files as attempts of their own, each a patch with no steps."""

import logging
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

from swerm.collectors.imports.files.contents import head, items_of
from swerm.collectors.imports.files.layout import is_readable
from swerm.collectors.imports.files.predictions import holds_predictions
from swerm.collectors.imports.files.results import Results, read_results
from swerm.collectors.imports.formats import OBJECTS, SEQUENCES, reader_for
from swerm.errors import UserError
from swerm.labelers.reports import Prediction, read_predictions
from swerm.outputs import finished_work, kinds
from swerm.records import Label, Trajectory, fingerprint, upstream_repo
from swerm.store import PART_BYTES, Store
from swerm.support.files import read_rows
from swerm.support.parallel import by_size
from swerm.support.task_ids import canonical_id
from swerm.support.truth import parse_truth

logger = logging.getLogger(__name__)

ARCHIVE_SUFFIXES = frozenset({".zip", ".tar", ".tgz"})
ROWS_LOOKED_AT = 20
"""A file's kind is told by the first of these that can be read."""
MOST_FILES_NAMED = 5
_FIELDS_BESIDE_PATCH = {"instance_id", "model_name_or_path", "prefix", "resolved"}
"""Some harnesses call the diff `patch`. So do task sets and score tables, which have other fields too."""


@dataclass
class PredictionsFile:
    path: Path
    results: list[Results] = field(default_factory=list)
    """The reports that can speak of no other predictions."""


def first_item(path: Path) -> Any:
    """The file's first row or its one document, or None if it does not start as JSON or Parquet."""
    items = islice(items_of(path), ROWS_LOOKED_AT)
    return next((item for item in items if not isinstance(item, UserError)), None)


def _may_hold_trajectories(path: Path) -> bool:
    if ".traj" in path.suffixes or not ARCHIVE_SUFFIXES.isdisjoint(path.suffixes):
        return True
    items = islice(items_of(path), ROWS_LOOKED_AT)
    has_keys_of_a_format = any(reader_for(item, [*OBJECTS, *SEQUENCES]) for item in items)
    # Our score files have the key `input`, as chat logs do.
    return has_keys_of_a_format and finished_work(path, kinds.SCORES) is None


def _has_predictions(path: Path) -> bool:
    """A damaged file counts too, so that its reader names the damage."""
    if b'"model_patch"' in head(path):
        return True
    row = first_item(path)
    if isinstance(row, Mapping) and row.keys() - _FIELDS_BESIDE_PATCH == {"patch"}:
        return "instance_id" in row
    return holds_predictions(row)


def predictions_at(path: Path) -> list[PredictionsFile]:
    """The file itself if it has predictions, or the predictions files of a folder that holds no run."""
    if path.is_file():
        return [PredictionsFile(path)] if not _may_hold_trajectories(path) and _has_predictions(path) else []
    files = []
    for file in filter(Path.is_file, path.rglob("*")):
        if is_readable(file.name) or not ARCHIVE_SUFFIXES.isdisjoint(file.suffixes):
            if _may_hold_trajectories(file):
                return []
            files.append(file)
    return _sorted_out(sorted(files))


def _sorted_out(files: Sequence[Path]) -> list[PredictionsFile]:
    """Gives each report to its predictions, and names the files that are neither. Earlier picks are no attempts."""
    predictions = {file: PredictionsFile(file) for file in files if _has_predictions(file)}
    if not predictions:
        return []
    passed_over = []
    for file in files:
        if file in predictions:
            continue
        results = read_results(first_item(file), str(file), file)
        nearest = _nearest(list(predictions), file) if results else []
        if results and len(nearest) == 1:
            predictions[nearest[0]].results.append(results)
        else:
            passed_over.append(file)
    picks = [file for file in predictions if finished_work(file, kinds.PREDICTIONS)]
    _name_unread(picks, "they are earlier picks")
    _name_unread(passed_over, "they hold neither predictions nor the results of a folder's only predictions file")
    return [found for file, found in predictions.items() if file not in picks]


def _nearest(predictions: Sequence[Path], report: Path) -> list[Path]:
    """Those under the nearest folder above the report that has any."""
    for folder in report.parents:
        found = [file for file in predictions if file.is_relative_to(folder)]
        if found:
            return found
    return []


def _name_unread(files: Sequence[Path], reason: str) -> None:
    if files:
        names = ", ".join(map(str, files[:MOST_FILES_NAMED]))
        more = f" and {len(files) - MOST_FILES_NAMED:,} more" if len(files) > MOST_FILES_NAMED else ""
        logger.warning(f"Not read, since {reason}: {names}{more}")


def _reported_verdicts(predictions: Sequence[Prediction], reports: Sequence[Results]) -> dict[str, bool]:
    """By canonical task id. A task has none if the reports differ on it, or if the file has several tries at it."""
    tries = Counter(canonical_id(prediction.instance_id) for prediction in predictions)
    claims: dict[str, set[bool | None]] = defaultdict(set)
    for report in reports:
        unlisted = dict.fromkeys(tries, report.verdict_of_unlisted) if report.successes_only else {}
        for task, verdict in (unlisted | report.verdicts).items():
            claims[task].add(verdict)
    return {task: True in own for task, own in claims.items() if tries[task] == 1 and own in ({True}, {False})}


def add_predictions(store: Store, files: Sequence[PredictionsFile]) -> int:
    """Returns the number of rows and files that were refused. Patches are not masked, so a winner leaves as it came."""
    refused = 0
    seen: Counter[str] = Counter()
    for file in files:
        try:
            predictions = read_predictions(file.path)
        except UserError as error:
            logger.warning(f"Refused {error}")
            refused += 1
            continue
        reported = _reported_verdicts(predictions, file.results)
        attempts, labels = [], []
        for prediction, row in zip(predictions, read_rows(file.path), strict=True):
            if prediction.fault or isinstance(row, UserError):
                logger.warning(f"Refused {prediction.fault}")
                refused += 1
                continue
            # Several tries of one model can give the same patch, and each is a vote.
            task = canonical_id(prediction.instance_id)
            content = fingerprint(task, prediction.model, prediction.patch)
            seen[content] += 1
            name = fingerprint(content, seen[content])
            attempts.append(_as_trajectory(prediction, name, file.path))
            published = parse_truth(row.get("resolved", reported.get(task)))
            if published is not None:
                labels.append(Label(name, published))
        for part in by_size(attempts, lambda attempt: len(attempt.patch or ""), PART_BYTES):
            store.add(part)
        store.add(labels)
    return refused


def _as_trajectory(prediction: Prediction, name: str, path: Path) -> Trajectory:
    return Trajectory(
        task="",
        messages=(),
        patch=prediction.patch,
        id=name,
        digest=name,
        instance_id=prediction.instance_id,
        repo=upstream_repo(prediction.instance_id),
        policy=prediction.model,
        run=str(path),
    )
