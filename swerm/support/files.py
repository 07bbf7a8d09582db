"""Reads the files that users bring: JSON, JSON Lines and Parquet, plain or compressed."""

import io
import json
import lzma
import mmap
import os
import re
import uuid
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from swerm.errors import BadLine, UserError

MAX_DOCUMENT_BYTES = 512 << 20
_TOO_LARGE = f"it is larger than the limit of {MAX_DOCUMENT_BYTES >> 20} MiB for one JSON document"
_LAZY_FROM_BYTES = 1 << 14
_COMPRESSED = (".gz", ".bz2", ".xz", ".zst")
READ_ERRORS = (OSError, EOFError, lzma.LZMAError, pa.ArrowException)
BOM = b"\xef\xbb\xbf"
Row = Mapping[str, Any]


def parse_json(data: bytes | str | memoryview | msgspec.Raw) -> Any:
    try:
        return msgspec.json.decode(data)
    except msgspec.DecodeError:
        # Python writes NaN and lone surrogates, which are not JSON. Tokenizers and Parquet refuse the latter.
        value = json.loads(data if isinstance(data, str) else bytes(data))
        return json.loads(re.sub("[\ud800-\udfff]", "\ufffd", json.dumps(value, ensure_ascii=False)))


class LazyRow(Mapping[str, Any]):
    """A JSON object whose values are parsed on first use: most of a trajectory file repeats the rest."""

    def __init__(self, raw: dict[str, msgspec.Raw]) -> None:
        self.raw = raw
        self._parsed: dict[str, Any] = {}

    def __getitem__(self, key: str) -> Any:
        if key not in self._parsed:
            self._parsed[key] = parse_json(self.raw[key])
        return self._parsed[key]

    def __contains__(self, key: object) -> bool:
        return key in self.raw

    def __iter__(self) -> Iterator[str]:
        return iter(self.raw)

    def __len__(self) -> int:
        return len(self.raw)


def narrowed(row: Row, key: str, shape: Any) -> Any:
    """A value of a row, with only the fields in `shape` parsed. One of another shape is parsed whole."""
    if isinstance(row, LazyRow):
        with suppress(msgspec.DecodeError):
            return msgspec.json.decode(row.raw[key], type=shape)
    return row[key]


def last_item(row: Row, key: str) -> Any:
    """The last item of a list in a row, without parsing the others."""
    if isinstance(row, LazyRow):
        items = msgspec.json.decode(row.raw[key], type=list[msgspec.Raw])
        return parse_json(items[-1]) if items else None
    return row[key][-1] if row[key] else None


def _parse_document(content: bytes | mmap.mmap) -> Any:
    """The value, or a UserError that says why there is none."""
    start = len(BOM) if content[: len(BOM)] == BOM else 0
    data = memoryview(content)[start:]
    if len(data) > MAX_DOCUMENT_BYTES:
        return UserError(_TOO_LARGE)
    try:
        if len(data) > _LAZY_FROM_BYTES:
            with suppress(msgspec.DecodeError):
                return LazyRow(msgspec.json.decode(data, type=dict[str, msgspec.Raw]))
        return parse_json(data)
    except RecursionError:
        return UserError("its JSON is nested deeper than the limit of about 1,000 levels")
    except ValueError as error:
        return UserError(f"it is cut short or is not JSON in UTF-8 ({error})")


def open_bytes(path: Path) -> IO[bytes]:
    """Opens a file, and decompresses it if its name ends in .gz, .bz2, .xz or .zst."""
    if path.suffix == ".xz":  # Arrow has no such codec.
        return lzma.open(path)
    if path.suffix in _COMPRESSED:
        return io.BufferedReader(pa.input_stream(str(path)), 1 << 20)
    return path.open("rb")


def documents(path: Path) -> Iterator[Any]:
    """Streams the JSON values or Parquet rows of a file. A bad line yields its UserError, and the rest follow."""
    try:
        if path.suffix.lower() == ".parquet":
            for batch in pq.ParquetFile(path).iter_batches(32):
                yield from batch.to_pylist()
        elif re.search(r"\.(jsonl|ndjson)\b", path.name, re.I):
            yield from _lines(path)
        else:
            yield from _whole_or_lines(path)
    except READ_ERRORS as error:
        yield UserError(f"it cannot be read ({error})")


def _whole_or_lines(path: Path) -> Iterator[Any]:
    """Lines of JSON are often saved as .json, so a file that is not one document is tried as lines."""
    whole = _whole(path)
    if not isinstance(whole, UserError):
        yield whole
        return
    lines = _lines(path)
    first = next(lines, whole)
    if isinstance(first, UserError):
        yield whole
    else:
        yield first
        yield from lines


def _whole(path: Path) -> Any:
    with open_bytes(path) as stream:
        size = os.fstat(stream.fileno()).st_size
        if size > MAX_DOCUMENT_BYTES:
            return UserError(_TOO_LARGE)
        if path.suffix in _COMPRESSED or size == 0:
            return _parse_document(stream.read(MAX_DOCUMENT_BYTES + 1))
        # Most of it is never copied. Mapping all pages at once is quicker than a fault for each.
        flags = mmap.MAP_SHARED | getattr(mmap, "MAP_POPULATE", 0)
        return _parse_document(mmap.mmap(stream.fileno(), 0, flags, mmap.PROT_READ))


def _lines(path: Path) -> Iterator[Any]:
    with open_bytes(path) as stream:
        read = iter(lambda: stream.readline(MAX_DOCUMENT_BYTES + 1), b"")
        lines = (line for part in read for line in part.rstrip(b"\r\n").split(b"\r"))
        for number, line in enumerate(lines, 1):
            if number == 1 and line.removeprefix(BOM).strip() in (b"{", b"["):  # One document, whatever its name.
                yield _whole(path)
                return
            if line and not line.isspace():
                value = _parse_document(line)
                yield BadLine(f"line {number}: {value}") if isinstance(value, UserError) else value
            if len(line) > MAX_DOCUMENT_BYTES:
                return


def read_rows(path: Path) -> Iterator[Row | UserError]:
    """The rows of a table file. A JSON list gives its items, and an object keyed by task id gives its values."""
    if not path.is_file():
        raise UserError(f"{path} does not exist. Check the path.")
    for document in documents(path):
        if type(document) is dict and "instance_id" in document:  # Nearly every row, of maybe millions.
            yield document
            continue
        for row in table_rows(document):
            if isinstance(row, Mapping):
                yield row
            else:
                yield UserError(f"{path}: {row if isinstance(row, UserError) else 'a row is not a JSON object'}")


def table_rows(document: Any) -> list[Any]:
    if isinstance(document, list):
        return document
    keyed = isinstance(document, Mapping) and document and "instance_id" not in document
    if keyed and all(isinstance(value, dict) for value in document.values()):
        return [{"instance_id": key} | value for key, value in document.items()]
    return [document]


def write_whole(path: Path, data: bytes | str | pa.Buffer) -> None:
    """Writes a file so that it appears whole or not at all."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as file:
            file.write(data.encode() if isinstance(data, str) else data)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_json(path: Path, value: Any) -> None:
    write_whole(path, msgspec.json.format(msgspec.json.encode(value)) + b"\n")


def write_jsonl(path: Path, rows: list[Any]) -> None:
    write_whole(path, msgspec.json.Encoder().encode_lines(rows))
