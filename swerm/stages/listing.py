"""`swerm list`: the trajectories that pass some filters."""

from dataclasses import dataclass
from typing import Literal

import polars as pl

from swerm.errors import UserError
from swerm.store import Store
from swerm.store.lengths import with_lengths
from swerm.store.selection import LISTED_COLUMNS, LISTED_FIELDS, USUAL_ORDER, select, with_flags
from swerm.support.filters import Filters

Order = Literal["task", "shortest", "longest"]


@dataclass(frozen=True)
class Listing:
    rows: pl.DataFrame
    matches: int
    """How many trajectories passed the filters, of which `rows` may be only the first."""


def _first(rows: pl.DataFrame, keys: list[pl.Expr], limit: int | None) -> pl.DataFrame:
    """polars sorts only as much as the limit needs."""
    ordered = rows.lazy().sort(keys)
    return (ordered.head(limit) if limit else ordered).collect()


def listing_of(
    rows: pl.DataFrame, store: Store, order: Order = "task", limit: int | None = None, *, quick: bool = True
) -> Listing:
    """`rows` are as `select` gave them. With `quick`, a length that would take long to find is left out."""
    limit = limit and min(limit, len(rows))
    keys = [pl.col(name) for name in USUAL_ORDER]
    if order == "task":
        listed = with_lengths(_first(rows, keys, limit), store, quick=quick)
    else:
        length = pl.col("length") if order == "shortest" else -pl.col("length")
        listed = _first(with_lengths(rows, store), [length, *keys], limit)
    return Listing(with_flags(listed, store).select(LISTED_COLUMNS), len(rows))


def list_trajectories(location: str, filters: Filters, order: Order = "task", limit: int | None = None) -> Listing:
    """A limit of 0 or None gives every row."""
    if limit is not None and limit < 0:
        raise UserError(f"--limit is a number of rows, or 0 for all, and cannot be {limit}.")
    store = Store(location)
    rows = select(store, filters, *LISTED_FIELDS)
    asks_about_length = filters.min_length is not None or filters.max_length is not None
    return listing_of(rows, store, order, limit, quick=not asks_about_length)
