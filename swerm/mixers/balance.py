"""Chooses the training rows for a ratio, a total and weights.

The rows fall into *strata*: one for each combination of the columns that have weights or are balanced within. Each
stratum's rows are dealt into *units* that have the wanted ratio, such as two resolved rows and one unresolved. The
units of all strata are then put in one order. A split is the start of that order, so a smaller split lies inside a
larger one.
"""

from math import gcd

import polars as pl

from swerm.errors import UserError
from swerm.recipe import Mix
from swerm.support.names import public_name

_RESOLVED = pl.col("resolved")
_ORDER = ["priority", "stratum_rank", "place", "rank"]
"""Where units of two strata are due together, the seed decides through `stratum_rank`."""
Weights = dict[str, dict[str, float]]
"""By column, and then by the name in that column."""


def cap_per_task(rows: pl.DataFrame, mix: Mix) -> pl.DataFrame:
    """At most `per_task` rows of a task, as near to the ratio as they can be."""
    if mix.per_task is None:
        return rows
    ordered = rows.sort("rank").sort(_place_in(["task"], mix), maintain_order=True)
    return ordered.filter(pl.int_range(pl.len()).over("task") < mix.per_task)


def largest_split(rows: pl.DataFrame, mix: Mix) -> pl.DataFrame:
    """The largest split that these rows allow, with the columns of `_ORDER`."""
    weights = _weights(mix)
    _check_weights(weights, rows)
    rows = rows.sort("rank").with_columns(weight=_weight_of_row(weights), all_rows=True)
    rows = rows.filter(pl.col("weight") > 0)

    strata = ["all_rows", *weights]  # polars needs at least one column to group by.
    if mix.balance_within and mix.balance_within not in strata:
        strata.append(mix.balance_within)
    rows = rows.with_columns(
        place=_place_in(strata, mix),
        whole_units=_whole_units(mix).over(strata),
        stratum_rank=pl.col("rank").min().over(strata),
    )

    # This is Sainte-Laguë's rule for sharing out seats: a stratum's unit number n is due at (n + 0.5) / share. Every
    # start of the order then gives each stratum its share. With no weights, that is its share of the rows.
    share = pl.col("weight") if weights else pl.col("whole_units")
    rows = rows.with_columns(priority=(pl.col("place").floor() + 0.5) / share)

    is_usable = pl.col("place") < pl.col("whole_units")
    if weights:  # The weights cannot be kept beyond the first unit that a stratum lacks.
        first_missing_unit = ((pl.col("whole_units") + 0.5) / share).min()
        is_usable &= pl.col("priority") < first_missing_unit
    return rows.filter(is_usable)


def balance(rows: pl.DataFrame, mix: Mix, unsolved: int = 0) -> pl.DataFrame:
    """The chosen rows, in no order. `unsolved` rows were dropped because no attempt solved their task."""
    possible = largest_split(rows, mix)
    if len(possible) < (mix.total or 1):
        raise UserError(_why_too_few(rows, len(possible), mix, unsolved))
    chosen = possible.bottom_k(mix.total, by=_ORDER) if mix.total else possible
    return chosen.select(rows.columns)


def _unit(mix: Mix) -> tuple[int, int]:
    """The resolved and the unresolved rows of one unit."""
    yes, no = (1, 1) if mix.ratio == "natural" else mix.ratio
    return yes // gcd(yes, no), no // gcd(yes, no)


def _place_in(group: list[str], mix: Mix) -> pl.Expr:
    """A row's place in its group, counted in units: 2.25 is a quarter into the third. Rows must be in rank order."""
    if mix.ratio == "natural":  # Each row is a unit.
        return pl.int_range(pl.len()).over(group) + 0.5
    yes, no = _unit(mix)
    place_among_its_label = pl.int_range(pl.len()).over([*group, "resolved"]) + 0.5
    return place_among_its_label / pl.when(_RESOLVED).then(yes).otherwise(no)


def _whole_units(mix: Mix) -> pl.Expr:
    if mix.ratio == "natural":
        return pl.len()
    yes, no = _unit(mix)
    return pl.min_horizontal(_RESOLVED.sum() // yes, (~_RESOLVED).sum() // no)


def _weights(mix: Mix) -> Weights:
    """A recipe may name a policy by its path, and the rows have its public name."""
    by_column = {"policy": mix.policy_weights, "source": mix.source_weights, "scaffold": mix.scaffold_weights}
    return {
        column: {public_name(name): weight for name, weight in given.items()}
        for column, given in by_column.items()
        if given
    }


def _check_weights(weights: Weights, rows: pl.DataFrame) -> None:
    for column, given in weights.items():
        known = set(rows[column].unique())
        unknown = {name for name, weight in given.items() if weight > 0} - known
        if unknown:
            raise UserError(
                f"{column}_weights names {min(unknown)}, which has no training rows. "
                f"These have: {', '.join(sorted(known))}."
            )


def _weight_of_row(weights: Weights) -> pl.Expr:
    product = pl.lit(1.0)
    for column, given in weights.items():
        product = product * pl.col(column).replace_strict(given, default=1.0, return_dtype=pl.Float64)
    return product


def _rows_by_label(rows: pl.DataFrame, mix: Mix) -> str:
    """In words, for each stratum that has a weight."""
    strata = list(_weights(mix)) or pl.lit("").alias("all_rows")
    counts = rows.group_by(strata).agg(yes=_RESOLVED.sum(), no=(~_RESOLVED).sum()).sort(pl.all())
    lines = [f"{' '.join(names)} {yes:,} resolved and {no:,} unresolved" for *names, yes, no in counts.rows()]
    return "; ".join(line.strip() for line in lines) or "none"


def _why_too_few(rows: pl.DataFrame, possible: int, mix: Mix, unsolved: int) -> str:
    yes, no = _unit(mix)
    lacks_resolved = rows["resolved"].sum() * no < (~rows["resolved"]).sum() * yes
    if mix.ratio == "natural":
        ratio, lacking = "their natural rate", "rows"
    else:
        ratio, lacking = f"{yes}:{no}", "resolved rows" if lacks_resolved else "unresolved rows"
    wanted = f"{mix.total:,}" if mix.total else "any"
    within = f" within each {mix.balance_within}" if mix.balance_within else ""
    message = (
        f"The pool cannot give {wanted} training rows at {ratio}{within}: {possible:,} are possible. "
        f"It is short of {lacking}, with {_rows_by_label(rows, mix)} after the filters. "
        "Lower `total`, change the ratio or the weights, raise max_tokens, or collect more."
    )
    if unsolved and not lacks_resolved:
        message += (
            f" {unsolved:,} rows were dropped because no attempt solved their task. Import more runs of the same "
            "tasks, or keep them: `swerm build --no-drop-unsolved-tasks`, or drop_unsolved_tasks = false under [mix]."
        )
    return message
