"""Rollouts that were stored, but whose sandbox was gone before it was judged."""

import logging

import polars as pl

from swerm.collectors.rollouts.plan import identities, slot_key
from swerm.collectors.tasks import Selection
from swerm.labelers.judges import JUDGES
from swerm.recipe import Recipe
from swerm.records import Incident, Retirement
from swerm.store import Store, index

logger = logging.getLogger(__name__)


def retire_unjudged(store: Store, recipe: Recipe, selection: Selection) -> None:
    """Empties the slots of those that nothing can judge any more, so that they are filled again. Their records stay.

    The caller holds the recipe's lease. Other slots are left alone, since another run may be about to judge them.
    """
    identity = identities(recipe)
    slots = [
        slot_key(task, identity[policy.name], sample)
        for source, task in selection
        if not JUDGES[task.judge].judges_stored_work
        for policy in recipe.policies_of(source)
        for sample in range(recipe.samples_of(source))
    ]
    if not slots:
        return
    unjudged = index.labelled(store).filter(pl.col("slot").is_in(slots), pl.col("label_revision").is_null())
    # These were judged, and the error came of the agent's own work. Another try would favour the agents that cause one.
    final_errors = store.columns(Incident, "subject", "final").filter(pl.col("final"))["subject"]
    unjudged = unjudged.filter(~pl.col("id").is_in(final_errors.implode()))
    reason = "its sandbox was gone before it had a verdict"
    store.add([Retirement(name, reason, slot) for name, slot in unjudged.select("id", "slot").rows()])
    if len(unjudged):
        logger.warning(f"{len(unjudged):,} stored rollouts got no verdict while their sandboxes lived. They run again.")
