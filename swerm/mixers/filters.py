"""The filters on the training split that need no token count. A row is counted under the first reason that fits."""

from collections.abc import Collection

import polars as pl

from swerm.mixers.held_out import EXCLUDED, IN_HELD_OUT_SPLIT, SAME_ISSUE
from swerm.mixers.spelling import task_key
from swerm.recipe import Mix

UNSOLVED = "no attempt solved the task"


def filter_training(rows: pl.DataFrame, mix: Mix, unusable: Collection[str]) -> tuple[pl.DataFrame, dict[str, int]]:
    """The rows that may be trained on, and the drops. `unusable` holds the ids of tasks whose controls failed."""
    task = pl.col("task")
    solved = rows.filter("resolved")["task"].implode()
    unusable_tasks = pl.select(task_key(pl.lit(pl.Series(list(unusable), dtype=pl.String)))).to_series()
    reasons = {reason: pl.col("barred").eq_missing(reason) for reason in (IN_HELD_OUT_SPLIT, SAME_ISSUE, EXCLUDED)}
    reasons |= {
        "unusable task": task.is_in(unusable_tasks.implode()),
        "duplicate": pl.col("id") != pl.col("id").min().over("content"),
        UNSOLVED: ~task.is_in(solved) & mix.drop_unsolved_tasks,
    }
    train = rows.filter(split="train")
    drops = {}
    for reason, dropped in reasons.items():
        kept = train.filter(~dropped)
        drops[reason] = len(train) - len(kept)
        train = kept
    return train, drops
