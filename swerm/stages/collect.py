"""The stage of live rollouts."""

import logging
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from swerm.collectors.rollouts.plan import Tally, identities, next_run, plan, rollouts_by_policy
from swerm.collectors.rollouts.scaffolds import pinned, scaffold_of
from swerm.collectors.rollouts.unjudged import retire_unjudged
from swerm.collectors.tasks import Selection
from swerm.errors import UserError, require_extra
from swerm.labelers.grader import Grader
from swerm.recipe import Policy, Recipe
from swerm.sandboxes import open_engine
from swerm.stages.discard import retire_idle_rollouts
from swerm.stages.label import label
from swerm.store import Store, index
from swerm.store.lease import Lease

logger = logging.getLogger(__name__)
# For an estimate, until the store has rollouts of the policy: 40 steps whose context grows to 50,000 tokens.
ASSUMED_TOKENS = (1_000_000, 10_000)


@dataclass(frozen=True)
class PolicyEstimate:
    policy: str
    rollouts: int
    tokens: int
    dollars: float | None
    """With no cache discount. None where the policy has no price."""
    is_measured: bool
    """Whether the tokens are estimated from the policy's stored rollouts, and not assumed."""


@dataclass(frozen=True)
class Estimate:
    """The work that a collection has left."""

    tasks: int
    images: int
    policies: list[PolicyEstimate]


@dataclass(frozen=True)
class Collected:
    rollouts: Tally | None
    """None if every rollout was already stored."""
    late_labels: Tally | None = None
    """For the rollouts that an earlier run stored but could not label, if there were any."""

    @property
    def failures(self) -> int:
        return sum(tally.failures for tally in (self.rollouts, self.late_labels) if tally)


def check_policies(recipe: Recipe) -> None:
    require_extra("agent", "Rolling out")
    from swerm.collectors.rollouts.gateway.prices import price
    from swerm.collectors.rollouts.gateway.upstreams import check_upstream

    for policy in recipe.policies:
        check_upstream(policy)
        scaffold_of(policy)
        if recipe.collect.budget_usd and price(policy) is None:
            raise UserError(
                f"budget_usd needs the price of policy {policy.name}. Give it usd_per_million = [in, out], "
                "or use budget_tokens."
            )


def _with_policies(recipe: Recipe, change: Callable[[Policy], Policy]) -> Recipe:
    return recipe.model_copy(update={"policies": tuple(map(change, recipe.policies))})


def _pinned_if_present(policy: Policy) -> Policy:
    """An estimate is wanted before an agent's files are fetched, just as before its key is."""
    if policy.scaffold_folder and not Path(policy.scaffold_folder).exists():
        logger.warning(f"Policy {policy.name} cannot run until its scaffold is in {policy.scaffold_folder}.")
        return policy.model_copy(update={"scaffold_version": policy.scaffold_version or "absent"})
    return pinned(policy)


def dry_run(recipe: Recipe, selection: Selection) -> Estimate:
    require_extra("agent", "Estimating the cost")
    from swerm.collectors.rollouts.gateway.prices import price

    recipe = _with_policies(recipe, _pinned_if_present)
    store = Store(recipe.store, create=True)
    plans = next_run(plan(recipe, selection, store), recipe.collect)
    plans = [task_plan for task_plan in plans if not task_plan.unusable]
    stored = index.trajectories(store, "policy", "prompt_tokens", "completion_tokens").filter(pl.col("slot") != "")
    means = stored.group_by("policy").agg(pl.col("prompt_tokens", "completion_tokens").mean())
    measured = {name: tokens for name, *tokens in means.rows()}
    counts = rollouts_by_policy(plans)
    estimates = []
    for policy in recipe.policies:
        rollouts = counts[policy.name]
        tokens_in, tokens_out = (rollouts * mean for mean in measured.get(policy.name, ASSUMED_TOKENS))
        prices = price(policy)
        dollars = (prices[0] * tokens_in + prices[1] * tokens_out) / 1e6 if prices else None
        tokens = int(tokens_in + tokens_out)
        estimates.append(PolicyEstimate(policy.name, rollouts, tokens, dollars, policy.name in measured))
    images = {task_plan.task.image for task_plan in plans}
    return Estimate(len(plans), len(images), estimates)


def roll_out_here(recipe: Recipe, selection: Selection, check_lease: Callable[[], None]) -> Tally:
    """Fills the selection's empty slots with this machine's engine."""
    from swerm.collectors.rollouts.scheduler import Collection

    store = Store(recipe.store, create=True)
    if not (plans := plan(recipe, selection, store)):
        return Tally()
    workers = recipe.label.workers + sum(policy.concurrency for policy in recipe.policies)
    with open_engine(recipe.sandbox, workers) as engine:
        collection = Collection(recipe, Grader(store, engine, recipe.label), plans, check_lease)
        collection.run()
    return collection.tally


def _claimed(recipe: Recipe, selection: Selection) -> dict[str, set[str]]:
    """The tasks that each policy may be rolled out on. Recipes that share none of these can run side by side."""
    identity = identities(recipe)
    tasks = defaultdict(set)
    for source, task in selection:
        if recipe.samples_of(source):
            for policy in recipe.policies_of(source):
                tasks[identity[policy.name]].add(task.instance_id)
    return tasks


def fill_slots(recipe: Recipe, selection: Selection, execute: Callable[..., Tally] = roll_out_here) -> Collected:
    store = Store(recipe.store, create=True)
    recipe = _with_policies(recipe, pinned)
    with Lease(store, _claimed(recipe, selection)) as lease:
        retire_idle_rollouts(store)
        retire_unjudged(store, recipe, selection)
        plans = next_run(plan(recipe, selection, store), recipe.collect)
        if not plans:
            return Collected(None)
        check_policies(recipe)
        wanted = [(task_plan.source, task_plan.task) for task_plan in plans]
        with store.kept_compact():
            tally = execute(recipe, wanted, check_lease=lease.check)
    return Collected(tally)


def collect(recipe: Recipe, selection: Selection) -> Collected:
    """Fills the empty slots, and labels the rollouts that an earlier run stored but could not label."""
    stored = index.labelled(Store(recipe.store, create=True), "instance_id")
    never_judged = stored.filter(pl.col("slot") != "", pl.col("label_revision").is_null())
    names = set(never_judged["instance_id"])
    unfinished = [(source, task) for source, task in selection if task.instance_id in names]
    rollouts = fill_slots(recipe, selection).rollouts
    return Collected(rollouts, label(recipe, unfinished) if unfinished else None)
