"""Finds what must not be published in the files of a built data set."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
import pyarrow.parquet as pq

from swerm.masking import mask
from swerm.names import PUBLIC_COLUMNS

BATCH_ROWS = 16
_TAG = re.compile(r"(<rm:call>[\w.-]+ |</?rm:[a-z]+/?>)")


def mask_prompt(text: str) -> str:
    """Masks each text between the prompt's tags and tools' names alone, as it was masked before it was rendered."""
    return text if mask(text) == text else "".join(map(mask, _TAG.split(text)))


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)


def _holds_secret(column: str, value: Any) -> bool:
    if column == "messages":  # The pool keeps them as JSON text.
        value = msgspec.json.decode(value)
    masking = mask_prompt if column == "prompt" else mask
    return any(masking(text) != text for text in _texts(value))


def _in_shard(path: Path) -> str | None:
    with pq.ParquetFile(path) as shard:
        rows = (row for batch in shard.iter_batches(BATCH_ROWS) for row in batch.to_pylist())
        for number, row in enumerate(rows, 1):
            for column, value in row.items():
                if _holds_secret(column, value):
                    return f"row {number:,}, column {column}"
                if value and column in PUBLIC_COLUMNS and PUBLIC_COLUMNS[column](value) != value:
                    return f"row {number:,}, column {column} (a local path)"
    return None


def find_secret(path: Path) -> str | None:
    """Where the first secret stands in a shard or a text file, or a local path in a shard's names. It quotes none."""
    if path.suffix == ".parquet":
        return _in_shard(path)
    text = path.read_text("utf-8", "replace")
    return None if mask(text) == text else "its text"
