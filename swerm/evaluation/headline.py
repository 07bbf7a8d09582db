"""The few figures that say whether a verifier is of use, chosen to fit the table."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from swerm.evaluation.arrays import group_codes
from swerm.evaluation.bootstrap import Estimate, Resampling
from swerm.evaluation.candidates import CandidateSets
from swerm.evaluation.metrics import Array, auc, ece
from swerm.evaluation.shortcuts import shortcut_scores


@dataclass(frozen=True)
class Picks:
    """How often the attempt that each scorer picks from a whole set of candidates is resolved."""

    sets: CandidateSets
    tasks_that_matter: int
    """Those with a set of both labels. On the others, every scorer does the same."""
    verifier: Estimate
    random: Estimate
    oracle: Estimate
    shortcuts: dict[str, Estimate]

    @property
    def name(self) -> str:
        return f"{'pooled ' if self.sets.pooled else ''}RM@{self.sets.most}"

    def as_json(self) -> dict[str, Any]:
        rivals = {"random": self.random, **self.shortcuts, "oracle": self.oracle}
        return {
            "k": self.sets.most,
            "pooled": self.sets.pooled,
            "tasks_that_matter": self.tasks_that_matter,
            "verifier": self.verifier.as_json(),
            "baselines": {name: rate.as_json() for name, rate in rivals.items()},
            "gain_over": {name: (self.verifier - rate).as_json() for name, rate in rivals.items()},
        }


@dataclass(frozen=True)
class Headline:
    rows: int
    tasks: int
    auc: Estimate | None
    """None where all rows have the same label."""
    ece: Estimate
    picks: Picks | None
    """None where no task has more than one attempt."""


def _picks(rows: pl.DataFrame, sets: CandidateSets, tasks: Array, resampling: Resampling) -> Picks:
    def best_of_all(scores: Array) -> Estimate:
        return sets.estimates(scores, [sets.most], resampling)[sets.most]

    own = sets.estimates(rows["score"].to_numpy(), [1, sets.most], resampling)
    return Picks(
        sets,
        tasks_that_matter=len(np.unique(tasks[sets.has_both_labels])),
        verifier=own[sets.most],
        random=own[1],
        oracle=best_of_all(sets.resolved),
        shortcuts={name: best_of_all(scores) for name, scores in shortcut_scores(rows).items()},
    )


def headline_of(rows: pl.DataFrame) -> Headline:
    """`rows` have `instance_id`, `score` and a known `resolved`."""
    tasks = group_codes(rows, "instance_id")
    resampling, sets = Resampling(tasks), CandidateSets.fitting(rows)
    resolved, scores = sets.resolved, rows["score"].to_numpy()
    area = auc(resolved, scores)
    return Headline(
        rows=len(rows),
        tasks=int(tasks.max()) + 1,
        auc=None if area is None else resampling.estimate(area, resampling.auc(resolved, scores, area)),
        ece=resampling.estimate(ece(resolved, scores), resampling.ece(resolved, scores)),
        picks=_picks(rows, sets, tasks, resampling) if sets.most > 1 else None,
    )
