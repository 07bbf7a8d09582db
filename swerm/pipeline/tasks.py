"""The tasks that a recipe's sources select."""

from collections import Counter
from fnmatch import fnmatchcase

from swerm.console import warn
from swerm.labelers.parsers import PARSERS
from swerm.recipe import Recipe, Source
from swerm.records import Control, Task, fingerprint, upstream_repo
from swerm.sources import load_tasks
from swerm.store import Store

Selection = list[tuple[Source, Task]]


def _select(source: Source, seed: int, for_rollouts: bool, begun: set[str]) -> list[Task]:
    def named(name: str) -> bool:
        return not source.instance_ids or any(fnmatchcase(name.lower(), glob.lower()) for glob in source.instance_ids)

    found = load_tasks(source.tasks, named)
    repos = set(map(upstream_repo, source.repos))
    skipped, tasks = Counter(found.refused.values()), []
    for task in found.tasks.values():
        if repos and task.repo not in repos:
            continue
        if task.parser not in PARSERS:
            skipped[f"no parser `{task.parser}`"] += 1
        elif for_rollouts and not task.statement:
            skipped["no statement"] += 1
        else:
            tasks.append(task)
    # A hash keeps a small sample inside a larger one. Tasks that were begun keep their places as the source grows.
    tasks.sort(key=lambda task: (task.instance_id not in begun, fingerprint(seed, task.instance_id)))
    tasks = tasks[: source.limit]
    warn(
        f"Source {source.name}: {len(tasks):,} tasks" + "".join(f"; skipped {n:,}: {why}" for why, n in skipped.items())
    )
    return tasks


def select_tasks(recipe: Recipe) -> Selection:
    """In image order. A task that two sources hold belongs to the held-out one, or else to the first."""
    chosen: dict[str, tuple[Source, Task]] = {}
    begun = set()
    if any(source.limit for source in recipe.sources):
        begun = set(Store(recipe.store, create=True).columns(Control, "instance_id")["instance_id"])
    for source in sorted(recipe.sources, key=lambda source: source.split != "test"):
        for task in _select(source, recipe.seed, bool(recipe.policies_of(source) and recipe.samples_of(source)), begun):
            chosen.setdefault(task.instance_id.lower(), (source, task))
    return sorted(chosen.values(), key=lambda pair: (pair[1].image, pair[1].instance_id))
