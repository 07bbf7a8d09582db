"""`swerm show`: one trajectory, with its verdict and its test log."""

from dataclasses import dataclass

import polars as pl

from swerm.errors import UserError
from swerm.records import Trajectory, Verdict
from swerm.stages.listing import Listing, listing_of
from swerm.store import Store
from swerm.store.selection import LISTED_FIELDS, select, with_flags
from swerm.support.filters import NO_FILTERS
from swerm.support.task_ids import canonical_id, canonical_ids

MOST_LISTED = 100


@dataclass(frozen=True)
class Shown:
    trajectory: Trajectory
    ours: bool | None
    """Our grader's label, if one stands."""
    published: bool | None
    verdict: Verdict | None
    """What our grader saw. A published pool has labels without it."""
    flags: list[str]


def find_trajectory(name: str, location: str) -> Shown | Listing:
    """`name` is the start of a trajectory's id, or a task's id. Where it fits several, they are listed."""
    store = Store(location)
    is_of_task = canonical_ids(pl.col("instance_id")) == canonical_id(name)
    rows = select(store, NO_FILTERS, *LISTED_FIELDS).filter(pl.col("id").str.starts_with(name) | is_of_task)
    if rows.is_empty():
        raise UserError(f"{location} has no trajectory or task {name}. `swerm list` shows what it has.")
    if len(rows) > 1:
        return listing_of(rows, store, limit=MOST_LISTED)
    row = with_flags(rows, store).row(0, named=True)
    verdict_keys = [row["verdict_key"]] if row["verdict_key"] else []
    return Shown(
        trajectory=next(store.find(Trajectory, "digest", [row["digest"]])),
        ours=row["resolved"] if row["grader"] else None,
        published=row["published"],
        verdict=next(store.find(Verdict, "key", verdict_keys), None),
        flags=row["flags"],
    )
