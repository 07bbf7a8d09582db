"""Spreads a stage over Ray nodes. Each uses its own Docker engine, and writes straight to the store."""

from collections import deque
from collections.abc import Callable
from functools import partial
from itertools import groupby
from typing import Any

import ray
from prefect import task
from prefect.cache_policies import NO_CACHE
from prefect.futures import as_completed
from prefect_ray import RayTaskRunner
from prefect_ray.context import remote_options
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from swerm.collectors.rollouts.plan import BUDGET_SPENT, Executor, Tally
from swerm.collectors.tasks import Selection
from swerm.errors import UserError
from swerm.recipe import Cluster, Recipe
from swerm.sandboxes import open_engine
from swerm.support.parallel import by_size
from swerm.support.progress import Progress


@task(name="job", cache_policy=NO_CACHE, persist_result=False)
def _job(work: Callable[[], Tally]) -> Tally:
    """If its node dies, Ray runs it again on another, where the store tells it what is left.

    The arguments come bound, so that Prefect does not walk through every task in search of its own futures.
    """
    return work()


def _images_on_disk(recipe: Recipe, images: list[str]) -> set[str]:
    with open_engine(recipe.sandbox, 1) as engine:
        return set(filter(engine.images.on_disk, images))


def _on(node: str) -> NodeAffinitySchedulingStrategy:
    return NodeAffinitySchedulingStrategy(node, soft=True)


def _live_nodes() -> list[str]:
    return sorted(node["NodeID"] for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU"))


def _queues(recipe: Recipe, selection: Selection, size: int) -> dict[str | None, deque[Selection]]:
    """Jobs by the node that has their images, or under None. An image's tasks stay together up to a job's size."""
    groups = {image: list(pairs) for image, pairs in groupby(selection, lambda pair: pair[1].image)}
    ask = ray.remote(_images_on_disk)
    answers = {node: ask.options(scheduling_strategy=_on(node)).remote(recipe, [*groups]) for node in _live_nodes()}
    held = {node: ray.get(answer) for node, answer in answers.items()}
    placed: dict[str | None, Selection] = {node: [] for node in [*held, None]}
    for image, pairs in groups.items():
        holders = [node for node in held if image in held[node]]
        least_busy = min(holders, key=lambda node: len(placed[node]), default=None)
        placed[least_busy].extend(pairs)
    return {node: deque(by_size(pairs, lambda _: 1, size)) for node, pairs in placed.items()}


def _with_budget_share(recipe: Recipe, spent: Tally, nodes: int) -> Recipe:
    limits = recipe.collect
    left = {
        "budget_usd": limits.budget_usd and (limits.budget_usd - spent.cost) / nodes,
        "budget_tokens": limits.budget_tokens and max(1, (limits.budget_tokens - spent.tokens) // nodes),
    }
    return recipe.model_copy(update={"collect": limits.model_copy(update=left)})


def _spread(runner: Any, here: Executor, recipe: Recipe, selection: Selection, size: int) -> Tally:
    """One job a node at a time. A node takes its own images first, then those that nobody has, then the others'."""
    queues = _queues(recipe, selection, size)
    tally = Tally()
    progress = Progress("Tasks", len(selection))
    running: dict[Any, tuple[str, Selection]] = {}
    while running or (any(queues.values()) and not tally.spends(recipe.collect)):
        nodes = _live_nodes()
        busy_nodes = {node for node, _ in running.values()}
        for node in set(nodes) - busy_nodes:
            queue = queues.get(node) or queues[None] or max(queues.values(), key=len)
            if queue and not tally.spends(recipe.collect):
                job = queue.popleft()
                work = partial(here, _with_budget_share(recipe, tally, len(nodes)), job)
                with remote_options(scheduling_strategy=_on(node), num_cpus=0):
                    running[runner.submit(_job, {"work": work})] = node, job
        if not running:
            raise UserError("The Ray cluster has no live node with a CPU. Start one, and run again.")
        done = next(as_completed(list(running)))
        node, job = running.pop(done)
        result = done.result()
        tally += result
        if result.not_run[BUDGET_SPENT] and not tally.spends(recipe.collect):  # It had only its share of the budget.
            tally.not_run[BUDGET_SPENT] -= result.not_run[BUDGET_SPENT]
            queues.setdefault(node, deque()).appendleft(job)
        else:
            progress.advance(len(job))
    return tally


def on_ray(here: Callable[..., Tally], cluster: Cluster) -> Callable[..., Tally]:
    """`here` on each node. Its keyword arguments are sent along."""

    def execute(recipe: Recipe, selection: Selection, **arguments: Any) -> Tally:
        if not selection:
            return Tally()
        # Given "auto" as its own address, the runner would start a cluster of one node where it finds none.
        options = {"address": cluster.address, "log_to_driver": False, "logging_level": "error"}
        try:
            with RayTaskRunner(init_kwargs=options) as runner:
                return _spread(runner, partial(here, **arguments), recipe, selection, cluster.tasks_per_job)
        except ConnectionError as error:
            raise UserError(
                f"No Ray cluster answers at {cluster.address}: {error} Start one with `ray start`."
            ) from None

    return execute
