"""From a store to a manifest: a pure function of the store's contents, the recipe and the seed."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import starmap

import polars as pl
import pyarrow as pa

from swerm import prompt
from swerm.errors import UserError
from swerm.mixers import balance
from swerm.mixers.cheats import with_flags
from swerm.mixers.filters import UNSOLVED, filter_training
from swerm.mixers.held_out import NamedTask, split_rows
from swerm.mixers.lengths import with_lengths
from swerm.prompt.tokens import Tokenizer
from swerm.recipe import Mix, Recipe
from swerm.records import Trajectory
from swerm.store import Store, index
from swerm.store.manifest import ADDED_COLUMNS, FLAGGED, SPLITS, Manifest, Pin, without_local_paths
from swerm.support import masking
from swerm.support.names import public_name
from swerm.support.parallel import by_size

TEXT_BATCH_BYTES = 32 << 20
_COUNTED_BY = ["split", "source", "policy", "scaffold", "scaffold_version", "resolved", "origin"]
_NAMES = ["source", "policy", "scaffold", "scaffold_version"]
_NOT_IN_SETTINGS = {"out", "name", "tokenizer", "renderer", "pool"}
"""A manifest has fields of its own for these, or its rows do not depend on them."""


@dataclass(frozen=True)
class Candidates:
    """What every mix of one store starts from."""

    tokenizer: Tokenizer
    seed: int
    resolve_rate: float
    train: pl.DataFrame
    held_out: pl.DataFrame
    drops: dict[str, int]


def indexed_rows(store: Store, recipe: Recipe) -> pl.DataFrame:
    """The narrow columns of every trajectory, labelled or not, with public names in place of local paths."""
    rows = index.labelled(store, "instance_id", "repo", "held_out", "content", *_NAMES)
    rows = rows.with_columns(pl.col("scaffold", "scaffold_version").fill_null(""))
    names = {name: public_name(name) for column in _NAMES for name in rows[column].drop_nulls().unique()}
    tested = [public_name(source.name) for source in recipe.sources if source.split == "test"]
    rows = rows.with_columns(pl.col(_NAMES).replace(names))
    return rows.with_columns(held_out=pl.col("held_out").fill_null(False) | pl.col("source").is_in(tested))


def _task_texts(store: Store) -> Iterator[pl.DataFrame]:
    for parts in by_size(store.scan(Trajectory, "digest", "task"), lambda part: part.nbytes, TEXT_BATCH_BYTES):
        yield pl.DataFrame(pa.concat_tables(parts))


def split_store(store: Store, recipe: Recipe, named: Sequence[NamedTask]) -> tuple[pl.DataFrame, int, list[str]]:
    """The labelled rows with their splits, the number without a label, and the groups to pin.

    The passes that are flagged as cheats are among the rows, for the pool. `left_out` marks those that no split takes.
    """
    everything = indexed_rows(store, recipe)
    unlabelled = everything["resolved"].null_count()
    if unlabelled == len(everything):
        raise UserError(
            f"None of the {len(everything):,} trajectories in {store.location} has a label. "
            "Import runs with their results files, or run `swerm label`."
        )
    everything = with_flags(everything, store).with_columns(left_out=pl.col("flagged") & (not recipe.mix.keep_flagged))
    # A pass that will be left out must not count as the resolved row that a split needs.
    usable = everything.with_columns(resolved=pl.when(~pl.col("left_out")).then("resolved"))
    rows, pinned = split_rows(usable, _task_texts(store), named, recipe.mix)
    rows = rows.with_columns(pl.col("resolved") | pl.col("left_out"))
    origin = pl.when(pl.col("grader") > 0).then(pl.lit("swerm")).otherwise(pl.lit("published"))
    return rows.drop_nulls("resolved").with_columns(origin=origin), unlabelled, pinned


def _rank(row_id: str, seed: int) -> int:
    """A row's place in a random order. The mix takes rows with low ranks first."""
    return int.from_bytes(hashlib.sha256(f"{seed} {row_id}".encode()).digest()[:8])


def candidates(rows: pl.DataFrame, unlabelled: int, store: Store, recipe: Recipe, workers: int) -> Candidates:
    tokenizer = Tokenizer(recipe.tokenizer, renderer=recipe.mix.renderer or prompt.VERSION)
    before_filters = {"no label": unlabelled, FLAGGED: int(rows["left_out"].sum())}
    rows = rows.filter(~pl.col("left_out"))
    train, drops = filter_training(rows, recipe.mix, index.failed_controls(store)["instance_id"].to_list())
    kept = pl.concat([train, rows.filter(pl.col("split") != "train")])  # Only these need counting.
    counted = with_lengths(kept, store, tokenizer, workers).drop_nulls("num_tokens")
    ranks = [_rank(row_id, recipe.seed) for row_id in counted["id"]]
    # Each mix sorts these rows again. That is quicker with few columns, and with a number in place of the id.
    counted = counted.with_columns(rank=pl.Series(ranks, dtype=pl.UInt64), position=pl.col("id").rank("ordinal"))
    counted = counted.select(*_COUNTED_BY, "task", "digest", "num_tokens", "flagged", "rank", "position").sort("rank")
    train, held_out = counted.filter(split="train"), counted.filter(pl.col("split") != "train")
    fitting = train.filter((pl.col("num_tokens") <= recipe.mix.max_tokens) | (recipe.mix.too_long == "shorten"))
    drops |= {"the tokenizer cannot count it": len(kept) - len(counted), "too long": len(train) - len(fitting)}
    rate = round(int(rows["resolved"].sum()) / len(rows), 4)
    return Candidates(tokenizer, recipe.seed, rate, fitting, held_out, before_filters | drops)


def copies_with_both_labels(rows: pl.DataFrame) -> dict[str, bool]:
    """The label of each row, by digest, that has the task, actions and patch of a row with the other label."""
    rows = rows.filter(~pl.col("left_out"), pl.col("content") != "")
    rows = rows.filter(pl.col("content").is_duplicated())
    disputed = rows.filter(pl.col("resolved").n_unique().over("content") == 2)
    return dict(disputed.select("digest", "resolved").rows())


def _pins_by_split(rows: pl.DataFrame) -> dict[str, list[Pin]]:
    pins = {}
    for split in SPLITS:
        of_split = rows.filter(split=split).select("digest", "resolved", "num_tokens")
        if len(of_split):
            pins[split] = list(starmap(Pin, of_split.iter_rows()))
    return pins


def make_manifest(pool: Candidates, mix: Mix) -> tuple[Manifest, pl.DataFrame]:
    """The manifest, and its training rows."""
    capped = balance.cap_per_task(pool.train, mix)
    train = balance.balance(capped, mix, pool.drops[UNSOLVED])
    drops = pool.drops | {"over the cap for a task": len(pool.train) - len(capped), "balance": len(capped) - len(train)}
    # In the order of their ids, which are hashes: the rows are shuffled, and keep their order as the set grows.
    rows = pl.concat([train, pool.held_out]).sort("position")
    manifest = Manifest(
        name=mix.name,
        tokenizer=pool.tokenizer.name,
        counter=pool.tokenizer.fingerprint,
        renderer=pool.tokenizer.renderer.version,
        max_tokens=mix.max_tokens,
        seed=pool.seed,
        settings=mix.model_dump(mode="json", exclude=_NOT_IN_SETTINGS, exclude_defaults=True),
        resolve_rate=pool.resolve_rate,
        drops={reason: count for reason, count in drops.items() if count},
        counts=rows.group_by(_COUNTED_BY).len("rows").sort(_COUNTED_BY).to_dicts(),
        splits=_pins_by_split(rows),
        masking=masking.VERSION,
        added_columns=ADDED_COLUMNS,
        flagged_rows=int(rows["flagged"].sum()),
    )
    return without_local_paths(manifest), train
