"""Makes Arrow columns of Python values without `pyarrow.array`.

`pyarrow.array`, and all that is built on it, imports pandas on its first call. That costs 0.15 to 0.4 s in each command
and each forked worker, where a whole import of 2,400 trajectories takes about 2 s. polars needs no pandas, but does not
survive a fork. So this module hands Arrow the buffers of the few types that we store.
"""

from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa

_NUMBERS = {pa.int64(): np.int64, pa.float64(): np.float64}
_OFFSETS_OF_TEXT = {pa.string(): np.int32, pa.large_string(): np.int64}


def _bitmap(flags: Iterable[bool]) -> pa.Buffer:
    return pa.py_buffer(np.packbits(np.fromiter(flags, bool), bitorder="little"))


def _offsets(items: Sequence[Any], width: type) -> pa.Buffer:
    """Where each item starts if they are laid end to end, and where the last one ends."""
    return pa.py_buffer(np.fromiter(accumulate(map(len, items), initial=0), width))


def column(values: Sequence[Any], kind: pa.DataType) -> pa.Array:
    """Like `pyarrow.array(values, kind)`. Text may be given as UTF-8 bytes. A list or a struct cannot be None."""
    buffers, children = [], None
    if kind in _OFFSETS_OF_TEXT:
        texts = [value.encode() if isinstance(value, str) else value or b"" for value in values]
        buffers = [_offsets(texts, _OFFSETS_OF_TEXT[kind]), pa.py_buffer(b"".join(texts))]
    elif kind in _NUMBERS:
        buffers = [pa.py_buffer(np.array([value or 0 for value in values], _NUMBERS[kind]))]
    elif kind == pa.bool_():
        buffers = [_bitmap(map(bool, values))]
    elif pa.types.is_list(kind):
        buffers = [_offsets(values, np.int32)]
        children = [column([item for items in values for item in items], kind.value_type)]
    else:
        children = _columns(values, kind)
    is_valid = _bitmap(value is not None for value in values) if None in values else None
    return pa.Array.from_buffers(kind, len(values), [is_valid, *buffers], children=children)


def _columns(rows: Sequence[dict[str, Any]], fields: Iterable[pa.Field]) -> list[pa.Array]:
    return [column([row[field.name] for row in rows], field.type) for field in fields]


def table(rows: Sequence[dict[str, Any]], schema: pa.Schema) -> pa.Table:
    return pa.Table.from_arrays(_columns(rows, schema), schema=schema)
