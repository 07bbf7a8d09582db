"""The store: one table for each kind of record, as immutable Parquet parts on a disk or S3."""

import json
import os
import threading
import uuid
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, cast, get_type_hints

import msgspec
import pyarrow as pa
import pyarrow.fs
import pyarrow.parquet as pq

from swerm.errors import UserError
from swerm.records import Control, Incident, Label, Length, Retirement, Trajectory, Verdict
from swerm.store.columns import column
from swerm.support.files import write_whole
from swerm.support.hub import hub_id, local_folder
from swerm.support.parallel import by_size, cores, ordered_map

if TYPE_CHECKING:
    import polars as pl

FORMAT = 1
MARKER = "swerm-store.json"
TABLES: dict[type, str] = {
    Trajectory: "trajectories",
    Label: "labels",
    Retirement: "retirements",
    Verdict: "verdicts",
    Control: "controls",
    Length: "lengths",
    Incident: "incidents",
}
ROW_GROUP_BYTES = 8 << 20
PART_BYTES = 64 << 20
COMPACT_SECONDS = 300
_PLAIN = {bool: pa.bool_(), bool | None: pa.bool_(), int: pa.int64(), float: pa.float64()}
_TEXT = (str, str | None, get_type_hints(Verdict)["state"])

R = TypeVar("R")


class _Marker(msgspec.Struct):
    format: int


@cache
def schema(kind: type) -> pa.Schema:
    return pa.schema([(name, _PLAIN.get(hint, pa.large_string())) for name, hint in get_type_hints(kind).items()])


@cache
def _json_columns(kind: type) -> dict[str, msgspec.json.Decoder[Any]]:
    """Nested fields are stored as JSON text, which cannot overflow Arrow's 32-bit offsets."""
    hints = get_type_hints(kind).items()
    return {name: msgspec.json.Decoder(hint) for name, hint in hints if hint not in _PLAIN and hint not in _TEXT}


def to_table(kind: type, records: Sequence[Any]) -> pa.Table:
    arrays = []
    for field in schema(kind):
        values = [getattr(record, field.name) for record in records]
        nested = field.name in _json_columns(kind)
        arrays.append(column(list(map(msgspec.json.encode, values)) if nested else values, field.type))
    return pa.Table.from_arrays(arrays, schema=schema(kind))


def from_row(kind: type[R], row: dict[str, Any]) -> R:
    nested = _json_columns(cast(type, kind))
    return kind(**{name: nested[name].decode(v) if name in nested else v for name, v in row.items() if v is not None})


class Store:
    """A folder, an `s3://` address, or the Hub id of a published pool, which is read-only."""

    def __init__(self, location: str | Path, *, create: bool = False) -> None:
        self.location = location = str(location)
        self.read_only = False
        if "://" in location:
            try:
                fs, self._root = pyarrow.fs.FileSystem.from_uri(location)
            except pa.ArrowInvalid as error:
                raise UserError(f"{location} is not a store's address ({error}). Give a folder or s3://.") from None
        else:
            folder = Path(location)
            if not create and hub_id(location) and not folder.parent.exists():
                # The card is asked for too, so that there is a folder even where there is no pool.
                folder = local_folder(location, ["pool/*", "README.md"], "dataset")
                if not (folder / "pool").exists():
                    raise UserError(f"{location} was published without its pool. Build it with --pool, and push again.")
            if (folder / "pool" / MARKER).exists():
                folder, self.read_only = folder / "pool", True
            fs, self._root = pyarrow.fs.LocalFileSystem(), os.path.realpath(folder)
        self._clients = {os.getpid(): fs}
        if create and self.read_only:
            raise UserError(f"{location} is a published pool, which is read-only. Name a store of your own.")
        self._check_format(create)

    @property
    def _fs(self) -> pyarrow.fs.FileSystem:
        """A forked worker needs a client of its own. On its parent's connections it would read others' replies."""
        pid = os.getpid()
        if pid not in self._clients:
            is_remote = "://" in self.location
            fs = pyarrow.fs.FileSystem.from_uri(self.location)[0] if is_remote else pyarrow.fs.LocalFileSystem()
            self._clients[pid] = fs  # The parent's stays: dropping it would close connections that the parent uses.
        return self._clients[pid]

    def _check_format(self, create: bool) -> None:
        if not self.has_file(MARKER):
            if not create:
                raise UserError(f"There is no store at {self.location}. Make one with `swerm import` or `swerm run`.")
            self.write_file(MARKER, json.dumps({"format": FORMAT}).encode())
        try:
            version = msgspec.json.decode(self.read_file(MARKER), type=_Marker).format
        except msgspec.DecodeError as error:
            raise UserError(
                f"{self._root}/{MARKER} is damaged ({error}). The store's tables are untouched. If this release or "
                f'an older one wrote them, put {{"format": {FORMAT}}} in that file.'
            ) from None
        if version > FORMAT:
            raise UserError(f"{self.location} has format {version}, and this swerm reads {FORMAT}. Upgrade swerm.")

    def has_file(self, name: str) -> bool:
        return bool(self._fs.get_file_info(f"{self._root}/{name}").type != pyarrow.fs.FileType.NotFound)

    def read_file(self, name: str) -> bytes:
        try:
            with self._fs.open_input_stream(f"{self._root}/{name}") as stream:
                return bytes(stream.read())
        except OSError:
            if not self.has_file(name):  # On S3 it can vanish in mid-read.
                raise FileNotFoundError(f"{self._root}/{name}") from None
            raise

    def write_file(self, name: str, data: bytes | pa.Buffer) -> None:
        """The file appears whole or not at all."""
        path = f"{self._root}/{name}"
        if self._fs.type_name == "local":
            write_whole(Path(path), data)
        elif threading.current_thread() is threading.main_thread():
            with ThreadPoolExecutor(1) as thread:  # Ctrl-C is raised in the main thread only.
                thread.submit(self._upload, name, data).result()
        else:
            self._upload(name, data)

    def _upload(self, name: str, data: bytes | pa.Buffer) -> None:
        """pyarrow cannot abort an upload: closing commits whatever it was given, so nothing may come in between."""
        stream = self._fs.open_output_stream(f"{self._root}/{name}")
        try:
            stream.write(data)
        except BaseException:
            with suppress(OSError):
                stream.close()
                self.delete_file(name)
            raise
        stream.close()

    def delete_file(self, name: str) -> None:
        with suppress(FileNotFoundError):
            self._fs.delete_file(f"{self._root}/{name}")

    def file_times(self, folder: str) -> dict[str, float]:
        """When each file of a folder was written, by the clock of the disk or server."""
        found = self._fs.get_file_info(pyarrow.fs.FileSelector(f"{self._root}/{folder}", allow_not_found=True))
        return {f"{folder}/{file.base_name}": file.mtime_ns / 1e9 for file in found if file.is_file}

    def _parts(self, kind: type) -> list[pyarrow.fs.FileInfo]:
        found = self._fs.get_file_info(pyarrow.fs.FileSelector(f"{self._root}/{TABLES[kind]}", allow_not_found=True))
        return [part for part in found if part.extension == "parquet"]

    def _add_part(self, kind: type, table: pa.Table) -> None:
        sink = pa.BufferOutputStream()
        rows = max(1, len(table) * ROW_GROUP_BYTES // max(table.nbytes, 1))
        pq.write_table(table, sink, rows, compression="zstd", use_dictionary=False, write_statistics=False)
        self.write_file(f"{TABLES[kind]}/{uuid.uuid4().hex}.parquet", sink.getvalue())

    def add(self, records: Sequence[Any]) -> None:
        """Saves records of one kind as one part."""
        if records:
            self._add_part(type(records[0]), to_table(type(records[0]), records))

    @contextmanager
    def _open(self, path: str) -> Iterator[pq.ParquetFile]:
        try:
            with pq.ParquetFile(path, filesystem=self._fs) as part:
                yield part
        except (pa.ArrowInvalid, OSError) as error:
            if self._fs.get_file_info(path).type == pyarrow.fs.FileType.NotFound:  # On S3 it can vanish in mid-read.
                raise FileNotFoundError(path) from None
            if isinstance(error, OSError) and (error.errno or "AWS Error" in str(error)):
                raise
            raise UserError(
                f"{path} is damaged ({error}). Restore it from a backup, or move it out of the store: "
                "the next run then does its work again."
            ) from None

    def _read(self, kind: type, path: str, columns: Sequence[str], group: int | None = None) -> pa.Table:
        with self._open(path) as part:
            groups = range(part.num_row_groups) if group is None else [group]
            table = part.read_row_groups(groups, list(columns), use_threads=False)
        fields = [schema(kind).field(name) for name in columns]
        arrays = [table[f.name] if f.name in table.column_names else pa.nulls(len(table), f.type) for f in fields]
        return pa.Table.from_arrays(arrays, schema=pa.schema(fields))

    def _read_all(self, kind: type, columns: Sequence[str]) -> Iterator[tuple[str, pa.Table]]:
        """Every part, once. If one vanishes, it was merged into a part that a new listing shows."""

        def attempt(path: str) -> tuple[str, pa.Table | None]:
            try:
                return path, self._read(kind, path, columns)
            except FileNotFoundError:
                return path, None

        seen: set[str] = set()
        while paths := [part.path for part in self._parts(kind) if part.path not in seen]:
            seen.update(paths)
            yield from ((path, table) for path, table in ordered_map(attempt, paths, cores()) if table is not None)

    def scan(self, kind: type, *names: str) -> Iterator[pa.Table]:
        """Narrow columns, a part at a time."""
        return (table for _, table in self._read_all(kind, names))

    def columns(self, kind: type, *names: str) -> "pl.DataFrame":
        """Narrow columns of every row, duplicates included."""
        import polars as pl

        empty = pa.Table.from_batches([], pa.schema([schema(kind).field(name) for name in names]))
        return pl.DataFrame(pa.concat_tables([empty, *self.scan(kind, *names)]))

    def _rows_in(
        self, kind: type, path: str, stored: list[str], wanted: set[str], columns: Sequence[str] | None
    ) -> Iterator[dict[str, Any]]:
        """Reads the row groups of one part that hold a wanted key, and takes the keys found out of `wanted`."""
        with self._open(path) as part:
            metadata, end = part.metadata, 0
        for group in range(metadata.num_row_groups):
            start, end = end, end + metadata.row_group(group).num_rows
            if hits := {key: at for at, key in enumerate(stored[start:end]) if key in wanted}:
                table = self._read(kind, path, columns or schema(kind).names, group)
                wanted.difference_update(hits)
                # JSON stays bytes, which its decoder reads without a copy to text.
                nested = {name: table[name] for name in table.column_names if name in _json_columns(kind)}
                first, last = min(hits.values()), max(hits.values())
                plain = table.drop_columns(list(nested))[first : last + 1].to_pylist()
                for at in hits.values():
                    yield plain[at - first] | {
                        name: memoryview(cell.as_buffer()) if (cell := cells[at]).is_valid else None
                        for name, cells in nested.items()
                    }

    def rows(
        self, kind: type, by: str, values: Collection[str], columns: Sequence[str] | None = None
    ) -> Iterator[dict[str, Any]]:
        """Streams one stored row for each of `values`."""
        wanted = set(values)
        for path, keys in self._read_all(kind, [by]) if wanted else ():
            if not wanted.isdisjoint(stored := keys[by].to_pylist()):
                with suppress(FileNotFoundError):
                    yield from self._rows_in(kind, path, stored, wanted, columns)

    def rows_by_part(
        self, kind: type, by: str, values: Collection[str], columns: Sequence[str]
    ) -> list[Callable[[], Iterator[dict[str, Any]]]]:
        """`rows` as readers that can run side by side, one for each part."""

        def read(path: str, stored: list[str], own: set[str]) -> Iterator[dict[str, Any]]:
            try:
                yield from self._rows_in(kind, path, stored, own, columns)
            except FileNotFoundError:
                yield from self.rows(kind, by, own, columns)

        wanted, readers = set(values), list[Callable[[], Iterator[dict[str, Any]]]]()
        for path, keys in self._read_all(kind, [by]):
            if own := wanted.intersection(stored := keys[by].to_pylist()):
                wanted -= own
                readers.append(partial(read, path, stored, own))
        return readers

    def lookup(self, kind: type[R], by: str) -> Callable[[str], R | None]:
        """Finds the records that are stored now, one at a time, without listing the store again for each."""
        places: dict[str, tuple[str, list[str]]] = {}

        def survey() -> None:
            for path, keys in self._read_all(kind, [by]):
                stored = keys[by].to_pylist()
                places.update(dict.fromkeys(stored, (path, stored)))

        def get(key: str) -> R | None:
            while place := places.get(key):
                with suppress(FileNotFoundError):
                    return from_row(kind, next(self._rows_in(kind, *place, {key}, None)))
                survey()  # Its part was merged into another.
                if places[key] is place:
                    break
            return None

        survey()
        return get

    def find(self, kind: type[R], by: str, values: Collection[str]) -> Iterator[R]:
        return (from_row(kind, row) for row in self.rows(kind, by, values))

    def compact(self, min_parts: int = 64) -> None:
        """Merges small parts. The merged part is written first, so readers and writers may go on meanwhile."""
        for kind in TABLES:
            small = [part for part in self._parts(kind) if part.size < 1 << 20]
            if len(small) < min_parts:
                continue
            for parts in by_size(small, lambda part: part.size, PART_BYTES // 8):
                try:
                    tables = [self._read(kind, part.path, schema(kind).names) for part in parts]
                    self._add_part(kind, pa.concat_tables(tables))
                    for part in parts:
                        self._fs.delete_file(part.path)
                except FileNotFoundError:  # Another process is merging the same parts.
                    continue

    @contextmanager
    def kept_compact(self) -> Iterator[None]:
        """Around a long stage. One that saves each rollout alone would leave a million files for `status` to open."""
        over = threading.Event()

        def now_and_then() -> None:
            while not over.wait(COMPACT_SECONDS):
                with suppress(OSError, UserError):  # The last compaction reports a fault that lasts.
                    self.compact()

        (thread := threading.Thread(target=now_and_then, daemon=True)).start()
        try:
            yield
        finally:
            over.set()
        thread.join()
        self.compact()
