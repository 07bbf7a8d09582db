"""Each policy's pass@1 on each source, from the rollouts in the store."""

import math
from collections import Counter
from dataclasses import dataclass, field
from statistics import NormalDist, fmean

import polars as pl

from swerm.collectors.rollouts.plan import identities, slot_key
from swerm.collectors.tasks import Selection
from swerm.recipe import Recipe
from swerm.records import Incident, Task
from swerm.store import Store, index

_Z = NormalDist().inv_cdf(0.975)


@dataclass
class PassRate:
    source: str
    policy: str
    tasks: int = 0
    resolved: int = 0
    unresolved: int = 0
    suspect: int = 0
    """The passes that are flagged as cheating. They are counted among the unresolved."""
    errors: Counter[str] = field(default_factory=Counter)
    """The wanted rollouts that have no label, by the reason."""
    task_rates: list[float] = field(default_factory=list)
    """For each task that has a label: the share of its labelled rollouts that are resolved."""

    @property
    def rate(self) -> float | None:
        return fmean(self.task_rates) if self.task_rates else None

    @property
    def interval(self) -> tuple[float, float] | None:
        return None if self.rate is None else wilson_interval(self.rate, len(self.task_rates))

    @property
    def rate_with_errors(self) -> float | None:
        """With each error counted as a failure, as leaderboards do."""
        wanted = self.resolved + self.unresolved + self.errors.total()
        return self.resolved / wanted if wanted else None


def wilson_interval(rate: float, count: int) -> tuple[float, float]:
    """At 95%. Unlike a bootstrap's, it keeps its width at rates of 0 and 1."""
    weight = _Z**2 / count
    centre = (rate + weight / 2) / (1 + weight)
    half_width = _Z * math.sqrt((rate * (1 - rate) + weight / 4) / count) / (1 + weight)
    return max(0.0, centre - half_width), min(1.0, centre + half_width)


class _Results:
    """What the store says of each rollout slot."""

    def __init__(self, store: Store) -> None:
        rollouts = index.labelled(store).filter(pl.col("slot") != "")
        rows = rollouts.select("slot", "id", "resolved", "suspect", "cut_short").iter_rows(named=True)
        self._rollouts = {row["slot"]: row for row in rows}
        self._unusable: dict[str, str] = dict(index.failed_controls(store).select("instance_id", "unusable").rows())
        self._incidents: dict[str, str] = dict(store.columns(Incident, "subject", "cause").sort("cause").rows())

    def _why_unlabelled(self, task: Task, slot: str) -> str:
        if task.instance_id in self._unusable:
            return f"{task.instance_id} is unusable: {self._unusable[task.instance_id]}"
        if slot not in self._rollouts:
            return self._incidents.get(slot, "not run")
        rollout = self._rollouts[slot]
        return str(rollout["cut_short"] or self._incidents.get(rollout["id"], "not judged"))

    def add_task(self, rate: PassRate, task: Task, slots: list[str]) -> None:
        passes = []
        for slot in slots:
            rollout = self._rollouts.get(slot)
            if rollout is None or rollout["resolved"] is None:
                rate.errors[self._why_unlabelled(task, slot)] += 1
                continue
            rate.suspect += bool(rollout["suspect"])
            passes.append(rollout["resolved"] and not rollout["suspect"])
        rate.tasks += 1
        rate.resolved += passes.count(True)
        rate.unresolved += passes.count(False)
        if passes:
            rate.task_rates.append(fmean(passes))


def pass_rates(recipe: Recipe, selection: Selection) -> list[PassRate]:
    """Only the recipe's own slots count, whatever else the store holds."""
    results = _Results(Store(recipe.store))
    identity = identities(recipe)
    rates = {
        (source.name, policy.name): PassRate(source.name, policy.name)
        for source in recipe.sources
        for policy in recipe.policies_of(source)
    }
    for source, task in selection:
        for policy in recipe.policies_of(source):
            slots = [slot_key(task, identity[policy.name], sample) for sample in range(recipe.samples_of(source))]
            results.add_task(rates[source.name, policy.name], task, slots)
    return list(rates.values())
