"""The columns of a table of scores, as the arrays that the metrics take."""

import numpy as np
import polars as pl

from swerm.evaluation.metrics import Array


def verdicts_of(rows: pl.DataFrame) -> Array:
    """1 for a resolved attempt, and 0 for an unresolved one."""
    return rows["resolved"].to_numpy().astype(float)


def group_codes(rows: pl.DataFrame, *columns: str) -> Array:
    """A number from 0 up for each combination of these columns. A column that the table lacks is passed over."""
    key = pl.concat_str([name for name in columns if name in rows.columns], separator="\0")
    return rows.select(key.rank("dense") - 1).to_series().to_numpy().astype(np.int64)


def distinct(rows: pl.DataFrame, column: str) -> int:
    """How many values a column has. A table with no such column counts as having one."""
    return rows[column].n_unique() if column in rows.columns else 1
