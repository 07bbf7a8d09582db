"""The store: one table for each kind of record, as immutable Parquet parts on a disk or S3."""

import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import pyarrow as pa

from swerm.errors import UserError
from swerm.store.opening import FORMAT, MARKER, open_files
from swerm.store.parts import PART_BYTES, Parts, Row
from swerm.store.tables import TABLES, from_row, schema, schema_of_columns, to_table

if TYPE_CHECKING:
    import polars as pl

__all__ = ["FORMAT", "MARKER", "PART_BYTES", "TABLES", "Store", "from_row", "schema", "to_table"]

COMPACT_SECONDS = 300

R = TypeVar("R")


class Store:
    """A folder, an `s3://` address, or the Hub id of a published pool, which is read-only."""

    def __init__(self, location: str | Path, *, create: bool = False) -> None:
        self.location = str(location)
        self.files, self.read_only = open_files(self.location, create)

    def _parts(self, kind: type) -> Parts:
        return Parts(self.files, kind)

    def add(self, records: Sequence[Any]) -> None:
        """Saves records of one kind as one part."""
        if records:
            kind = type(records[0])
            self._parts(kind).add(to_table(kind, records))

    def size(self, kind: type) -> int:
        """The bytes that a table takes up."""
        return sum(self._parts(kind).sizes().values())

    def scan(self, kind: type, *names: str) -> Iterator[pa.Table]:
        """These columns of every row, a part at a time."""
        return (table for _, table in self._parts(kind).read_all(names))

    def columns(self, kind: type, *names: str) -> "pl.DataFrame":
        """These columns of every row, duplicates included. They are all held in memory, so ask for narrow ones."""
        import polars as pl

        empty = pa.Table.from_batches([], schema_of_columns(kind, names))
        return pl.DataFrame(pa.concat_tables([empty, *self.scan(kind, *names)]))

    def rows(self, kind: type, by: str, values: Collection[str], columns: Sequence[str] | None = None) -> Iterator[Row]:
        """Streams one stored row for each of `values` in the column `by`, in no particular order."""
        wanted = set(values)
        if not wanted:
            return
        parts = self._parts(kind)
        for part, keys in parts.keys(by):
            if not wanted.isdisjoint(keys):
                with suppress(FileNotFoundError):  # It was merged into a part that is still to come.
                    yield from parts.take_rows(part, keys, wanted, columns)

    def find(self, kind: type[R], by: str, values: Collection[str]) -> Iterator[R]:
        """`rows` as records."""
        return (from_row(kind, row) for row in self.rows(kind, by, values))

    def rows_by_part(
        self, kind: type, by: str, values: Collection[str], columns: Sequence[str]
    ) -> list[Callable[[], Iterator[Row]]]:
        """`rows` as readers that can run side by side, one for each part."""
        parts = self._parts(kind)

        def read(part: str, keys: list[str], share: set[str]) -> Iterator[Row]:
            try:
                yield from parts.take_rows(part, keys, share, columns)
            except FileNotFoundError:  # It was merged into another part.
                yield from self.rows(kind, by, share, columns)

        unassigned = set(values)
        readers: list[Callable[[], Iterator[Row]]] = []
        for part, keys in parts.keys(by):
            share = unassigned.intersection(keys)
            if share:
                unassigned -= share
                readers.append(partial(read, part, keys, share))
        return readers

    def lookup(self, kind: type[R], by: str) -> Callable[[str], R | None]:
        """Finds the records that are stored now, one at a time, without listing the store again for each."""
        parts = self._parts(kind)
        places: dict[str, tuple[str, list[str]]] = {}

        def locate_all() -> None:
            for part, keys in parts.keys(by):
                places.update(dict.fromkeys(keys, (part, keys)))

        def get(key: str) -> R | None:
            while key in places:
                part, keys = places[key]
                with suppress(FileNotFoundError):
                    return from_row(kind, next(parts.take_rows(part, keys, {key}, None)))
                locate_all()
                was_merged = places[key][0] != part
                if not was_merged:
                    break
            return None

        locate_all()
        return get

    def compact(self, min_parts: int = 64) -> None:
        """Merges the small parts of each table that has at least `min_parts` of them."""
        for kind in TABLES:
            self._parts(kind).merge_small(min_parts)

    @contextmanager
    def kept_compact(self) -> Iterator[None]:
        """Compacts during a long stage and after it. Saving each rollout alone would leave a million files to open."""
        stage_ended = threading.Event()

        def compact_now_and_then() -> None:
            while not stage_ended.wait(COMPACT_SECONDS):
                with suppress(OSError, UserError):  # The last compaction reports a fault that lasts.
                    self.compact()

        thread = threading.Thread(target=compact_now_and_then, daemon=True)
        thread.start()
        try:
            yield
        finally:
            stage_ended.set()
        thread.join()
        self.compact()
