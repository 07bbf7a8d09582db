"""Chooses the training rows for a ratio, a total and weights.

Rows are dealt into units that each have the wanted ratio, and the units are put in one order. A split is the start of
that order, so a smaller split lies inside a larger one.
"""

from math import gcd

import polars as pl

from swerm.errors import UserError
from swerm.recipe import Mix
from swerm.support.names import public_name

_LABEL = pl.col("resolved")


def _unit(mix: Mix) -> tuple[int, int]:
    yes, no = (1, 1) if mix.ratio == "natural" else mix.ratio
    return yes // gcd(yes, no), no // gcd(yes, no)


def _place(groups: list[str], mix: Mix) -> pl.Expr:
    """A row's place in its group, counted in units. The rows must be in rank order."""
    if mix.ratio == "natural":
        return pl.int_range(pl.len()).over(groups) + 0.5
    yes, no = _unit(mix)
    return (pl.int_range(pl.len()).over([*groups, "resolved"]) + 0.5) / pl.when(_LABEL).then(yes).otherwise(no)


def cap(rows: pl.DataFrame, mix: Mix) -> pl.DataFrame:
    """At most `per_task` rows of a task, as near to the ratio as they can be."""
    if mix.per_task is None:
        return rows
    ordered = rows.sort("rank").sort(_place(["task"], mix), maintain_order=True)
    return ordered.filter(pl.int_range(pl.len()).over("task") < mix.per_task)


def largest(rows: pl.DataFrame, mix: Mix) -> pl.DataFrame:
    """The largest split that the pool allows, with the columns that give its order."""
    weights = {
        column: {public_name(name): value for name, value in given.items()}
        for column, given in (("policy", mix.policy_weights), ("source", mix.source_weights))
        if given
    }
    weight = pl.lit(1.0)
    for column, given in weights.items():
        if unknown := {name for name, value in given.items() if value} - set(rows[column].unique()):
            known = ", ".join(sorted(rows[column].unique()))
            raise UserError(f"{column}_weights names {min(unknown)}, which has no training rows. These have: {known}.")
        weight = weight * pl.col(column).replace_strict(given, default=1.0, return_dtype=pl.Float64)
    strata = [*dict.fromkeys(["everything", *weights, *filter(None, [mix.balance_within])])]
    yes, no = _unit(mix)
    units = pl.len() if mix.ratio == "natural" else pl.min_horizontal(_LABEL.sum() // yes, (~_LABEL).sum() // no)
    rows = rows.sort("rank").with_columns(everything=True, weight=weight).filter(pl.col("weight") > 0)
    rows = rows.with_columns(place=_place(strata, mix), units=units.over(strata), lot=pl.col("rank").min().over(strata))
    # Sainte-Laguë's rule: at every length, each stratum has its share. With no weights, that is its share of the pool.
    pace = pl.col("weight" if weights else "units")
    rows = rows.with_columns(turn=(pl.col("place").floor() + 0.5) / pace)
    available = pl.col("place") < pl.col("units")
    if weights:
        available &= pl.col("turn") < ((pl.col("units") + 0.5) / pace).min()
    return rows.filter(available)


def balance(rows: pl.DataFrame, mix: Mix, unsolved: int = 0) -> pl.DataFrame:
    """The chosen rows, in no order. `unsolved` rows were dropped because no attempt solved their task."""
    possible = largest(rows, mix)
    if len(possible) >= (mix.total or 1):
        chosen = possible.bottom_k(mix.total, by=["turn", "lot", "place", "rank"]) if mix.total else possible
        return chosen.select(rows.columns)
    yes, no = _unit(mix)
    strata = [column for column in ("policy", "source") if getattr(mix, f"{column}_weights")]
    counts = rows.group_by(strata or pl.lit("").alias("pool")).agg(yes=_LABEL.sum(), no=(~_LABEL).sum()).sort(pl.all())
    have = "; ".join(f"{' '.join(name)} {a:,} resolved and {b:,} unresolved".strip() for *name, a, b in counts.rows())
    short = "resolved" if rows["resolved"].sum() * no < (~rows["resolved"]).sum() * yes else "unresolved"
    ratio = "their natural rate" if mix.ratio == "natural" else f"{yes}:{no}"
    dropped = (
        f" {unsolved:,} rows were dropped because no attempt solved their task. Import more runs of the same tasks, "
        "or keep them: `swerm build --no-drop-unsolved-tasks`, or drop_unsolved_tasks = false under [mix]."
    )
    raise UserError(
        f"The pool cannot give {f'{mix.total:,}' if mix.total else 'any'} training rows at {ratio}"
        f"{f' within each {mix.balance_within}' if mix.balance_within else ''}: {len(possible):,} are possible. "
        f"It is short of {'rows' if mix.ratio == 'natural' else f'{short} rows'}, "
        f"with {have or 'none'} after the filters. "
        "Lower `total`, change the ratio or the weights, raise max_tokens, or collect more."
        + (dropped if unsolved and short == "unresolved" else "")
    )
