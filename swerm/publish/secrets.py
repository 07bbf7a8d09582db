"""Finds what must not be published in the files of a built data set."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
import pyarrow.parquet as pq

from swerm.masking import mask

BATCH_ROWS = 16


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)


def _holds_secret(value: Any) -> bool:
    return any(mask(text) != text for text in _texts(value))


def _in_shard(path: Path) -> str | None:
    with pq.ParquetFile(path) as shard:
        rows = (row for batch in shard.iter_batches(BATCH_ROWS) for row in batch.to_pylist())
        for number, row in enumerate(rows, 1):
            for column, value in row.items():
                # The pool keeps its messages as JSON text.
                if _holds_secret(msgspec.json.decode(value) if column == "messages" else value):
                    return f"row {number:,}, column {column}"
    return None


def find_secret(path: Path) -> str | None:
    """Where the first secret stands in a shard or a text file, or None. The answer never quotes the secret."""
    if path.suffix == ".parquet":
        return _in_shard(path)
    return "its text" if _holds_secret(path.read_text("utf-8", "replace")) else None
