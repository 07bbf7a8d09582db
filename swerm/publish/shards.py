"""Writes a manifest's rows as Parquet shards. The same manifest always gives the same bytes."""

import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from swerm.errors import UserError
from swerm.outputs import Output, kinds
from swerm.prompt import ANSWERS, Chat
from swerm.prompt.tokens import Tokenizer
from swerm.publish.audit import Audit, Sample
from swerm.publish.secrets import mask_prompt
from swerm.records import Trajectory, fingerprint
from swerm.store import Store, columns, from_row
from swerm.store.manifest import ADDED_COLUMNS, FILE, Manifest, Pin
from swerm.support import masking
from swerm.support.masking.trajectories import masked_by_todays_rules
from swerm.support.names import PUBLIC_COLUMNS
from swerm.support.parallel import by_size, ordered_map
from swerm.support.progress import Progress
from swerm.support.spill import Spill

SHARD_TOKENS = 256_000_000
THREADS_FROM_TOKENS = 2000
"""With shorter rows, threads spend more time waiting for the interpreter's lock than they save."""
GROUP_TOKENS = 4_000_000
"""About 16 MB of text. Much larger row groups overflow Arrow's offsets in readers that take several at once."""

_CHAT = pa.list_(pa.struct([("role", pa.string()), ("content", pa.large_string())]))
_ORIGIN = ["instance_id", "repo", "source", "policy", "scaffold", "scaffold_version"]
SCHEMA = pa.schema(
    [
        *((name, pa.string()) for name in ["trajectory_id", *_ORIGIN]),
        ("prompt", _CHAT),
        ("completion", _CHAT),
        *((name, pa.bool_()) for name in ["resolved", "finished", "shortened"]),
        ("num_tokens", pa.int64()),
    ]
)


def _schema_of(manifest: Manifest) -> pa.Schema:
    """An older manifest gives the columns that it had then."""
    lacking = set(ADDED_COLUMNS) - set(manifest.added_columns)
    return pa.schema([field for field in SCHEMA if field.name not in lacking])


@contextmanager
def stored_rows(store: Store, digests: Collection[str], beside: Path) -> Iterator[Callable[[str], dict[str, Any]]]:
    """Gives the rows in any order, after one pass over the store."""
    with tempfile.TemporaryFile(dir=beside) as file:
        spill = Spill(file)
        for row in store.rows(Trajectory, "digest", digests):
            spill[row["digest"]] = msgspec.msgpack.encode(row)
        missing = len(digests) - len(spill)
        if missing:
            raise UserError(f"{store.location} lacks {missing:,} of the manifest's rows. Name the store that made it.")
        yield lambda digest: msgspec.msgpack.decode(spill[digest])


def write_shard(path: Path, schema: pa.Schema, groups: Iterable[pa.Table]) -> None:
    # Chunks that are cut by content let the Hub upload only what has changed.
    options = {"use_content_defined_chunking": True, "write_page_index": True, "write_statistics": False}
    with pq.ParquetWriter(path, schema, compression="zstd", use_dictionary=False, **options) as writer:
        for group in groups:
            writer.write_table(group)


def with_public_names(trajectory: Trajectory) -> Trajectory:
    names: dict[str, Any] = {}
    for name, make_public in PUBLIC_COLUMNS.items():
        value = getattr(trajectory, name, "")
        if value and make_public(value) != value:
            names[name] = make_public(value)
    return replace(trajectory, **names) if names else trajectory


def _masked_fit(trajectory: Trajectory, tokenizer: Tokenizer, limit: int, length: int) -> tuple[Chat, int, bool]:
    """A cut can leave what looks like a secret, such as the start of a long name. Masking that changes the length."""
    room = limit
    while True:
        prompt, fitted_length, shortened = tokenizer.fit(trajectory, room, length)
        if not shortened:
            return prompt, fitted_length, False
        clean = [message | {"content": mask_prompt(message["content"])} for message in prompt]
        clean_length = fitted_length if clean == prompt else tokenizer.count(clean)
        if clean_length <= limit:
            return clean, clean_length, True
        room -= clean_length - limit


def _check_not_masked_since(stored: Trajectory, pin: Pin, tokenizer: Tokenizer) -> None:
    """A manifest from before masking was versioned pins the rows as they were stored."""
    may_have_changed = stored.masking and stored.masked
    if may_have_changed and tokenizer.count(tokenizer.renderer.render(stored)) != pin.num_tokens:
        raise UserError(
            f"Trajectory {stored.id} was masked after this manifest was made, so this pool cannot give its old "
            "bytes. Name the store that made the manifest, or build a new split."
        )


def _row(stored: Trajectory, pin: Pin, manifest: Manifest, tokenizer: Tokenizer) -> tuple[dict[str, Any], Sample]:
    if manifest.masking:
        trajectory = with_public_names(masked_by_todays_rules(stored))
        prompt, length, shortened = _masked_fit(trajectory, tokenizer, manifest.max_tokens, pin.num_tokens)
    else:
        trajectory = stored
        _check_not_masked_since(stored, pin, tokenizer)
        prompt, length, shortened = tokenizer.fit(trajectory, manifest.max_tokens, pin.num_tokens)
    row = {name: getattr(trajectory, name) for name in [*_ORIGIN, "finished"]} | {
        "trajectory_id": trajectory.id,
        "prompt": prompt,
        "completion": [{"role": "assistant", "content": ANSWERS[pin.resolved]}],
        "resolved": pin.resolved,
        "shortened": shortened,
        "num_tokens": length,
    }
    return row, Sample.of(trajectory, prompt, pin.resolved)


def _write_splits(manifest: Manifest, store: Store, tokenizer: Tokenizer, folder: Path, workers: int) -> Audit:
    digests = [pin.digest for pins in manifest.splits.values() for pin in pins]
    progress = Progress("Writing rows", len(digests))
    schema, audit = _schema_of(manifest), Audit()

    def size(pin: Pin) -> int:
        return min(pin.num_tokens, manifest.max_tokens)

    def group(pins: list[Pin]) -> tuple[pa.Table, list[Sample]]:
        made = [_row(from_row(Trajectory, stored(pin.digest)), pin, manifest, tokenizer) for pin in pins]
        progress.advance(len(made))
        return columns.table([row for row, _ in made], schema), [sample for _, sample in made]

    def audited(groups: Iterable[tuple[pa.Table, list[Sample]]]) -> Iterator[pa.Table]:
        for table, samples in groups:
            for sample in samples:
                audit.add(sample)
            yield table

    with stored_rows(store, digests, folder) as stored:
        for split, pins in manifest.splits.items():
            for number, shard in enumerate(by_size(pins, size, SHARD_TOKENS)):
                has_long_rows = sum(map(size, shard)) > THREADS_FROM_TOKENS * len(shard)
                is_shortened = any(pin.num_tokens > manifest.max_tokens for pin in shard)
                threads = workers if has_long_rows or is_shortened else 1
                groups = ordered_map(group, by_size(shard, size, GROUP_TOKENS), threads)
                write_shard(folder / f"{split}-{number:05}.parquet", schema, audited(groups))
    return audit


def write_shards(
    manifest: Manifest, store: Store, tokenizer: Tokenizer, folder: Path, workers: int, inputs: Iterable[str]
) -> Audit | None:
    """Returns what was seen of the rows, or None if the folder had them already."""
    if tokenizer.fingerprint != manifest.counter:
        raise UserError(
            f"The manifest was counted with {manifest.tokenizer} and renderer {manifest.renderer}, and "
            f"{tokenizer.name} now counts otherwise. Give the same files with --tokenizer, or build a new split."
        )
    if manifest.masking not in (0, masking.VERSION):
        raise UserError(f"The manifest needs version {manifest.masking} of the masking rules. Upgrade swerm.")
    encoded = manifest.encode()
    with Output(folder, kinds.SHARDS, fingerprint(encoded), inputs=inputs, other="replace") as out:
        if out.finished:
            return None
        audit = _write_splits(manifest, store, tokenizer, out.staging, workers)
        (out.staging / FILE).write_bytes(encoded)
        out.commit()
    return audit
