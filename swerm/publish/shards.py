"""Writes a manifest's rows as Parquet shards. The same manifest always gives the same bytes."""

import shutil
import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from swerm import columns
from swerm.console import Progress
from swerm.errors import UserError
from swerm.files import exclusive
from swerm.manifest import FILE, Manifest, Pin
from swerm.parallel import by_size, ordered_map
from swerm.prompt import ANSWERS
from swerm.records import Trajectory
from swerm.spill import Spill
from swerm.store import Store, from_row
from swerm.tokens import Tokenizer

SHARD_TOKENS = 256_000_000
GROUP_TOKENS = 4_000_000
"""About 16 MB of text. Much larger row groups overflow Arrow's offsets in readers that take several at once."""

_CHAT = pa.list_(pa.struct([("role", pa.string()), ("content", pa.large_string())]))
_ORIGIN = ["instance_id", "repo", "source", "policy", "scaffold"]
SCHEMA = pa.schema(
    [
        *((name, pa.string()) for name in ["trajectory_id", *_ORIGIN]),
        ("prompt", _CHAT),
        ("completion", _CHAT),
        *((name, pa.bool_()) for name in ["resolved", "finished", "shortened"]),
        ("num_tokens", pa.int64()),
    ]
)


@contextmanager
def replacing(folder: Path, marker: str) -> Iterator[Path]:
    """A folder to fill, which then takes the place of `folder`. Only a folder of ours is ever replaced."""
    if folder.exists() and any(folder.iterdir()) and not (folder / marker).exists():
        raise UserError(f"{folder} holds files that swerm did not write. Move them, or choose another folder.")
    partial, old = (folder.with_name(f".{folder.name}.{state}") for state in ("partial", "old"))

    def tidy() -> None:
        for leftover in (partial, old):
            shutil.rmtree(leftover, ignore_errors=True)

    with exclusive(f"writing {folder.resolve()}"):
        tidy()
        try:
            partial.mkdir(parents=True)
            yield partial
            if folder.exists():
                folder.rename(old)
            partial.rename(folder)
        finally:
            tidy()


@contextmanager
def stored_rows(store: Store, digests: Collection[str], beside: Path) -> Iterator[Callable[[str], dict[str, Any]]]:
    """Gives the rows in any order, after one pass over the store."""
    with tempfile.TemporaryFile(dir=beside) as file:
        spill = Spill(file)
        for row in store.rows(Trajectory, "digest", digests):
            spill[row["digest"]] = msgspec.msgpack.encode(row)
        if missing := len(digests) - len(spill):
            raise UserError(f"{store.location} lacks {missing:,} of the manifest's rows. Name the store that made it.")
        yield lambda digest: msgspec.msgpack.decode(spill[digest])


def write_shard(path: Path, schema: pa.Schema, groups: Iterable[pa.Table]) -> None:
    # Chunks that are cut by content let the Hub upload only what has changed.
    options = {"use_content_defined_chunking": True, "write_page_index": True, "write_statistics": False}
    with pq.ParquetWriter(path, schema, compression="zstd", use_dictionary=False, **options) as writer:
        for group in groups:
            writer.write_table(group)


def write_shards(manifest: Manifest, store: Store, tokenizer: Tokenizer, folder: Path, workers: int) -> None:
    if tokenizer.fingerprint != manifest.counter:
        raise UserError(
            f"The manifest was counted with {manifest.tokenizer} and renderer {manifest.renderer}, and "
            f"{tokenizer.name} now counts otherwise. Give the same files with --tokenizer, or build a new split."
        )
    digests = [pin.digest for pins in manifest.splits.values() for pin in pins]
    progress = Progress("Writing rows", len(digests))

    def size(pin: Pin) -> int:
        return min(pin.num_tokens, manifest.max_tokens)

    def row(pin: Pin) -> dict[str, Any]:
        trajectory = from_row(Trajectory, stored(pin.digest))
        prompt, length, shortened = tokenizer.fit(trajectory, manifest.max_tokens, pin.num_tokens)
        return {name: getattr(trajectory, name) for name in [*_ORIGIN, "finished"]} | {
            "trajectory_id": trajectory.id,
            "prompt": prompt,
            "completion": [{"role": "assistant", "content": ANSWERS[pin.resolved]}],
            "resolved": pin.resolved,
            "shortened": shortened,
            "num_tokens": length,
        }

    def group(pins: list[Pin]) -> pa.Table:
        rows = [row(pin) for pin in pins]
        progress.advance(len(rows))
        return columns.table(rows, SCHEMA)

    with replacing(folder, FILE) as partial, stored_rows(store, digests, partial) as stored:
        for split, pins in manifest.splits.items():
            for number, shard in enumerate(by_size(pins, size, SHARD_TOKENS)):
                groups = ordered_map(group, by_size(shard, size, GROUP_TOKENS), workers)
                write_shard(partial / f"{split}-{number:05}.parquet", SCHEMA, groups)
        manifest.save(partial / FILE)
