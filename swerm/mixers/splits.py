"""Splits by a hash of the repository, whatever the seed, so that a split holds as the store grows."""

import polars as pl

from swerm.errors import UserError
from swerm.mixers.spelling import repo_key
from swerm.recipe import Mix
from swerm.records import Task, fingerprint
from swerm.support.task_ids import canonical_id

DEFAULT_SHARE = 0.1
BOTH_LABELS = {True, False}


def _position(group: str) -> float:
    """A number from 0 to 1 that depends on the name alone."""
    return int(fingerprint("split", group), 16) / 16**32


def _named(mix: Mix) -> set[str]:
    return {spelling for name in mix.validation_repos for spelling in (name.lower(), repo_key(name))}


def _in_validation(groups: list[str], mix: Mix) -> set[str]:
    named = _named(mix)
    share = mix.validation_share
    if share is None:
        share = 0 if named else DEFAULT_SHARE
    # A bare name, on either side, stands for the repository of that name.
    bare_names = {name.rpartition("/")[2] for name in named}
    return {
        group
        for group in groups
        if group in named or group in bare_names or group.rpartition("/")[2] in named or _position(group) < share
    }


def is_held_out(task: Task, mix: Mix) -> bool:
    group = task.repo if mix.split_by == "repo" and task.repo else canonical_id(task.instance_id)
    return bool(_in_validation([group], mix))


def _group(mix: Mix) -> pl.Expr:
    """What goes into a split as a whole: a repository, or else a task.

    Some exports give each attempt an id of its own and no repository. Their issue's text keeps those together.
    """
    task, has_repo = pl.col("task"), pl.col("repo") != ""
    goes_by_text = ~has_repo & pl.col("issue").is_not_null() & ~task.is_in(list(_named(mix)))
    first_id = task.filter(goes_by_text).min().over("issue")
    by_repo = pl.when(has_repo & pl.lit(mix.split_by == "repo")).then("repo")
    return by_repo.when(goes_by_text).then(first_id).otherwise(task)


def _labels_by_group(rows: pl.DataFrame) -> dict[str, set[bool]]:
    """Of the groups that no test task is in."""
    tested = rows.filter("held_out")["group"].unique().implode()
    others = rows.filter(~pl.col("group").is_in(tested)).drop_nulls("resolved")
    labels = {group: set(seen) for group, seen in others.group_by("group").agg(pl.col("resolved").unique()).rows()}
    for value, kind in ((True, "resolved"), (False, "unresolved")):
        if not any(value in seen for seen in labels.values()):
            outside = " outside the test split and its repositories" if rows["held_out"].any() else ""
            raise UserError(
                f"The store has no {kind} trajectory to train on{outside}, and a reward model needs both kinds. "
                "Import or collect more runs, with their results; `swerm status` shows what is there."
            )
    return labels


def _groups_to_add(labels: dict[str, set[bool]], chosen: set[str]) -> set[str]:
    """The first groups in hash order that give validation a label which it lacks, and leave training both."""
    added: set[str] = set()
    rest = sorted(labels.keys() - chosen, key=_position)
    for value in (True, False):
        if any(value in labels[group] for group in chosen | added):
            continue
        for group in (group for group in rest if value in labels[group]):
            left = (labels[other] for other in rest if other != group and other not in added)
            if set().union(*left) == BOTH_LABELS:
                added.add(group)
                break
    return added


def assign(rows: pl.DataFrame, mix: Mix) -> tuple[pl.DataFrame, list[str]]:
    """Adds `group` and `split`, to unlabelled rows too. Also returns the groups to pin, if validation had to grow."""
    rows = rows.with_columns(group=_group(mix))
    labels = _labels_by_group(rows)
    chosen = _in_validation(list(labels), mix)
    added = _groups_to_add(labels, chosen)
    chosen |= added
    if not chosen and rows.filter("held_out").drop_nulls("resolved").is_empty():
        groups = "repositories" if mix.split_by == "repo" else "tasks"
        raise UserError(
            f"The labelled trajectories are from {len(labels)} {groups}, "
            'too few to hold one out. Add others, or set split_by = "task" under [mix].'
        )
    # A group with no label yet will be in validation once it has one, so it is held out from now on.
    waiting = rows.filter(pl.col("resolved").is_null()).join(rows.drop_nulls("resolved"), "group", "anti")
    validation = chosen | _in_validation(waiting["group"].unique().to_list(), mix)
    split = pl.when(pl.col("held_out")).then(pl.lit("test")).when(pl.col("group").is_in(list(validation)))
    rows = rows.with_columns(split=split.then(pl.lit("validation")).otherwise(pl.lit("train")))
    return rows, sorted(chosen) if added else []
