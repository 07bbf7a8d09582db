"""The attempts that `score`, `rerank` and `fit` are given: a store, runs, or predictions files."""

import logging
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec
import polars as pl

from swerm.collectors.imports.files.companions import is_companion
from swerm.collectors.imports.files.contents import items_of
from swerm.collectors.imports.files.layout import is_readable
from swerm.collectors.imports.files.predictions import holds_predictions
from swerm.collectors.imports.summary import Imported
from swerm.errors import UserError
from swerm.labelers.reports import Prediction, read_predictions
from swerm.outputs import finished_work, kinds
from swerm.recipe import Import
from swerm.records import Label, Trajectory, fingerprint, upstream_repo
from swerm.stages.imports import failures_of, import_runs
from swerm.store import MARKER, PART_BYTES, Store
from swerm.support.files import read_rows
from swerm.support.parallel import by_size
from swerm.support.spill import Spill
from swerm.support.task_ids import canonical_id
from swerm.support.truth import parse_truth

logger = logging.getLogger(__name__)

ARCHIVE_SUFFIXES = frozenset({".zip", ".tar", ".tgz"})
ROWS_LOOKED_AT = 20
"""A file's kind is told by the first of these that can be read."""


@dataclass(frozen=True)
class Reading:
    """How the paths were read."""

    imported: Imported | None = None
    """Where they held runs."""
    refused_predictions: int = 0

    @property
    def failures(self) -> int:
        return self.refused_predictions + (failures_of(self.imported) if self.imported else 0)


def first_item(path: Path) -> Any:
    """The file's first row or its one document, or None if it does not start as JSON or Parquet."""
    items = islice(items_of(path), ROWS_LOOKED_AT)
    return next((item for item in items if not isinstance(item, UserError)), None)


def _is_predictions_file(path: Path) -> bool:
    return path.is_file() and ".traj" not in path.suffixes and holds_predictions(first_item(path))


def _is_store(location: str) -> bool:
    return "://" in location or any(Path(location, part, MARKER).exists() for part in (".", "pool"))


def _predictions_at(location: str) -> list[Path]:
    """The file itself if it has predictions, or the predictions files of a folder that holds no run."""
    path = Path(location)
    if not path.is_dir():
        return [path] if _is_predictions_file(path) else []
    found, passed_over = [], []
    for file in filter(Path.is_file, path.rglob("*")):
        is_archive = not ARCHIVE_SUFFIXES.isdisjoint(file.suffixes)
        if not (is_archive or is_readable(file.name)) or file.suffix.lower() == ".md":
            continue
        if is_archive or not (_is_predictions_file(file) or is_companion(file)):
            return []
        if _is_predictions_file(file) and finished_work(file, kinds.PREDICTIONS) is None:
            found.append(file)
        else:
            passed_over.append(file)
    if found and passed_over:
        example = min(passed_over)
        logger.warning(f"Not read, as results or earlier picks: {len(passed_over):,} files, such as {example}")
    return sorted(found)


@contextmanager
def open_attempts(paths: Sequence[str], *, needs_steps: bool = False) -> Iterator[tuple[Store, Reading]]:
    """Anything but one store is read into a temporary store.

    A predictions file gives its patches to the run that it belongs to. The rows of any other are attempts of their
    own, unless the verifier `needs_steps`.
    """
    if len(paths) == 1 and _is_store(paths[0]):
        yield Store(paths[0]), Reading()
        return
    predictions = {path: _predictions_at(path) for path in paths}
    runs = [path for path in paths if not predictions[path]]
    files = {file.resolve(): file for found in predictions.values() for file in found}
    if needs_steps:
        if not runs:
            raise UserError(
                f"{paths[0]} has patches only, and this verifier reads an attempt's steps. "
                "Give the runs, or leave out --model to use the built-in verifier."
            )
        runs, files = list(paths), {}
    with tempfile.TemporaryDirectory(prefix="swerm-") as folder:
        imported = import_runs(folder, runs, Import(path=runs[0])) if runs else None
        for companion in imported.ledger.companions if imported else ():
            files.pop(Path(companion).resolve(), None)
        store = Store(folder, create=True)
        yield store, Reading(imported, _add_predictions(store, list(files.values())))


def _add_predictions(store: Store, files: Sequence[Path]) -> int:
    """Returns the number of rows and files that were refused. Patches are not masked, so a winner leaves as it came."""
    refused = 0
    seen: Counter[str] = Counter()
    for path in files:
        try:
            predictions = read_predictions(path)
        except UserError as error:
            logger.warning(f"Refused {error}")
            refused += 1
            continue
        attempts, labels = [], []
        for prediction, row in zip(predictions, read_rows(path), strict=True):
            if prediction.fault or isinstance(row, UserError):
                logger.warning(f"Refused {prediction.fault}")
                refused += 1
                continue
            # Several tries of one model can give the same patch, and each is a vote.
            content = fingerprint(canonical_id(prediction.instance_id), prediction.model, prediction.patch)
            seen[content] += 1
            name = fingerprint(content, seen[content])
            attempts.append(_as_trajectory(prediction, name, path))
            published = parse_truth(row.get("resolved"))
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


def by_task(store: Store, rows: pl.DataFrame) -> Iterator[list[Trajectory]]:
    """The trajectories of these rows of the index, a task at a time.

    A store keeps a task's attempts far apart, so they are read once and set aside, on disk where they are many.
    """
    digests: dict[str, list[str]] = {}
    with tempfile.TemporaryFile() as file:
        spill = Spill(file)
        for trajectory in store.find(Trajectory, "digest", rows["digest"].to_list()):
            task = canonical_id(trajectory.instance_id) or fingerprint(trajectory.task or trajectory.id)
            digests.setdefault(task, []).append(trajectory.digest)
            spill[trajectory.digest] = msgspec.msgpack.encode(trajectory)
        for task in sorted(digests):
            yield [msgspec.msgpack.decode(spill[digest], type=Trajectory) for digest in sorted(digests[task])]
