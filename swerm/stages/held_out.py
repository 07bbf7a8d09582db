"""The tasks that a recipe keeps out of training, and whether any would be left to train on."""

from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path

import polars as pl

from swerm.collectors.tasks import Selection, select_tasks
from swerm.errors import UserError
from swerm.mixers.held_out import NamedTask, as_rows, split_rows
from swerm.mixers.mix import indexed_rows
from swerm.mixers.spelling import repo_key
from swerm.recipe import Recipe, Source
from swerm.records import upstream_repo
from swerm.sources import task_rows
from swerm.store import MARKER, Store
from swerm.support.task_ids import canonical_id


def _tasks_in(location: str, *, is_test: bool) -> Iterator[NamedTask]:
    """Also the tasks that swerm cannot run. A bad row stops `exclude`, whereas a source names it when it is read."""
    for row in task_rows(location):
        if isinstance(row, UserError) or not row.get("instance_id"):
            if is_test:
                continue
            raise row if isinstance(row, UserError) else UserError(f"A row of {location} has no instance_id.")
        name = str(row["instance_id"]).strip()
        repo = repo_key(str(row.get("repo") or row.get("repo_name") or "")) or upstream_repo(name)
        yield NamedTask(name, repo, str(row.get("problem_statement") or ""), is_test)


def _tasks_of(source: Source, recipe: Recipe, store: Store | None) -> list[NamedTask]:
    if source.limit:
        selection = select_tasks(recipe.model_copy(update={"sources": (source,)}), store)
        return [NamedTask(task.instance_id, task.repo, task.statement, True) for _, task in selection]
    repos = set(map(repo_key, source.repos))
    globs = [canonical_id(glob) for glob in source.instance_ids or ["*"]]
    return [
        task
        for task in _tasks_in(source.tasks, is_test=True)
        if (not repos or task.repo in repos)
        and any(fnmatchcase(canonical_id(task.instance_id), glob) for glob in globs)
    ]


def _excluded(recipe: Recipe) -> list[NamedTask]:
    return [task for location in recipe.mix.exclude for task in _tasks_in(location, is_test=False)]


def named_tasks(recipe: Recipe, store: Store) -> list[NamedTask]:
    """The tasks of the recipe's test sources and of the benchmarks that it excludes."""
    tested = (source for source in recipe.sources if source.split == "test")
    return [task for source in tested for task in _tasks_of(source, recipe, store)] + _excluded(recipe)


def _open_if_there(location: str) -> Store | None:
    try:
        return Store(location)
    except UserError:
        if Path(location, MARKER).exists():
            raise
        return None


def check_split(recipe: Recipe, selection: Selection, *, imported: bool = False) -> None:
    """Raises UserError if the split must fail, however well the selected tasks' rollouts turn out. It writes nothing.

    Runs that are still to be imported can be of any repository. So a recipe with imports passes, unless `imported`.
    So does a recipe that builds no data set.
    """
    if recipe.goal != "dataset" or (recipe.imports and not imported):
        return
    rolled_out = [
        (source, task) for source, task in selection if recipe.policies_of(source) and recipe.samples_of(source)
    ]
    planned = as_rows([NamedTask(t.instance_id, t.repo, t.statement, s.split == "test") for s, t in rolled_out])
    planned = planned.with_columns(digest="planned-" + pl.col("digest"))
    rows = planned.drop("text").with_columns(resolved=pl.lit(None, pl.Boolean))
    store = _open_if_there(recipe.store)
    if store:
        rows = pl.concat([rows, indexed_rows(store, recipe).select(rows.columns)])
    # At best, each attempt that has no label yet stands for one of each kind.
    waiting = rows.filter(pl.col("resolved").is_null())
    rows = pl.concat([rows.drop_nulls("resolved"), *(waiting.with_columns(resolved=kind) for kind in (True, False))])
    tested = [NamedTask(t.instance_id, t.repo, t.statement, True) for s, t in selection if s.split == "test"]
    try:
        rows, _ = split_rows(rows, [planned.select("digest", task="text")], tested + _excluded(recipe), recipe.mix)
    except UserError as error:
        raise UserError(f"Even with every rollout done and labelled, the build would fail. {error}") from None
    if rows.filter(pl.col("barred").is_null(), split="train")["resolved"].n_unique() < 2:
        raise UserError(
            "Even with every rollout done and labelled, the build would fail: the held-out splits and `exclude` leave "
            'nothing to train on. Add tasks of other repositories, or set split_by = "task" under [mix].'
        )
