"""The numbers that describe an attempt among the others at its task. Its verdict and its policy are not among them."""

import math
import re
from collections.abc import Sequence

import numpy as np

from swerm.evaluation.metrics import Array
from swerm.records import Trajectory
from swerm.verifiers.agreement import agreement, coverage_by_view, num_chars, similarity_of_endings
from swerm.verifiers.edits.views import VIEWS, Edit, changes_of, comparable_edits

VERSION = 1
"""Raise it with every change to a feature, since saved verifiers hold a weight for each."""

_OF_THE_ATTEMPT = (
    *("agreement", *VIEWS, "has_edit", "lines_added", "lines_removed", "files_edited"),
    *("length", "steps", "finished", "ends_in_failure", "similarity_of_ending"),
)
_FAILURE = re.compile(r"\b(Traceback|FAILED|FAIL|panicked|\w*(Error|Exception):)")
_LAST_OUTPUTS = 3
_LEAST_CHANCE = 1e-4


def feature_names(tables: int) -> list[str]:
    own = [*_OF_THE_ATTEMPT, *(f"table_{number}" for number in range(1, tables + 1))]
    return [*own, *(f"mean_{name}" for name in own)]


def feature_matrix(attempts: Sequence[Trajectory], other_scores: Sequence[Sequence[float]]) -> Array:
    """A row for each of one task's attempts, with NaN for what is not known.

    Each feature comes with its mean over the task. That tells how hard the task is, and lets the regression weigh an
    attempt against its rivals.
    """
    edits = comparable_edits([changes_of(attempt.patch) for attempt in attempts])
    views = coverage_by_view(edits)
    agreements, endings = agreement(attempts, edits), similarity_of_endings(attempts)
    rows = []
    for at, attempt in enumerate(attempts):
        known = {"agreement": agreements[at]}
        if attempt.patch is not None:
            known |= _of_the_edit(edits[at])
            known |= {name: shares[at] for name, shares in views.items() if shares}
        if attempt.messages:
            known |= _of_the_steps(attempt)
        if attempt.messages and len(attempts) > 1:
            known["similarity_of_ending"] = endings[at]
        rows.append([*(known.get(name, math.nan) for name in _OF_THE_ATTEMPT), *map(_logit, other_scores[at])])
    own = np.array(rows)
    return np.hstack([own, np.broadcast_to(column_means(own), own.shape)]).round(9)


def column_means(matrix: Array) -> Array:
    """Of the known values. A column with none gives NaN."""
    with np.errstate(invalid="ignore"):
        return np.asarray(np.nansum(matrix, axis=0) / np.isfinite(matrix).sum(axis=0))


def _of_the_edit(edit: Edit) -> dict[str, float]:
    return {
        "has_edit": float(bool(edit)),
        "lines_added": math.log1p(edit.added),
        "lines_removed": math.log1p(edit.removed),
        "files_edited": math.log1p(len(edit.views["files"])),
    }


def _of_the_steps(attempt: Trajectory) -> dict[str, float]:
    outputs = [message.content for message in attempt.messages if message.role != "assistant"]
    return {
        "length": math.log1p(num_chars(attempt)),
        "steps": math.log1p(len(attempt.messages) - len(outputs)),
        "finished": math.nan if attempt.finished is None else float(attempt.finished),
        "ends_in_failure": float(any(map(_FAILURE.search, outputs[-_LAST_OUTPUTS:]))),
    }


def _logit(score: float) -> float:
    chance = min(max(score, _LEAST_CHANCE), 1 - _LEAST_CHANCE)
    return math.log(chance / (1 - chance))
