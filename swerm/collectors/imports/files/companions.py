"""Recognises a run's companions: the files that hold its results or its predictions, and no trajectory."""

import re
from pathlib import Path

from swerm.collectors.imports.files import layout
from swerm.collectors.imports.files.contents import head, items_of
from swerm.collectors.imports.files.predictions import holds_predictions
from swerm.collectors.imports.files.results import read_results
from swerm.collectors.imports.formats import OBJECTS, reader_for

_TELLING_KEYS = re.compile(rb'"(model_patch|(ids_)?resolved(_ids)?|total_instances|no_generation|generated)"')
_TELLING_NAME = re.compile("report|result|eval|pred", re.I)


def is_companion(path: Path) -> bool:
    """Whether a file has results or predictions, judged by its start."""
    if ".traj" in path.suffixes or not layout.is_readable(path.name):
        return False
    if not _TELLING_NAME.search(path.name) and not _TELLING_KEYS.search(head(path)):
        return False
    first = next(items_of(path), None)
    try:
        if reader_for(first, OBJECTS):
            return False
        return holds_predictions(first) or read_results(first, "", path) is not None
    except ValueError:  # A large file's fields are decoded only when they are asked for. The reader reports the damage.
        return False
