"""The pool: every labelled trajectory before any filter, laid out as a store that others can open."""

import json
from pathlib import Path

import polars as pl
import pyarrow as pa

from swerm import columns
from swerm.parallel import by_size
from swerm.publish.shards import GROUP_TOKENS, SHARD_TOKENS, replacing, stored_rows, write_shard
from swerm.records import Control, Label, Length, Trajectory, fingerprint
from swerm.store import FORMAT, MARKER, TABLES, Store, schema


def write_pool(rows: pl.DataFrame, store: Store, counter: str, folder: Path) -> bool:
    """`rows` are the labelled rows of the index, with their lengths. Returns whether anything had to be written."""
    rows = rows.sort("id")
    labels = rows.select("resolved", "grader", trajectory_id="id", revision="label_revision")
    narrow = {
        Label: labels,
        Length: rows.select("digest", "num_tokens", counter=pl.lit(counter)).drop_nulls(),
        Control: store.columns(Control, "instance_id", "revision", "unusable").unique().sort(pl.all()),
    }
    content = fingerprint(
        rows.select("digest", "held_out").write_csv(), *(frame.write_csv() for frame in narrow.values())
    )
    marker = json.dumps({"format": FORMAT, "content": content, "rows": len(rows)})
    if (folder / MARKER).exists() and (folder / MARKER).read_text() == marker:
        return False
    wide = schema(Trajectory).append(pa.field("resolved", pa.bool_())).append(pa.field("label_origin", pa.string()))
    sized = rows.with_columns(pl.col("num_tokens").fill_null(1))
    entries = sized.select("digest", "num_tokens", "resolved", "held_out", label_origin="origin").to_dicts()
    with replacing(folder, MARKER) as partial, stored_rows(store, rows["digest"].to_list(), partial) as stored:
        for kind in (Trajectory, *narrow):
            (partial / TABLES[kind]).mkdir()
        for number, shard in enumerate(by_size(entries, lambda entry: entry["num_tokens"], SHARD_TOKENS)):
            groups = by_size(shard, lambda entry: entry["num_tokens"], GROUP_TOKENS)
            tables = (columns.table([stored(e["digest"]) | e for e in group], wide) for group in groups)
            write_shard(partial / TABLES[Trajectory] / f"part-{number:05}.parquet", wide, tables)
        for kind, frame in narrow.items():
            table = frame.to_arrow().cast(pa.schema([schema(kind).field(name) for name in frame.columns]))
            write_shard(partial / TABLES[kind] / "part-00000.parquet", table.schema, [table.combine_chunks()])
        (partial / MARKER).write_text(marker)
    return True
