"""One table of a store: a folder of immutable Parquet parts with random names.

A part can vanish at any moment, when another process merges it into a larger one. Reading it then raises
FileNotFoundError, and a new listing shows the part that has its rows.
"""

import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from swerm.errors import UserError
from swerm.records import Trajectory
from swerm.store.files import Files
from swerm.store.tables import TABLES, json_columns, schema, schema_of_columns, with_text_bytes
from swerm.support.parallel import by_size, cores, ordered_map

ROW_GROUP_BYTES = 8 << 20
PART_BYTES = 64 << 20
SMALL_PART_BYTES = 1 << 20

Row = dict[str, Any]


class Parts:
    def __init__(self, files: Files, kind: type) -> None:
        self._files = files
        self._kind = kind
        self._folder = TABLES[kind]

    def sizes(self) -> dict[str, int]:
        """The bytes of each part that is there now."""
        return {name: size for name, size in self._files.sizes(self._folder).items() if name.endswith(".parquet")}

    def add(self, table: pa.Table) -> None:
        if self._kind is Trajectory:
            table = with_text_bytes(table)
        sink = pa.BufferOutputStream()
        group_rows = max(1, len(table) * ROW_GROUP_BYTES // max(table.nbytes, 1))
        pq.write_table(table, sink, group_rows, compression="zstd", use_dictionary=False, write_statistics=False)
        self._files.write(f"{self._folder}/{uuid.uuid4().hex}.parquet", sink.getvalue())

    @contextmanager
    def _open(self, part: str) -> Iterator[pq.ParquetFile]:
        path = self._files.path(part)
        try:
            with pq.ParquetFile(path, filesystem=self._files.client) as file:
                yield file
        except (pa.ArrowInvalid, OSError) as error:
            if not self._files.exists(part):  # On S3, a file can vanish in the middle of a read.
                raise FileNotFoundError(path) from None
            if _is_outage(error):
                raise
            raise UserError(
                f"{path} is damaged ({error}). Restore it from a backup, or move it out of the store: "
                "the next run then does its work again."
            ) from None

    def read(self, part: str, columns: Sequence[str], group: int | None = None) -> pa.Table:
        """The whole part, or one of its row groups. A column that the part lacks reads as null."""
        with self._open(part) as file:
            groups = range(file.num_row_groups) if group is None else [group]
            table = file.read_row_groups(groups, list(columns), use_threads=False)
        wanted, present = schema_of_columns(self._kind, columns), set(table.column_names)
        arrays = [table[field.name] if field.name in present else pa.nulls(len(table), field.type) for field in wanted]
        return pa.Table.from_arrays(arrays, schema=wanted)

    def read_all(self, columns: Sequence[str]) -> Iterator[tuple[str, pa.Table]]:
        """Every part, once, with its name. It lists the folder again until no new part shows."""

        def read_if_there(part: str) -> pa.Table | None:
            try:
                return self.read(part, columns)
            except FileNotFoundError:
                return None

        seen: set[str] = set()
        while True:
            new = [part for part in self.sizes() if part not in seen]
            if not new:
                return
            seen.update(new)
            for part, table in zip(new, ordered_map(read_if_there, new, cores()), strict=True):
                if table is not None:
                    yield part, table

    def keys(self, column: str) -> Iterator[tuple[str, list[str]]]:
        """Every part's name, with its values of one column."""
        for part, table in self.read_all([column]):
            yield part, table[column].to_pylist()

    def take_rows(self, part: str, keys: list[str], wanted: set[str], columns: Sequence[str] | None) -> Iterator[Row]:
        """One row for each wanted key that the part has. `keys` are the part's, and those found leave `wanted`.

        Only the row groups that hold a wanted key are read.
        """
        with self._open(part) as file:
            metadata = file.metadata
        start = 0
        for group in range(metadata.num_row_groups):
            end = start + metadata.row_group(group).num_rows
            places = {key: place for place, key in enumerate(keys[start:end]) if key in wanted}
            start = end
            if places:
                table = self.read(part, columns or schema(self._kind).names, group)
                wanted.difference_update(places)
                yield from self._rows_at(table, list(places.values()))

    def _rows_at(self, table: pa.Table, places: list[int]) -> Iterator[Row]:
        """JSON stays bytes, which its decoder reads without a copy to text."""
        nested = {name: table[name] for name in table.column_names if name in json_columns(self._kind)}
        first, last = min(places), max(places)
        plain_rows = table.drop_columns(list(nested))[first : last + 1].to_pylist()
        for place in places:
            row = plain_rows[place - first]
            for name, cells in nested.items():
                cell = cells[place]
                row[name] = memoryview(cell.as_buffer()) if cell.is_valid else None
            yield row

    def merge_small(self, min_parts: int) -> None:
        """The merged part is written before its inputs are deleted, so readers and writers may go on meanwhile."""
        small = {part: size for part, size in self.sizes().items() if size < SMALL_PART_BYTES}
        if len(small) < min_parts:
            return
        for parts in by_size(small, small.__getitem__, PART_BYTES // 8):
            try:
                tables = [self.read(part, schema(self._kind).names) for part in parts]
            except FileNotFoundError:  # Another process is merging the same parts.
                continue
            self.add(pa.concat_tables(tables))
            for part in parts:
                self._files.delete(part)


def _is_outage(error: Exception) -> bool:
    """pyarrow raises a bare OSError both for bad bytes and for a failure of S3, which only its text tells apart."""
    return isinstance(error, OSError) and bool(error.errno or "AWS Error" in str(error))
