"""Reads the files that users bring: JSON, JSON Lines and Parquet, plain or compressed."""

import fcntl
import io
import json
import os
import re
import tempfile
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from swerm.errors import UserError
from swerm.records import fingerprint

MAX_DOCUMENT_BYTES = 512 << 20
_LAZY_FROM_BYTES = 1 << 14
BOM = b"\xef\xbb\xbf"
Row = Mapping[str, Any]


def parse_json(data: bytes | str | msgspec.Raw) -> Any:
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


def last_item(row: Row, key: str) -> Any:
    """The last item of a list in a row, without parsing the others."""
    if isinstance(row, LazyRow):
        items = msgspec.json.decode(row.raw[key], type=list[msgspec.Raw])
        return parse_json(items[-1]) if items else None
    return row[key][-1] if row[key] else None


def _parse_document(data: bytes) -> Any:
    if len(data) > MAX_DOCUMENT_BYTES:
        raise UserError(f"it is larger than the limit of {MAX_DOCUMENT_BYTES >> 20} MiB for one JSON document")
    try:
        if len(data) > _LAZY_FROM_BYTES:
            with suppress(msgspec.DecodeError):
                return LazyRow(msgspec.json.decode(data, type=dict[str, msgspec.Raw]))
        return parse_json(data)
    except RecursionError:
        raise UserError("its JSON is nested deeper than the limit of about 1,000 levels") from None
    except ValueError as error:
        raise UserError(f"it is cut short or is not JSON in UTF-8 ({error})") from None


def open_bytes(path: Path) -> io.BufferedReader:
    """Opens a file, and decompresses it if its name ends in .gz, .bz2 or .zst."""
    return io.BufferedReader(pa.input_stream(str(path)), 1 << 16)


def documents(path: Path) -> Iterator[Any]:
    """Streams the JSON values or Parquet rows of a file. A bad line yields its UserError, and the rest follow."""
    try:
        if path.suffix.lower() == ".parquet":
            for batch in pq.ParquetFile(path).iter_batches(32):
                yield from batch.to_pylist()
            return
        with open_bytes(path) as stream:
            yield from _json_documents(stream, ".jsonl" in path.name.lower())
    except (OSError, pa.ArrowException) as error:
        yield UserError(f"it cannot be read ({error})")


def _json_documents(stream: io.BufferedReader, named_jsonl: bool) -> Iterator[Any]:
    def attempt(data: bytes, where: str = "") -> Any:
        try:
            return _parse_document(data)
        except UserError as error:
            return UserError(f"{where}{error}")

    numbered = enumerate(iter(lambda: stream.readline(MAX_DOCUMENT_BYTES + 1).removeprefix(BOM), b""), 1)
    lines = ((number, line) for number, line in numbered if not line.isspace())
    if (first := next(lines, None)) is None:
        return
    start = first[1].strip()
    if start.endswith(b"}") or (named_jsonl and start not in (b"{", b"[") and not start.startswith(b"[")):
        for number, line in chain([first], lines):
            yield attempt(line, f"line {number}: ")
            if len(line) > MAX_DOCUMENT_BYTES:
                return
    else:
        data = b"".join([start, *_chunks(stream)])
        yield attempt(data)


def _chunks(stream: io.BufferedReader) -> Iterator[bytes]:
    for _ in range((MAX_DOCUMENT_BYTES >> 20) + 1):
        if not (chunk := stream.read(1 << 20)):
            return
        yield chunk


def read_rows(path: Path) -> Iterator[Row | UserError]:
    """The rows of a table file. A JSON list gives its items, and an object keyed by task id gives its values."""
    if not path.is_file():
        raise UserError(f"{path} does not exist. Check the path.")
    for document in documents(path):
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
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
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


@contextmanager
def exclusive(doing: str, *subject: object) -> Iterator[None]:
    """Lets one process of this machine at a time work on `subject`. The lock ends with its process."""
    with Path(tempfile.gettempdir(), f"swerm-{os.getuid()}-{fingerprint(doing, *subject)}.lock").open("w") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UserError(f"Another run is {doing} just now. Wait for it to end; its work will count.") from None
        yield
