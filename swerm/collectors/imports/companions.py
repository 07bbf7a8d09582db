"""Recognises results and predictions files, and finds the predicted patch of a trajectory."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from swerm.collectors.imports import layout
from swerm.collectors.imports.formats import OBJECTS, reader_for
from swerm.collectors.imports.results import markdown_report, read_results
from swerm.errors import UserError
from swerm.support.files import READ_ERRORS, documents, open_bytes, table_rows

_TELLING_KEYS = re.compile(rb'"(model_patch|(ids_)?resolved(_ids)?|total_instances|no_generation|generated)"')
_TELLING_NAME = re.compile("report|result|eval|pred", re.I)


def head(path: Path, size: int = 2048) -> bytes:
    """The start of a file. One that cannot be read is reported when its turn comes."""
    with suppress(*READ_ERRORS), open_bytes(path) as stream:
        return stream.read(size)
    return b""


def items_of(path: Path) -> Iterator[Any]:
    """A file's rows or events, or its one document. What cannot be read is a UserError among them."""
    if path.suffix.lower() == ".md":
        try:
            yield markdown_report(path)
        except OSError as error:
            yield UserError(f"it cannot be read ({error})")
        return
    for value in documents(path):
        yield from value if isinstance(value, list) else [value]


def _is_prediction(row: Any) -> bool:
    return isinstance(row, Mapping) and {"instance_id", "model_patch"} <= row.keys() and not reader_for(row, OBJECTS)


def holds_predictions(item: Any) -> bool:
    rows = table_rows(item)
    return bool(rows) and all(map(_is_prediction, rows))


def is_companion(path: Path) -> bool:
    """Whether a file has results or predictions, judged by its start."""
    if ".traj" in path.suffixes or not layout.is_readable(path.name):
        return False
    if not _TELLING_NAME.search(path.name) and not _TELLING_KEYS.search(head(path)):
        return False
    first = next(items_of(path), None)
    with suppress(ValueError):  # A large file is decoded only now. It is reported when its turn comes.
        return not reader_for(first, OBJECTS) and bool(holds_predictions(first) or read_results(first, "", path))
    return False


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
                self._by_folder[folder.parts][str(row["instance_id"]).strip().lower()].append(prediction)

    def nearest(self, instance_id: str, path: Path, run: Path) -> list[Prediction]:
        for depth in range(len(path.parts) - 1, len(run.parts) - 1, -1):
            found = self._by_folder.get(path.parts[:depth], {}).get(instance_id.lower())
            if found:
                return found
        return []
