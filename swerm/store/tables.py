"""The store's tables, and how a record becomes a row of one and back."""

from collections.abc import Sequence
from functools import cache
from typing import Any, TypeVar, cast, get_type_hints

import msgspec
import numpy as np
import pyarrow as pa

from swerm.records import Control, Incident, Label, Length, Retirement, State, Trajectory, Verdict
from swerm.store.columns import column

TABLES: dict[type, str] = {
    Trajectory: "trajectories",
    Label: "labels",
    Retirement: "retirements",
    Verdict: "verdicts",
    Control: "controls",
    Length: "lengths",
    Incident: "incidents",
}
TEXT_COLUMNS = ("task", "messages", "patch")
TEXT_BYTES = pa.field("text_bytes", pa.int64())
"""The size of a trajectory's text columns. Parts hold it beside the record, so that a length needs no text read."""

_ARROW_TYPES = {bool: pa.bool_(), bool | None: pa.bool_(), int: pa.int64(), float: pa.float64()}
_TEXT_TYPES = (str, str | None, State)

R = TypeVar("R")


@cache
def schema(kind: type) -> pa.Schema:
    hints = get_type_hints(kind)
    return pa.schema([(name, _ARROW_TYPES.get(hint, pa.large_string())) for name, hint in hints.items()])


def schema_of_columns(kind: type, names: Sequence[str]) -> pa.Schema:
    return pa.schema([TEXT_BYTES if name == TEXT_BYTES.name else schema(kind).field(name) for name in names])


def with_text_bytes(trajectories: pa.Table) -> pa.Table:
    import pyarrow.compute as pc

    sizes = np.zeros(len(trajectories), np.int64)
    for name in TEXT_COLUMNS:
        sizes += [size or 0 for size in pc.binary_length(trajectories[name]).to_pylist()]
    return trajectories.append_column(TEXT_BYTES, column(sizes.tolist(), TEXT_BYTES.type))


@cache
def json_columns(kind: type) -> dict[str, msgspec.json.Decoder[Any]]:
    """The decoder of each nested field. They are stored as JSON text, which cannot overflow Arrow's 32-bit offsets."""
    return {
        name: msgspec.json.Decoder(hint)
        for name, hint in get_type_hints(kind).items()
        if hint not in _ARROW_TYPES and hint not in _TEXT_TYPES
    }


def to_table(kind: type, records: Sequence[Any]) -> pa.Table:
    arrays = []
    for field in schema(kind):
        values = [getattr(record, field.name) for record in records]
        if field.name in json_columns(kind):
            values = [msgspec.json.encode(value) for value in values]
        arrays.append(column(values, field.type))
    return pa.Table.from_arrays(arrays, schema=schema(kind))


def from_row(kind: type[R], row: dict[str, Any]) -> R:
    """A null, such as that of a column which an older release lacked, leaves the field at its default."""
    decoders = json_columns(cast(type, kind))
    fields = {
        name: decoders[name].decode(value) if name in decoders else value
        for name, value in row.items()
        if value is not None
    }
    return kind(**fields)
