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

from swerm.collectors.imports.companions import holds_predictions, items_of
from swerm.collectors.imports.summary import Imported
from swerm.errors import UserError
from swerm.labelers.reports import Prediction, read_predictions
from swerm.recipe import Import
from swerm.records import Label, Trajectory, fingerprint, upstream_repo
from swerm.stages.imports import failures_of, import_runs
from swerm.store import MARKER, PART_BYTES, Store
from swerm.support.parallel import by_size
from swerm.support.spill import Spill
from swerm.support.task_ids import canonical_id

logger = logging.getLogger(__name__)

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


def is_predictions_file(location: str | Path) -> bool:
    path = Path(location)
    return path.is_file() and ".traj" not in path.suffixes and holds_predictions(first_item(path))


def _is_store(location: str) -> bool:
    return "://" in location or any(Path(location, part, MARKER).exists() for part in (".", "pool"))


@contextmanager
def open_attempts(paths: Sequence[str], *, needs_steps: bool = False) -> Iterator[tuple[Store, Reading]]:
    """Anything but one store is read into a temporary store.

    A predictions file gives its patches to the run that it belongs to. The rows of any other are attempts of their
    own, unless the verifier `needs_steps`.
    """
    if len(paths) == 1 and _is_store(paths[0]):
        yield Store(paths[0]), Reading()
        return
    with tempfile.TemporaryDirectory(prefix="swerm-") as folder:
        if all(map(is_predictions_file, paths)):
            if needs_steps:
                raise UserError(
                    f"{paths[0]} has patches only, and this verifier reads an attempt's steps. "
                    "Give the runs, or leave out --model to use the built-in verifier."
                )
            imported, files = None, list(paths)
        else:
            imported = import_runs(folder, paths, Import(path=paths[0]))
            files = [] if needs_steps else _claim_unused_predictions(imported)
        store = Store(folder, create=True)
        yield store, Reading(imported, _add_predictions(store, files))


def _claim_unused_predictions(imported: Imported) -> list[str]:
    files = sorted(filter(is_predictions_file, imported.ledger.not_read))
    for file in files:
        imported.ledger.note_used(file)
        imported.met_any = True
    return files


def _add_predictions(store: Store, files: Sequence[str]) -> int:
    """Returns the number of rows and files that were refused. Patches are not masked, so a winner leaves as it came."""
    refused = 0
    seen: Counter[str] = Counter()
    for path in {Path(file).resolve(): Path(file) for file in files}.values():
        try:
            predictions = read_predictions(path)
        except UserError as error:
            logger.warning(f"Refused {error}")
            refused += 1
            continue
        attempts, labels = [], []
        for prediction in predictions:
            if prediction.fault:
                logger.warning(f"Refused {prediction.fault}")
                refused += 1
                continue
            # Several tries of one model can give the same patch, and each is a vote.
            content = fingerprint(canonical_id(prediction.instance_id), prediction.model, prediction.patch)
            seen[content] += 1
            name = fingerprint(content, seen[content])
            attempts.append(_as_trajectory(prediction, name, path))
            if prediction.published is not None:
                labels.append(Label(name, prediction.published))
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
