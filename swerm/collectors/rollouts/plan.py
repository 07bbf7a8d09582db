"""Which rollouts are still wanted: the recipe's slots, less the stored ones."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

import polars as pl

from swerm.collectors.tasks import Selection
from swerm.errors import Failure
from swerm.labelers.keys import inputs_hash
from swerm.labelers.labels import Outcome
from swerm.mixers.splits import is_held_out
from swerm.recipe import Collect, Policy, Recipe, Source
from swerm.records import Retirement, Task
from swerm.store import Store, index

BUDGET_SPENT = "the budget is spent"


@dataclass(frozen=True, slots=True)
class Slot:
    policy: Policy
    sample: int
    key: str
    discarded: int = 0
    """How many rollouts have filled it before, and were discarded."""

    @property
    def attempt(self) -> str:
        """Goes into a rollout's id, so that one which repeats a discarded rollout still counts."""
        return f"{self.key}#{self.discarded}" if self.discarded else self.key


@dataclass
class TaskPlan:
    source: Source
    task: Task
    slots: list[Slot]
    """Each policy's first sample, then each one's second, so that `give_up_after` gives all of them a try."""
    tries: int
    solved: bool
    give_up_after: int | None
    unusable: bool
    """Whether its controls failed when they last ran. Only the engine can tell whether its image has changed since."""

    def allowance(self, under_way: int) -> int:
        """How many more rollouts may start now."""
        limited = self.give_up_after is not None and not self.solved
        return max(0, (self.give_up_after or 0) - self.tries - under_way) if limited else len(self.slots)


@dataclass
class Tally:
    """What a run has done. Those of several machines add up."""

    outcomes: Counter[Outcome] = field(default_factory=Counter)
    not_run: Counter[str] = field(default_factory=Counter)
    rollouts: int = 0
    tokens: int = 0
    masked: int = 0
    cost: float = 0.0
    withdrawn: int = 0
    """How many labels were withdrawn because their tasks proved unusable."""

    @property
    def errors(self) -> Counter[Failure]:
        return Counter({outcome: count for outcome, count in self.outcomes.items() if isinstance(outcome, Failure)})

    @property
    def failures(self) -> int:
        """The number of errors that another run could mend."""
        return sum(count for failure, count in self.errors.items() if not failure.is_final)

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(**{name: value + getattr(other, name) for name, value in vars(self).items()})

    def spends(self, limits: Collect) -> bool:
        return self.cost >= (limits.budget_usd or math.inf) or self.tokens >= (limits.budget_tokens or math.inf)


Executor = Callable[[Recipe, Selection], Tally]
"""Does a stage's work on these tasks: on this machine, or spread over a cluster."""


def plan(recipe: Recipe, selection: Selection, store: Store) -> list[TaskPlan]:
    """Leaves out the tasks that were given up."""
    stored = index.labelled(store, "instance_id").filter(pl.col("slot") != "")
    filled = set(stored["slot"].to_list())
    discarded = Counter(store.columns(Retirement, "trajectory_id", "slot").unique()["slot"].to_list())
    judged = stored.drop_nulls("resolved").group_by("instance_id").agg(pl.len(), pl.col("resolved").any())
    history = {name: (tries, solved) for name, tries, solved in judged.rows()}
    wanted = {
        source.name: [
            (policy, sample, f"/{policy.fingerprint}/{sample}")
            for sample in range(recipe.samples_of(source))
            for policy in recipe.policies_of(source)
        ]
        for source in recipe.sources
    }
    failed_controls = dict(index.failed_controls(store).select("instance_id", "basis").rows())
    plans = []
    for source, task in selection:
        slots = [
            Slot(policy, sample, key, discarded[key])
            for policy, sample, suffix in wanted[source.name]
            if (key := task.instance_id + suffix) not in filled
        ]
        limit = recipe.collect.give_up_after
        if limit and (source.split == "test" or is_held_out(task, recipe.mix)):
            limit = None
        tries, solved = history.get(task.instance_id, (0, False))
        failed_basis = failed_controls.get(task.instance_id)
        unusable = failed_basis is not None and failed_basis == inputs_hash(task, recipe.label, recipe.sandbox)
        task_plan = TaskPlan(source, task, slots, tries, solved, limit, unusable)
        if slots and task_plan.allowance(0):
            plans.append(task_plan)
    return plans


def next_run(plans: list[TaskPlan], limits: Collect) -> list[TaskPlan]:
    """The tasks of one run. Unusable ones take none of its quota: they cost nothing, unless they have been mended."""
    usable = [task_plan for task_plan in plans if not task_plan.unusable]
    unusable = [task_plan for task_plan in plans if task_plan.unusable]
    return usable[: limits.tasks_per_run] + unusable


def rollouts_by_policy(plans: list[TaskPlan]) -> Counter[str]:
    return Counter(slot.policy.name for task_plan in plans if not task_plan.unusable for slot in task_plan.slots)
