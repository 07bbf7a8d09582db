"""How long each trajectory is, in tokens: as a build counted it, or else estimated from its size."""

import polars as pl

from swerm.records import Length, Trajectory
from swerm.store import Store
from swerm.store.tables import TEXT_COLUMNS, with_text_bytes

BYTES_A_TOKEN = 3.9
"""Of stored text, with Qwen's tokenizer. Nine in ten real trajectories have between 3.2 and 4.4."""
QUICK_READ_BYTES = 32 << 20
"""Trajectories that take up this much are read in about a second."""


def _counted(store: Store) -> pl.DataFrame:
    """The counts of the tokenizer that has counted the most rows."""
    counts = store.columns(Length, "digest", "counter", "num_tokens")
    if counts.is_empty():
        return counts.drop("counter")
    return counts.filter(counter=counts["counter"].mode().min()).drop("counter")


def _with_sizes_of_older_rows(rows: pl.DataFrame, store: Store) -> pl.DataFrame:
    """Parts of release 0.1, and pools, do not hold their rows' sizes, so their text must be read."""
    parts = [
        pl.DataFrame(with_text_bytes(part).select(["digest", "text_bytes"]))
        for part in store.scan(Trajectory, "digest", *TEXT_COLUMNS)
    ]
    return rows.drop("text_bytes").join(pl.concat(parts).unique("digest"), "digest", "left", maintain_order="left")


def with_lengths(rows: pl.DataFrame, store: Store, *, quick: bool = False) -> pl.DataFrame:
    """Adds `length` and `length_is_estimate` to rows of the index that have `text_bytes`.

    With `quick`, a length is null where it would take long to find.
    """
    counted = _counted(store)
    joined = rows.join(counted, "digest", "left", maintain_order="left")
    if len(joined) > len(rows):  # Two builds counted the same row at once.
        joined = joined.unique("id", maintain_order=True)
    lacks_a_length = (joined["num_tokens"].is_null() & joined["text_bytes"].is_null()).any()
    if lacks_a_length and (not quick or store.size(Trajectory) <= QUICK_READ_BYTES):
        joined = _with_sizes_of_older_rows(joined, store)
    estimate = (pl.col("text_bytes") / BYTES_A_TOKEN).ceil().cast(pl.Int64)
    return joined.with_columns(
        length=pl.coalesce("num_tokens", estimate), length_is_estimate=pl.col("num_tokens").is_null()
    ).drop("num_tokens")
