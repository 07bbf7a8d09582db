"""Reads predictions files, which hold the patch that a harness judged for each task."""

import re
from collections import defaultdict
from collections.abc import Mapping
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from swerm.collectors.imports.files.contents import head
from swerm.collectors.imports.formats import OBJECTS, reader_for
from swerm.errors import UserError
from swerm.support.files import documents, table_rows
from swerm.support.task_ids import canonical_id


def _is_prediction(row: Any) -> bool:
    return isinstance(row, Mapping) and {"instance_id", "model_patch"} <= row.keys() and not reader_for(row, OBJECTS)


def holds_predictions(item: Any) -> bool:
    rows = table_rows(item)
    return bool(rows) and all(map(_is_prediction, rows))


class Prediction(NamedTuple):
    patch: str
    file: str


class Predictions:
    """The patches of predictions files. Each file speaks for the trajectories of its run that lie below it."""

    def __init__(self) -> None:
        self._by_folder: dict[tuple[str, ...], dict[str, list[Prediction]]] = defaultdict(lambda: defaultdict(list))

    def add(self, file: str, content: Path, path: Path) -> None:
        """Does nothing for a file of another kind."""
        if ".traj" in path.suffixes or not ("pred" in path.name or b'"model_patch"' in head(content)):
            return
        folders = [path.parent]
        if re.fullmatch(r"pred(iction)?s?|results?", path.parent.name, re.I):
            folders.append(path.parent.parent)
        for row in chain.from_iterable(map(table_rows, documents(content))):
            if isinstance(row, UserError):
                continue
            if not _is_prediction(row):
                break
            # A harness takes a null patch for an empty one.
            prediction = Prediction(str(row["model_patch"] or ""), file)
            for folder in folders:
                self._by_folder[folder.parts][canonical_id(str(row["instance_id"]))].append(prediction)

    def nearest(self, instance_id: str, path: Path, run: Path) -> list[Prediction]:
        """The task's predictions in the nearest folder above `path` that has any, up to the folder of the run."""
        for depth in range(len(path.parts) - 1, len(run.parts) - 1, -1):
            found = self._by_folder.get(path.parts[:depth], {}).get(canonical_id(instance_id))
            if found:
                return found
        return []
