"""The filters on the training split that need no token count. A row is counted under the first reason that fits."""

from collections.abc import Collection

import polars as pl

from swerm.recipe import Mix
from swerm.records import upstream_repo

UNSOLVED = "no attempt solved the task"


def filter_training(
    rows: pl.DataFrame, mix: Mix, unusable: Collection[str], benchmark: Collection[str]
) -> tuple[pl.DataFrame, dict[str, int]]:
    """The rows that may be trained on, and the drops. `benchmark` holds the task ids to keep out."""
    held, train = rows.filter(pl.col("split") != "train"), rows.filter(pl.col("split") == "train")
    task = pl.col("task")
    solved = rows.filter("resolved")["task"].implode()
    excluded_repos = {upstream_repo(name) for name in benchmark} - {""} if mix.exclude_by == "repo" else set()
    reasons = {
        "also in a held-out split": pl.col("group").is_in(held["group"].implode()) | task.is_in(held["task"].implode()),
        "in an excluded benchmark": task.is_in([n.lower() for n in benchmark])
        | pl.col("repo").is_in([*excluded_repos]),
        "unusable task": task.is_in([name.lower() for name in unusable]),
        "duplicate": pl.col("id") != pl.col("id").min().over("content"),
        UNSOLVED: ~task.is_in(solved) & mix.drop_unsolved_tasks,
    }
    drops = {}
    for reason, dropped in reasons.items():
        before, train = len(train), train.filter(~dropped)
        drops[reason] = before - len(train)
    return train, drops
