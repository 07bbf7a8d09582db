"""RM@k, AUC and ECE, exact and with ties averaged. `groups` are codes from 0 up, such as one for each task."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
BINS = 10
ALL_K_UP_TO = 128


def sigmoid(logits: Any) -> Array:
    return np.asarray(np.exp(-np.logaddexp(0, -np.asarray(logits, dtype=float))))


def _sorted_ties(groups: Array, scores: Array) -> tuple[Array, Array]:
    """The order by group and falling score, and in that order a code for each run of equal scores."""
    # A row's group and its place by score fit in one number. Sorting those is several times quicker than np.lexsort.
    by_score, count = np.argsort(-scores), len(scores)
    keys = groups[by_score].astype(np.int64) * count + np.arange(count)
    order = by_score[np.sort(keys) % count]
    changes = (np.diff(groups[order]) != 0) | (np.diff(scores[order]) != 0)
    return order, np.concatenate([[0], np.cumsum(changes)])


def pair_counts(groups: Array, resolved: Array, scores: Array) -> tuple[Array, Array]:
    """For each group, the pairs of a resolved and an unresolved row that the scores order rightly, and all of them."""
    order, ties = _sorted_ties(groups, scores)
    groups, resolved = groups[order], resolved[order]
    sizes, positives = np.bincount(groups), np.bincount(groups, resolved)
    from_bottom = np.cumsum(sizes)[groups] - np.arange(len(groups))
    ranks = (np.bincount(ties, from_bottom) / np.bincount(ties))[ties]
    # This is Mann and Whitney's U: the ranks of the resolved rows, less the least that they could add up to.
    ordered_rightly = np.bincount(groups, ranks * resolved) - positives * (positives + 1) / 2
    return ordered_rightly, positives * (sizes - positives)


def auc(resolved: Array, scores: Array, groups: Array | None = None) -> float | None:
    """With `groups`, over the pairs inside each group only. None where there is no pair."""
    if len(scores) == 0:
        return None
    right, pairs = pair_counts(np.zeros(len(scores), int) if groups is None else groups, resolved, scores)
    return float(right.sum() / pairs.sum()) if pairs.sum() else None


def bins_of(scores: Array) -> Array:
    """Equal widths, each with its upper edge, as in scikit-learn's calibration curve."""
    return np.searchsorted(np.arange(1, BINS) / BINS, scores)


def ece(resolved: Array, scores: Array) -> float:
    return float(np.abs(np.bincount(bins_of(scores), scores - resolved)).sum() / len(scores))


def values_of_k(most: int) -> list[int]:
    """Every k up to a limit, then doubling, and always the last."""
    ks = list(range(1, min(most, ALL_K_UP_TO) + 1))
    while ks[-1] < most:
        ks.append(min(2 * ks[-1], most))
    return ks


def _chances(n: int, k: int) -> Array:
    """For each rank i, the chance that it is the best of k drawn from n.

    That is C(n - i, k - 1) / C(n, k), worked out as a product that cannot overflow.
    """
    below = np.arange(n - 1, 0, -1)
    return np.asarray(k / n * np.concatenate([[1.0], np.cumprod(np.maximum(below - k + 1, 0) / below)]))


def best_of_k(groups: Array, resolved: Array, scores: Array, ks: list[int], clusters: Array) -> Array:
    """For each cluster and k, the sum over its groups of the chance that the top-scored of k candidates is resolved.

    A group with fewer than k candidates offers them all. `clusters` gives each row's, and never splits a group.
    """
    order, ties = _sorted_ties(groups, scores)
    # Rows that tie are picked equally often, so each gets their mean verdict.
    verdicts = (np.bincount(ties, resolved[order]) / np.bincount(ties))[ties]
    sizes, clusters = np.bincount(groups)[groups[order]], clusters[order]
    cluster_count = clusters.max() + 1
    sums = np.zeros((cluster_count, len(ks)))
    for size in np.unique(sizes):
        # The groups of one size form a matrix, with a row for each group and its best candidate first.
        of_size = sizes == size
        ranked = verdicts[of_size].reshape(-1, size)
        cluster_of_group = clusters[of_size][::size]
        offered = np.minimum(ks, size)
        for k in np.unique(offered):
            chance_resolved = ranked @ _chances(int(size), int(k))
            sums[:, offered == k] += np.bincount(cluster_of_group, chance_resolved, cluster_count)[:, None]
    return sums
