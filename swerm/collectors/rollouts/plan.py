"""Which rollouts are still wanted: the recipe's slots, less the stored ones."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import product

import polars as pl

from swerm.collectors.rollouts.scaffolds import identity_of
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
        if self.give_up_after is None or self.solved:
            return len(self.slots)
        return max(0, self.give_up_after - self.tries - under_way)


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


def slot_key(task: Task, policy_identity: str, sample: int) -> str:
    return f"{task.instance_id}/{policy_identity}/{sample}"


def identities(recipe: Recipe) -> dict[str, str]:
    """Each policy's identity, by its name."""
    return {policy.name: identity_of(policy) for policy in recipe.policies}


def _tries_by_task(rollouts: pl.DataFrame) -> dict[str, tuple[int, bool]]:
    """How many rollouts of each task were judged, and whether any solved it. A flagged cheat solves nothing."""
    is_honest_pass = pl.col("resolved") & (pl.col("suspect").fill_null("") == "")
    judged = rollouts.drop_nulls("resolved").group_by("instance_id").agg(pl.len(), is_honest_pass.any())
    return {instance_id: (tries, solved) for instance_id, tries, solved in judged.rows()}


def _give_up_after(recipe: Recipe, source: Source, task: Task) -> int | None:
    """A held-out task is never given up, since that would bias its figures."""
    limit = recipe.collect.give_up_after
    if limit is None or source.split == "test" or is_held_out(task, recipe.mix):
        return None
    return limit


def plan(recipe: Recipe, selection: Selection, store: Store) -> list[TaskPlan]:
    """Leaves out the tasks that were given up."""
    rollouts = index.labelled(store, "instance_id").filter(pl.col("slot") != "")
    filled = set(rollouts["slot"].to_list())
    discarded = Counter(store.columns(Retirement, "trajectory_id", "slot").unique()["slot"].to_list())
    history = _tries_by_task(rollouts)
    identity = identities(recipe)
    failed_controls = dict(index.failed_controls(store).select("instance_id", "basis").rows())
    plans = []
    for source, task in selection:
        slots = []
        for sample, policy in product(range(recipe.samples_of(source)), recipe.policies_of(source)):
            key = slot_key(task, identity[policy.name], sample)
            if key not in filled:
                slots.append(Slot(policy, sample, key, discarded[key]))
        tries, solved = history.get(task.instance_id, (0, False))
        failed_with = failed_controls.get(task.instance_id)
        unusable = failed_with is not None and failed_with == inputs_hash(task, recipe.label, recipe.sandbox)
        task_plan = TaskPlan(source, task, slots, tries, solved, _give_up_after(recipe, source, task), unusable)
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
