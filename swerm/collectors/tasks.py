"""The tasks that a recipe's sources select."""

import heapq
import logging
from collections import defaultdict
from collections.abc import Iterator
from fnmatch import fnmatchcase

from swerm.labelers import runners
from swerm.recipe import Recipe, Source
from swerm.records import Control, Task, fingerprint, upstream_repo
from swerm.sources import stream_tasks
from swerm.store import Store
from swerm.support.task_ids import canonical_id

logger = logging.getLogger(__name__)

_NAMES_SHOWN = 5

Selection = list[tuple[Source, Task]]


def _why_unfit(task: Task, for_rollouts: bool) -> str:
    if for_rollouts and not task.statement:
        return "no statement"
    return runners.refusal(task.parser) if task.judge == "listed tests" else ""


def _describe_skipped(reasons: dict[str, str]) -> str:
    """For each reason, how many tasks it holds for, and the first few of them."""
    names: dict[str, list[str]] = defaultdict(list)
    for name, reason in reasons.items():
        names[reason].append(name)
    parts = []
    for reason, skipped in names.items():
        more = ", ..." if len(skipped) > _NAMES_SHOWN else ""
        parts.append(f"; skipped {len(skipped):,}: {reason} ({', '.join(skipped[:_NAMES_SHOWN])}{more})")
    return "".join(parts)


def _select(source: Source, seed: int, for_rollouts: bool, begun: set[str]) -> list[Task]:
    """Holds no more than `limit` tasks at a time: all of a large source takes gigabytes."""
    repos = set(map(upstream_repo, source.repos))
    globs = list(map(canonical_id, source.instance_ids))
    refused: dict[str, str] = {}
    unfit: dict[str, str] = {}

    def is_wanted(name: str) -> bool:
        is_named = not globs or any(fnmatchcase(canonical_id(name), glob) for glob in globs)
        return is_named and name not in refused

    def fit_tasks() -> Iterator[Task]:
        for task in stream_tasks(source.tasks, is_wanted, refused):
            if repos and task.repo not in repos:
                continue
            reason = _why_unfit(task, for_rollouts)
            if reason:
                unfit[task.instance_id] = reason
            else:
                yield task

    def rank(task: Task) -> tuple[bool, str]:
        """A hash keeps a small sample inside a larger one. Begun tasks keep their places as the source grows."""
        return task.instance_id not in begun, fingerprint(seed, task.instance_id)

    def best() -> list[Task]:
        return heapq.nsmallest(source.limit, fit_tasks(), rank) if source.limit else list(fit_tasks())

    tasks = best()
    if source.limit and any(task.instance_id in refused for task in tasks):
        tasks = best()  # A later row contradicted one of them, so its place goes to the next.
    tasks = [task for task in tasks if task.instance_id not in refused]
    logger.warning(f"Source {source.name}: {len(tasks):,} tasks{_describe_skipped(unfit | refused)}")
    return tasks


def select_tasks(recipe: Recipe, store: Store | None = None) -> Selection:
    """In image order. A task that two sources hold belongs to the held-out one, or else to the first."""
    chosen: dict[str, tuple[Source, Task]] = {}
    begun = set()
    if any(source.limit for source in recipe.sources):
        store = store or Store(recipe.store, create=True)
        begun = set(store.columns(Control, "instance_id")["instance_id"])
    for source in sorted(recipe.sources, key=lambda source: source.split != "test"):
        for_rollouts = bool(recipe.policies_of(source) and recipe.samples_of(source))
        for task in _select(source, recipe.seed, for_rollouts, begun):
            chosen.setdefault(canonical_id(task.instance_id), (source, task))
    return sorted(chosen.values(), key=lambda pair: (pair[1].image, pair[1].instance_id))
