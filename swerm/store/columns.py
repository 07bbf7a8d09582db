"""Builds Arrow columns from their buffers. `pa.array` would import pandas, which costs a command half a second."""

from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa


def _bits(flags: Iterable[bool]) -> pa.Buffer:
    return pa.py_buffer(np.packbits(np.fromiter(flags, bool), bitorder="little"))


def _offsets(items: Sequence[Any], wide: bool) -> pa.Buffer:
    return pa.py_buffer(np.fromiter(accumulate(map(len, items), initial=0), np.int64 if wide else np.int32))


def column(values: Sequence[Any], kind: pa.DataType) -> pa.Array:
    """Text may be given as UTF-8 bytes."""
    children, valid = None, _bits(value is not None for value in values) if None in values else None
    if pa.types.is_list(kind):
        data, children = (
            [_offsets(values, False)],
            [column([item for items in values for item in items], kind.value_type)],
        )
    elif pa.types.is_struct(kind):
        data, children = [], [column([value[field.name] for value in values], field.type) for field in kind]
    elif kind in (pa.string(), pa.large_string()):
        texts = [value.encode() if isinstance(value, str) else value or b"" for value in values]
        data = [_offsets(texts, kind == pa.large_string()), pa.py_buffer(b"".join(texts))]
    elif kind == pa.bool_():
        data = [_bits(map(bool, values))]
    else:
        data = [
            pa.py_buffer(np.array([value or 0 for value in values], np.int64 if kind == pa.int64() else np.float64))
        ]
    return pa.Array.from_buffers(kind, len(values), [valid, *data], children=children)


def table(rows: Sequence[dict[str, Any]], schema: pa.Schema) -> pa.Table:
    return pa.Table.from_arrays(
        [column([row[field.name] for row in rows], field.type) for field in schema], schema=schema
    )
