"""Calibration and headline metrics on held-out rows. The rows that fit the one never report the other."""

from collections import Counter
from typing import Any

import numpy as np
import polars as pl

from swerm.evaluation.candidates import CandidateSets
from swerm.evaluation.metrics import Array, auc, ece, sigmoid
from swerm.model import UNCALIBRATED
from swerm.records import fingerprint

SCORES_FILE = "evaluation/scores.jsonl"
Rows = list[dict[str, Any]]
_LEAST_SLOPE = 0.01


def fit_calibration(margins: Array, resolved: Array) -> tuple[float, float]:
    """Platt's scaling. The slope stays positive, so calibration never changes a ranking."""
    yes, no = resolved.sum(), (~resolved).sum()
    # Platt's targets lie a little inside 0 and 1, which keeps the slope finite where the labels separate.
    targets = np.where(resolved, (yes + 1) / (yes + 2), 1 / (no + 2))
    inputs = np.stack([margins - margins.mean(), np.ones(len(margins))], 1)
    # Böhning's bound on the curvature makes each step an improvement, with no line search.
    inverse = np.linalg.pinv(inputs.T @ inputs / 4 + np.diag([1e-3, 0]))
    weights = np.zeros(2)
    for _ in range(500):
        weights -= inverse @ inputs.T @ (sigmoid(inputs @ weights) - targets)
        weights[0] = max(weights[0], _LEAST_SLOPE)
    slope, intercept_at_mean = weights
    return float(slope), float(intercept_at_mean - slope * margins.mean())


def scores_of(margin: float, calibration: tuple[float, float]) -> dict[str, float]:
    return {"score": float(sigmoid(calibration[0] * margin + calibration[1])), "raw_score": float(sigmoid(margin))}


def with_scores(rows: Rows, calibration: tuple[float, float]) -> Rows:
    return [row | scores_of(row["margin"], calibration) for row in rows]


def calibrate(validation: Rows, test: Rows) -> tuple[tuple[float, float], Rows]:
    """The calibration, and the scored rows to report: the test split, or else every other task of validation.

    Held-out rows that are too few to give both labels to both parts are all reported, with `UNCALIBRATED`.
    """
    if test:
        fitted, reported = validation, test
        can_calibrate = _has_both_labels(fitted)
    else:
        half = set(sorted({row["instance_id"] for row in validation}, key=fingerprint)[::2])
        fitted = [row for row in validation if row["instance_id"] in half]
        reported = [row for row in validation if row["instance_id"] not in half]
        can_calibrate = _has_both_labels(fitted) and _has_both_labels(reported)
    if not can_calibrate:
        return UNCALIBRATED, with_scores(test or validation, UNCALIBRATED)
    margins = np.array([row["margin"] for row in fitted])
    calibration = fit_calibration(margins, np.array([row["resolved"] for row in fitted]))
    return calibration, with_scores(reported, calibration)


def _has_both_labels(rows: Rows) -> bool:
    return len({row["resolved"] for row in rows}) == 2


def sample_of_tasks(tasks: list[str], rows: int) -> set[str]:
    """Whole tasks with about that many rows between them."""
    chosen, sizes = set(), Counter(tasks)
    for task in sorted(sizes, key=fingerprint):
        if rows > 0:
            chosen.add(task)
            rows -= sizes[task]
    return chosen


def headline(rows: Rows) -> dict[str, float]:
    """The three figures that a training logs, with no intervals. RM@k is that of the candidates that fit the rows."""
    if not rows:
        return {}
    table = pl.DataFrame(rows, infer_schema_length=None)
    sets, scores = CandidateSets.fitting(table), table["score"].to_numpy()
    figures = {}
    if sets.most > 1:
        figures[f"{'pooled_' if sets.pooled else ''}rm_at_{sets.most}"] = sets.best_of_all(scores)
    area = auc(sets.resolved, scores)
    if area is not None:
        figures["auc"] = area
    return figures | {"ece": ece(sets.resolved, scores)}
