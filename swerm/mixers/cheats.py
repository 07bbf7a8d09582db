"""Finds the passes that show signs of cheating on their tests. They are left out, and never become negatives."""

import polars as pl

from swerm.cheating import suspect_in
from swerm.records import Trajectory
from swerm.store import Store


def with_flags(rows: pl.DataFrame, store: Store) -> pl.DataFrame:
    """Fills `suspect` for the passes that were stored before swerm looked for cheats, and adds `flagged`."""
    unread = rows.filter(pl.col("suspect").is_null())["digest"].to_list()
    if unread:
        patches = store.rows(Trajectory, "digest", unread, ["digest", "patch"])
        signs = {row["digest"]: suspect_in(row["patch"]) for row in patches}
        of_patch = pl.col("digest").replace_strict(signs, default="", return_dtype=pl.String)
        rows = rows.with_columns(suspect=pl.coalesce("suspect", of_patch))
    is_suspect = pl.col("suspect") != ""
    # The grader may have seen one copy of an attempt cheat, while another copy has only its published verdict.
    suspect_contents = rows.filter(is_suspect, pl.col("content") != "")["content"].implode()
    is_copy = pl.col("resolved") & pl.col("content").is_in(suspect_contents)
    return rows.with_columns(flagged=is_suspect | is_copy.fill_null(False))
