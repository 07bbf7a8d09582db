"""How picks did, once they are made and verdicts are known."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from swerm.evaluation.bootstrap import Resampling, interval
from swerm.evaluation.metrics import Array

LEAST_TASKS_FOR_QUARTERS = 20


@dataclass(frozen=True)
class JudgedPick:
    resolved: bool
    verdicts: Sequence[bool]
    """Of all the task's attempts, the pick among them."""
    confidence: float


@dataclass(frozen=True)
class AgainstChance:
    """Shares of the tasks that are resolved."""

    tasks: int
    pick: float
    random: float
    perfect: float
    gain_interval: list[float] | None
    """95%, for `pick` less `random`."""
    surest_and_least_sure: tuple[float, float] | None
    """`pick` on the quarters of the tasks with the highest and the lowest confidence."""


def interval_of_mean(by_task: Array) -> list[float] | None:
    """95%, from resampling the tasks. One task gives none."""
    if len(by_task) < 2:
        return None
    resampling = Resampling(np.arange(len(by_task)))
    sums, counts = np.bincount(resampling.clusters, by_task), np.bincount(resampling.clusters)
    return interval((resampling.weights @ sums) / (resampling.weights @ counts))


def against_chance(picks: Sequence[JudgedPick]) -> AgainstChance:
    resolved = np.array([pick.resolved for pick in picks], float)
    random = np.array([np.mean(pick.verdicts) for pick in picks])
    quarters = None
    if len(picks) >= LEAST_TASKS_FOR_QUARTERS:
        rising = resolved[np.argsort([pick.confidence for pick in picks], kind="stable")]
        quarter = len(picks) // 4
        quarters = float(rising[-quarter:].mean()), float(rising[:quarter].mean())
    return AgainstChance(
        tasks=len(picks),
        pick=float(resolved.mean()),
        random=float(random.mean()),
        perfect=float((random > 0).mean()),
        gain_interval=interval_of_mean(resolved - random),
        surest_and_least_sure=quarters,
    )
