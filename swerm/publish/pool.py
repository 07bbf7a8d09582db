"""The pool: every labelled trajectory before any filter, laid out as a store that others can open."""

import json
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow as pa

from swerm.mixers.lengths import length_key
from swerm.outputs import Output, kinds
from swerm.prompt.tokens import Tokenizer
from swerm.publish.shards import GROUP_TOKENS, SHARD_TOKENS, stored_rows, with_public_names, write_shard
from swerm.records import Control, Label, Length, Trajectory, fingerprint
from swerm.store import FORMAT, MARKER, TABLES, Store, columns, from_row, schema, to_table
from swerm.support import masking
from swerm.support.masking.trajectories import masked_by_todays_rules
from swerm.support.names import public_text
from swerm.support.parallel import by_size


def _publishable(stored: dict[str, Any], entry: dict[str, Any]) -> Trajectory:
    """It keeps its digest, so that a manifest finds it in the pool as in the store."""
    trajectory = with_public_names(masked_by_todays_rules(from_row(Trajectory, stored)))
    if trajectory.suspect is None and entry["resolved"]:  # It was stored before swerm looked for cheats.
        trajectory = replace(trajectory, suspect=entry["suspect"])
    return replace(trajectory, held_out=entry["held_out_in_pool"])


def _narrow_tables(rows: pl.DataFrame, store: Store, tokenizer: Tokenizer) -> dict[type, pl.DataFrame]:
    controls = store.columns(Control, "instance_id", "revision", "unusable")
    reasons = {reason: public_text(reason) for reason in controls["unusable"].drop_nulls().unique()}
    return {
        Label: rows.select("resolved", "grader", "suspect", trajectory_id="id", revision="label_revision"),
        Length: rows.select("digest", "num_tokens", counter=pl.lit(length_key(tokenizer))).drop_nulls(),
        Control: controls.with_columns(pl.col("unusable").replace(reasons)).unique().sort(pl.all()),
    }


def _write_trajectories(rows: pl.DataFrame, store: Store, folder: Path) -> None:
    added = pa.schema([("resolved", pa.bool_()), ("label_origin", pa.string())])
    sizes = pl.col("num_tokens").fill_null(1)
    entries = rows.select("digest", sizes, "resolved", "suspect", "held_out_in_pool", label_origin="origin").to_dicts()

    def size(entry: dict[str, Any]) -> int:
        return int(entry["num_tokens"])

    def table(group: list[dict[str, Any]]) -> pa.Table:
        trajectories = [_publishable(stored(entry["digest"]), entry) for entry in group]
        arrays = [*to_table(Trajectory, trajectories).columns, *columns.table(group, added).columns]
        return pa.Table.from_arrays(arrays, schema=wide)

    wide = pa.schema([*schema(Trajectory), *added])
    folder.mkdir()
    with stored_rows(store, rows["digest"].to_list(), folder) as stored:
        for number, shard in enumerate(by_size(entries, size, SHARD_TOKENS)):
            write_shard(folder / f"part-{number:05}.parquet", wide, map(table, by_size(shard, size, GROUP_TOKENS)))


def write_pool(rows: pl.DataFrame, store: Store, tokenizer: Tokenizer, folder: Path, inputs: Iterable[str]) -> bool:
    """`rows` are the labelled rows of the index, with their lengths. Returns whether anything had to be written."""
    rows = rows.sort("id")
    narrow = _narrow_tables(rows, store, tokenizer)
    frames = [rows.select("digest", "held_out_in_pool"), *narrow.values()]
    content = fingerprint(masking.VERSION, *(frame.write_csv() for frame in frames))
    with Output(folder, kinds.POOL, content, inputs=inputs, other="replace") as out:
        if out.finished:
            return False
        _write_trajectories(rows, store, out.staging / TABLES[Trajectory])
        for kind, frame in narrow.items():
            table = frame.to_arrow().cast(pa.schema([schema(kind).field(name) for name in frame.columns]))
            (out.staging / TABLES[kind]).mkdir()
            write_shard(out.staging / TABLES[kind] / "part-00000.parquet", table.schema, [table.combine_chunks()])
        (out.staging / MARKER).write_text(json.dumps({"format": FORMAT, "content": content, "rows": len(rows)}))
        out.commit()
    return True
