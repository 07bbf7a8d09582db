"""Finds what must not be published in the files of a built data set."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
import pyarrow.parquet as pq

from swerm.support.masking import mask, may_hold_secret
from swerm.support.names import PUBLIC_COLUMNS

BATCH_ROWS = 64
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


def _is_suspect(column: str, values: list[Any]) -> bool:
    """One quick look at many values, which spares most of them a look of their own."""
    if column == "messages":
        return any(may_hold_secret(value.encode()) for value in values if value)
    return may_hold_secret(msgspec.json.encode(values))


def _in_shard(path: Path) -> str | None:
    first = 1
    with pq.ParquetFile(path) as shard:
        for batch in shard.iter_batches(BATCH_ROWS):
            for column, values in batch.to_pydict().items():
                is_suspect, make_public = _is_suspect(column, values), PUBLIC_COLUMNS.get(column)
                for number, value in enumerate(values, first):
                    if is_suspect and _holds_secret(column, value):
                        return f"row {number:,}, column {column}"
                    if value and make_public and make_public(value) != value:
                        return f"row {number:,}, column {column} (a local path)"
            first += len(batch)
    return None


def find_secret(path: Path) -> str | None:
    """Where a secret stands in a shard or a text file, or a local path in a shard's names. It quotes none."""
    if path.suffix == ".parquet":
        return _in_shard(path)
    text = path.read_text("utf-8", "replace")
    return None if mask(text) == text else "its text"
