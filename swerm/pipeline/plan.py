"""Which rollouts are still wanted: the recipe's slots, less the stored ones."""

from collections import Counter, defaultdict
from dataclasses import dataclass

import polars as pl

from swerm import index
from swerm.pipeline.tasks import Selection
from swerm.recipe import Policy, Recipe, Source
from swerm.records import Task
from swerm.store import Store


@dataclass(frozen=True, slots=True)
class Slot:
    policy: Policy
    sample: int
    key: str


@dataclass
class TaskPlan:
    source: Source
    task: Task
    slots: list[Slot]
    """Each policy's first sample, then each one's second, so that `give_up_after` gives all of them a try."""
    tries: int
    solved: bool


def plan(recipe: Recipe, selection: Selection, store: Store) -> list[TaskPlan]:
    stored = index.labelled(store, "instance_id").filter(pl.col("slot") != "")
    filled = set(stored["slot"].to_list())
    judged = stored.drop_nulls("resolved").group_by("instance_id").agg(pl.len(), pl.col("resolved").any())
    history = defaultdict(lambda: (0, False), {name: (tries, solved) for name, tries, solved in judged.rows()})
    fingerprints = {policy.name: policy.fingerprint for policy in recipe.policies}
    plans = []
    for source, task in selection:
        slots = [
            Slot(policy, sample, key)
            for sample in range(recipe.samples_of(source))
            for policy in recipe.policies_of(source)
            if (key := f"{task.instance_id}/{fingerprints[policy.name]}/{sample}") not in filled
        ]
        if slots:
            plans.append(TaskPlan(source, task, slots, *history[task.instance_id]))
    return plans


def rollouts_by_policy(plans: list[TaskPlan]) -> Counter[str]:
    return Counter(slot.policy.name for task_plan in plans for slot in task_plan.slots)
