"""Splits by a hash of the repository, whatever the seed, so that a split holds as the store grows."""

import polars as pl

from swerm.errors import UserError
from swerm.recipe import Mix
from swerm.records import Task, fingerprint, upstream_repo

DEFAULT_SHARE = 0.1


def _position(group: str) -> float:
    return int(fingerprint("split", group), 16) / 16**32


def _in_validation(group: str, mix: Mix) -> bool:
    named = {name.lower() for name in mix.validation_repos} | set(map(upstream_repo, mix.validation_repos))
    share = (0 if named else DEFAULT_SHARE) if mix.validation_share is None else mix.validation_share
    return group in named or _position(group) < share


def is_held_out(task: Task, mix: Mix) -> bool:
    return _in_validation((mix.split_by == "repo" and task.repo) or task.instance_id.lower(), mix)


def assign(rows: pl.DataFrame, mix: Mix) -> tuple[pl.DataFrame, list[str]]:
    """Adds `group` and `split`. Also returns the groups to pin, if some had to be added to validation."""
    by_repo = (pl.col("repo") != "") & pl.lit(mix.split_by == "repo")
    rows = rows.with_columns(group=pl.when(by_repo).then("repo").otherwise("task"))
    tested = rows.filter("held_out")["group"].unique().implode()
    others = rows.filter(~pl.col("held_out") & ~pl.col("group").is_in(tested))
    classes = {group: set(seen) for group, seen in others.group_by("group").agg(pl.col("resolved").unique()).rows()}
    for value, kind in ((True, "resolved"), (False, "unresolved")):
        if not any(value in seen for seen in classes.values()):
            raise UserError(
                f"The store has no {kind} trajectory to train on, and a reward model needs both kinds. "
                "Import or collect more runs, with their results; `swerm status` shows what is there."
            )
    order = sorted(classes, key=_position)
    chosen = {group for group in order if _in_validation(group, mix)}
    added = False
    for value in (True, False):
        if not any(value in classes[group] for group in chosen):
            for group in (group for group in order if value in classes[group]):
                if set().union(*(classes[other] for other in order if other not in chosen | {group})) == {True, False}:
                    chosen.add(group)
                    added = True
                    break
    if not chosen and tested.explode().drop_nulls().is_empty():
        raise UserError(
            f"The labelled trajectories are from {len(order)} {'repositories' if mix.split_by == 'repo' else 'tasks'}, "
            'too few to hold one out. Add others, or set split_by = "task" under [mix].'
        )
    split = pl.when(pl.col("held_out")).then(pl.lit("test")).when(pl.col("group").is_in(list(chosen)))
    rows = rows.with_columns(split=split.then(pl.lit("validation")).otherwise(pl.lit("train")))
    return rows, sorted(chosen) if added else []
