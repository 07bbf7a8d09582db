"""Rollouts that lack a verdict and can get none, because only their sandbox could be judged and it is gone."""

import logging
from collections import Counter

import polars as pl

from swerm.collectors.rollouts.plan import identities, slot_key
from swerm.collectors.tasks import Selection
from swerm.labelers.judges import JUDGES
from swerm.recipe import Recipe
from swerm.records import Incident, Retirement, Task
from swerm.store import Store, index

logger = logging.getLogger(__name__)


def _tasks_by_slot(recipe: Recipe, selection: Selection) -> dict[str, Task]:
    identity = identities(recipe)
    return {
        slot_key(task, identity[policy.name], sample): task
        for source, task in selection
        if not JUDGES[task.judge].judges_stored_work
        for policy in recipe.policies_of(source)
        for sample in range(recipe.samples_of(source))
    }


def retire_unjudged(store: Store, recipe: Recipe, selection: Selection) -> None:
    """Empties the slots of such rollouts, so that they are filled again. Their records stay.

    The caller holds the recipe's lease. Other slots are left alone, since another run may be about to judge them.
    """
    tasks = _tasks_by_slot(recipe, selection)
    if not tasks:
        return
    # These errors came of the agent's own work. Another try would favour the agents that cause them.
    final_errors = set(store.columns(Incident, "subject", "final").filter(pl.col("final"))["subject"])
    rollouts = index.labelled(store).filter(pl.col("slot").is_in(list(tasks)))
    retirements = []
    for name, slot, revision, verdict_key in rollouts.select("id", "slot", "label_revision", "verdict_key").rows():
        task = tasks[slot]
        if revision is None and name not in final_errors:
            retirements.append(Retirement(name, "it got no verdict while its sandbox lived", slot))
        elif verdict_key and JUDGES[task.judge].is_outdated(task, verdict_key):
            retirements.append(Retirement(name, "its task's tests have changed", slot))
    store.add(retirements)
    for reason, count in Counter(retirement.reason for retirement in retirements).items():
        logger.warning(f"{count:,} x a stored rollout is run again: {reason}")
