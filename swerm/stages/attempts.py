"""The attempts that `score`, `rerank` and `fit` are given: a store, runs, or predictions files."""

import logging
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import msgspec
import polars as pl

from swerm.collectors.imports.summary import Imported
from swerm.errors import UserError
from swerm.recipe import Import
from swerm.records import Trajectory, fingerprint
from swerm.stages.imports import failures_of, import_runs
from swerm.stages.predictions_files import add_predictions, predictions_at
from swerm.store import MARKER, Store
from swerm.support.spill import Spill
from swerm.support.task_ids import canonical_id

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Reading:
    """How the paths were read."""

    imported: Imported | None = None
    """Where they held runs."""
    refused_predictions: int = 0

    @property
    def failures(self) -> int:
        return self.refused_predictions + (failures_of(self.imported) if self.imported else 0)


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
    predictions = {path: predictions_at(Path(path)) for path in paths}
    runs = [path for path in paths if not predictions[path]]
    files = {file.path.resolve(): file for found in predictions.values() for file in found}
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
            if files.pop(Path(companion).resolve(), None):
                logger.warning(f"{companion} lies in a run, and is read as that run's. Move it out to compete.")
        store = Store(folder, create=True)
        yield store, Reading(imported, add_predictions(store, list(files.values())))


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
