"""Intervals from resampling tasks. Tables with the same tasks get the same draws, so their differences are paired."""

import numpy as np

from swerm.evaluation.metrics import BINS, Array, bins_of

DRAWS = 1000
MAX_CLUSTERS = 2000
"""Beyond this many tasks, fixed random sets of tasks are resampled, which estimates the same variance."""
SCORE_LEVELS = 1024


class Resampling:
    def __init__(self, tasks: Array) -> None:
        generator = np.random.default_rng(0)
        count = min(int(tasks.max()) + 1, MAX_CLUSTERS)
        self.clusters: Array = (generator.permutation(tasks.max() + 1) % count)[tasks]
        self.weights: Array = generator.multinomial(count, np.full(count, 1 / count), DRAWS).astype(float)

    def _sums(self, values: Array, columns: Array, width: int) -> Array:
        """For each draw, the sum of the values in each column."""
        count = self.weights.shape[1]
        return np.asarray(
            self.weights @ np.bincount(self.clusters * width + columns, values, count * width).reshape(count, width)
        )

    def auc(self, resolved: Array, scores: Array, exact: float) -> Array:
        """Scores are rounded to quantiles, and the draws are moved by the little that this changes the estimate."""
        distinct, levels = np.unique(scores, return_inverse=True)
        if len(distinct) > SCORE_LEVELS:
            levels = levels * SCORE_LEVELS // len(distinct)
        width = int(levels.max()) + 1

        def area(yes: Array, no: Array) -> Array:
            with np.errstate(invalid="ignore"):
                return np.asarray((yes * (no.cumsum(-1) - no / 2)).sum(-1) / (yes.sum(-1) * no.sum(-1)))

        rounded = area(np.bincount(levels, resolved), np.bincount(levels, 1 - resolved))
        return np.asarray(
            area(self._sums(resolved, levels, width), self._sums(1 - resolved, levels, width)) + exact - rounded
        )

    def ece(self, resolved: Array, scores: Array) -> Array:
        gaps, rows = (self._sums(values, bins_of(scores), BINS) for values in (scores - resolved, np.ones(len(scores))))
        return np.asarray(np.abs(gaps).sum(1) / rows.sum(1))


def interval(draws: Array) -> list[float] | None:
    """The central 95%, of the draws in which the figure is defined."""
    defined = draws[~np.isnan(draws)]
    return [float(edge) for edge in np.quantile(defined, [0.025, 0.975])] if len(defined) else None
