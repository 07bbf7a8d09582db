"""Intervals from resampling tasks. Tables with the same tasks get the same draws, so their differences are paired."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from swerm.evaluation.metrics import BINS, Array, bins_of

DRAWS = 1000
MAX_CLUSTERS = 2000
"""Beyond this many tasks, fixed random sets of tasks are resampled, which estimates the same variance."""
SCORE_LEVELS = 1024


def interval(draws: Array) -> list[float] | None:
    """The central 95%, of the draws in which the figure is defined."""
    defined = draws[~np.isnan(draws)]
    if len(defined) == 0:
        return None
    return [float(edge) for edge in np.quantile(defined, [0.025, 0.975])]


def with_interval(value: float, edges: list[float] | None) -> str:
    return f"{value:.3f}" + (f" [{edges[0]:.3f}, {edges[1]:.3f}]" if edges else "")


@dataclass(frozen=True)
class Estimate:
    """A figure, and its value in each resample."""

    value: float
    draws: Array

    @property
    def interval(self) -> list[float] | None:
        """It reaches at least to the value. Resampling only adds to a small ECE, so all its draws can lie above."""
        edges = interval(self.draws)
        return edges and [min(edges[0], self.value), max(edges[1], self.value)]

    def __sub__(self, other: "Estimate") -> "Estimate":
        """The paired difference. Both must come from the same tasks."""
        return Estimate(self.value - other.value, self.draws - other.draws)

    def __str__(self) -> str:
        return with_interval(self.value, self.interval)

    def as_json(self) -> dict[str, Any]:
        return {"value": self.value, "interval": self.interval}


def _area(resolved_by_level: Array, unresolved_by_level: Array) -> Array:
    """The AUC, from how many rows of each label have each level of score. The levels are the last axis."""
    unresolved_below = unresolved_by_level.cumsum(-1) - unresolved_by_level / 2
    pairs = resolved_by_level.sum(-1) * unresolved_by_level.sum(-1)
    with np.errstate(invalid="ignore"):
        return np.asarray((resolved_by_level * unresolved_below).sum(-1) / pairs)


class Resampling:
    def __init__(self, tasks: Array) -> None:
        """`tasks` has a code from 0 up for each row's task."""
        generator = np.random.default_rng(0)
        task_count = int(tasks.max()) + 1
        count = min(task_count, MAX_CLUSTERS)
        self.clusters: Array = (generator.permutation(task_count) % count)[tasks]
        """For each row, the unit that is resampled: its task, or a set of tasks."""
        self.weights: Array = generator.multinomial(count, np.full(count, 1 / count), DRAWS).astype(float)
        """For each draw, how often each cluster is in it."""

    def estimate(self, value: float, draws: Array) -> Estimate:
        """Every resample of one task is the same, which says nothing of the uncertainty. It gets no interval."""
        is_one_task = self.weights.shape[1] == 1
        return Estimate(float(value), np.full_like(draws, np.nan) if is_one_task else draws)

    def _sums(self, values: Array, bins: Array, bin_count: int) -> Array:
        """For each draw, the sum of the values in each bin."""
        cluster_count = self.weights.shape[1]
        by_cluster = np.bincount(self.clusters * bin_count + bins, values, cluster_count * bin_count)
        return np.asarray(self.weights @ by_cluster.reshape(cluster_count, bin_count))

    def auc(self, resolved: Array, scores: Array, exact: float) -> Array:
        """Scores are rounded to quantiles, and the draws are moved by the little that this changes the estimate."""
        distinct, levels = np.unique(scores, return_inverse=True)
        if len(distinct) > SCORE_LEVELS:
            levels = levels * SCORE_LEVELS // len(distinct)
        level_count = int(levels.max()) + 1
        rounded = _area(np.bincount(levels, resolved), np.bincount(levels, 1 - resolved))
        draws = _area(self._sums(resolved, levels, level_count), self._sums(1 - resolved, levels, level_count))
        return np.asarray(draws + exact - rounded)

    def ece(self, resolved: Array, scores: Array) -> Array:
        bins = bins_of(scores)
        gaps = self._sums(scores - resolved, bins, BINS)
        rows = self._sums(np.ones(len(scores)), bins, BINS)
        return np.asarray(np.abs(gaps).sum(1) / rows.sum(1))
