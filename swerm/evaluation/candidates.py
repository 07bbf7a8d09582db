"""The sets of attempts among which a verifier picks one, and how often its pick is resolved."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl

from swerm.evaluation.arrays import group_codes, verdicts_of
from swerm.evaluation.bootstrap import Estimate, Resampling
from swerm.evaluation.metrics import Array, best_of_k, values_of_k


@dataclass(frozen=True)
class Curve:
    """RM@k for each k, beside what a perfect pick gives. At k = 1, both are the rate of a random pick."""

    verifier: dict[int, Estimate]
    oracle: dict[int, float]

    @property
    def most(self) -> int:
        return max(self.verifier)

    @property
    def best(self) -> Estimate:
        """With every candidate to pick from."""
        return self.verifier[self.most]


@dataclass(frozen=True)
class CandidateSets:
    codes: Array
    """Each row's set."""
    resolved: Array
    pooled: bool
    """Whether a set has all the attempts at a task, and not those of one policy."""

    @classmethod
    def by_policy(cls, rows: pl.DataFrame) -> Self:
        return cls(group_codes(rows, "instance_id", "policy"), verdicts_of(rows), pooled=False)

    @classmethod
    def by_task(cls, rows: pl.DataFrame) -> Self:
        return cls(group_codes(rows, "instance_id"), verdicts_of(rows), pooled=True)

    @classmethod
    def fitting(cls, rows: pl.DataFrame) -> Self:
        """Each policy's own tries, where most attempts have a rival among those. Otherwise all policies' together."""
        own = cls.by_policy(rows)
        share_with_a_rival = own.sizes[own.sizes > 1].sum() / len(rows)
        if share_with_a_rival > 0.5:
            return own
        pooled = cls.by_task(rows)
        return pooled if len(pooled) < len(own) else own

    @cached_property
    def sizes(self) -> Array:
        return np.bincount(self.codes)

    def __len__(self) -> int:
        return len(self.sizes)

    @property
    def most(self) -> int:
        return int(self.sizes.max())

    @property
    def has_both_labels(self) -> Array:
        """For each row, whether the pick in its set matters."""
        resolved = np.bincount(self.codes, self.resolved)
        return np.asarray(((resolved > 0) & (resolved < self.sizes))[self.codes])

    def rates(self, scores: Array, ks: list[int]) -> dict[int, float]:
        """For each k, the share of sets in which the top-scored of k candidates is resolved."""
        one_cluster = np.zeros(len(scores), int)
        (totals,) = best_of_k(self.codes, self.resolved, scores, ks, one_cluster)
        return {k: float(total / len(self)) for k, total in zip(ks, totals, strict=True)}

    def best_of_all(self, scores: Array) -> float:
        return self.rates(scores, [self.most])[self.most]

    def estimates(self, scores: Array, ks: list[int], resampling: Resampling) -> dict[int, Estimate]:
        """`rates` with intervals."""
        totals = best_of_k(self.codes, self.resolved, scores, ks, resampling.clusters)
        sets_by_cluster = np.bincount(resampling.clusters, 1 / self.sizes[self.codes])
        draws = (resampling.weights @ totals) / (resampling.weights @ sets_by_cluster)[:, None]
        return {k: resampling.estimate(totals[:, at].sum() / len(self), draws[:, at]) for at, k in enumerate(ks)}

    def curve(self, scores: Array, resampling: Resampling) -> Curve:
        ks = values_of_k(self.most)
        return Curve(self.estimates(scores, ks, resampling), self.rates(self.resolved, ks))
