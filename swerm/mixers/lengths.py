"""Token counts, cached in the store by trajectory, renderer and tokenizer."""

import os
from pathlib import Path

import polars as pl

from swerm.console import Progress, warn
from swerm.parallel import by_size, ordered_map
from swerm.records import Length, Trajectory
from swerm.store import Store, from_row
from swerm.tokens import Tokenizer, Uncountable

BODY = ["digest", "id", "task", "messages", "patch"]
SAVE_EVERY = 5000


def _cached(store: Store, tokenizer: Tokenizer) -> pl.DataFrame:
    rows = store.columns(Length, "digest", "counter", "num_tokens")
    return rows.filter(pl.col("counter") == tokenizer.fingerprint).drop("counter")


def with_lengths(rows: pl.DataFrame, store: Store, tokenizer: Tokenizer, workers: int) -> pl.DataFrame:
    """Adds `num_tokens`, which is null for a row that the tokenizer cannot count."""
    cache = store
    if store.read_only:
        cache = Store(Path(os.environ.get("XDG_CACHE_HOME", "~/.cache"), "swerm").expanduser(), create=True)
    known = pl.concat([_cached(place, tokenizer) for place in {store, cache}])
    missing = rows.join(known, "digest", "anti")["digest"].to_list()

    def count(part: int) -> list[Length]:
        lengths = []
        for trajectory in (from_row(Trajectory, row) for row in parts[part]()):
            try:
                length = tokenizer.count(tokenizer.renderer.render(trajectory))
                lengths.append(Length(trajectory.digest, tokenizer.fingerprint, length))
            except Uncountable as error:
                warn(f"Trajectory {trajectory.id} is left out: the tokenizer cannot count it ({str(error)[:100]})")
        return lengths

    if missing:
        fork = tokenizer.wants_processes()
        parts, progress = (
            store.rows_by_part(Trajectory, "digest", missing, BODY),
            Progress("Counting tokens", len(missing)),
        )
        for group in by_size(ordered_map(count, range(len(parts)), workers, fork=fork), len, SAVE_EVERY):
            cache.add(lengths := [length for part in group for length in part])
            progress.advance(len(lengths))
        known = pl.concat([known, _cached(cache, tokenizer)])
    return rows.join(known.unique("digest"), "digest", "left")
