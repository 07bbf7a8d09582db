"""Token counts, cached in the store by trajectory, renderer, tokenizer and masking rules."""

import logging

import polars as pl

from swerm.prompt.tokens import Tokenizer, Uncountable
from swerm.records import Length, Trajectory, fingerprint
from swerm.store import Store, from_row
from swerm.support import masking
from swerm.support.cache import cache_folder
from swerm.support.masking.trajectories import masked_by_todays_rules
from swerm.support.parallel import by_size, ordered_map
from swerm.support.progress import Progress

logger = logging.getLogger(__name__)
_COLUMNS_OF_PROMPT = ["digest", "id", "task", "messages", "patch", "masking"]
SAVE_EVERY = 5000


def length_key(tokenizer: Tokenizer) -> str:
    """Rows are counted as they are written, which is masked."""
    return fingerprint(tokenizer.fingerprint, "masking", masking.VERSION)


def _cached(store: Store, tokenizer: Tokenizer) -> pl.DataFrame:
    rows = store.columns(Length, "digest", "counter", "num_tokens")
    return rows.filter(pl.col("counter") == length_key(tokenizer)).drop("counter")


def with_lengths(rows: pl.DataFrame, store: Store, tokenizer: Tokenizer, workers: int) -> pl.DataFrame:
    """Adds `num_tokens`, which is null for a row that the tokenizer cannot count."""
    cache = store
    if store.read_only:
        cache = Store(cache_folder(), create=True)
    known = pl.concat([_cached(place, tokenizer) for place in {store, cache}])
    missing = rows.join(known, "digest", "anti")["digest"].to_list()

    def count(part: int) -> list[Length]:
        lengths = []
        for trajectory in (from_row(Trajectory, row) for row in parts[part]()):
            try:
                length = tokenizer.count(tokenizer.renderer.render(masked_by_todays_rules(trajectory)))
                lengths.append(Length(trajectory.digest, length_key(tokenizer), length))
            except Uncountable as error:
                logger.warning(
                    f"Trajectory {trajectory.id} is left out: the tokenizer cannot count it ({str(error)[:100]})"
                )
        return lengths

    if missing:
        fork = tokenizer.wants_processes()
        parts = store.rows_by_part(Trajectory, "digest", missing, _COLUMNS_OF_PROMPT)
        progress = Progress("Counting tokens", len(missing))
        for group in by_size(ordered_map(count, range(len(parts)), workers, fork=fork), len, SAVE_EVERY):
            lengths = [length for part in group for length in part]
            cache.add(lengths)
            progress.advance(len(lengths))
        known = pl.concat([known, _cached(cache, tokenizer)])
    return rows.join(known.unique("digest"), "digest", "left")
