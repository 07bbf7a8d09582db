"""Reads a CSV, JSON Lines or Parquet file into a frame, as programs and spreadsheets save it.

Columns get plain names, and a first column `row` has each row's number in the file, for messages.
"""

import csv
import re
from itertools import islice
from pathlib import Path
from typing import TextIO

import polars as pl

from swerm.errors import UserError
from swerm.support.files import Row, read_rows

TITLE_LINES = 50
HEADER_CHARS = 100_000
BATCH_ROWS = 10_000


def _plain_name(header: str) -> str:
    return re.sub(r"[\s-]+", "_", header.strip().lower())


def _find_header(file: TextIO) -> tuple[int, str, list[str]]:
    """The number, separator and names of the first line that names instance_id."""
    for number in range(1, TITLE_LINES + 1):
        line = file.readline(HEADER_CHARS)
        for separator in ",;\t|":
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            names = [_plain_name(cell) for cell in cells]
            if "instance_id" in names and len(names) > 1:
                return number, separator, names
    raise ValueError(f"no header with instance_id is among its first {TITLE_LINES} lines")


def _read_csv(path: Path) -> pl.DataFrame:
    with path.open(encoding="utf-8-sig") as file:
        header_line, separator, names = _find_header(file)
        # One column more than the header has catches the rows that have too many cells.
        *places, overflow = (f"c{at}" for at in range(len(names) + 1))
        data = (separator.join([*places, overflow]) + "\n" + file.read()).encode()
    repeated = {name for name in names if name and names.count(name) > 1}
    if repeated:
        raise ValueError(f"it has two columns named {min(repeated)}")
    table = pl.read_csv(data, separator=separator, infer_schema=False).with_row_index("row", header_line + 1)
    too_long = table.filter(pl.col(overflow).str.strip_chars() != "")
    if len(too_long):
        raise ValueError(f"row {too_long['row'][0]} has more cells than the header; quote numbers with commas")
    columns = {name: place for name, place in zip(names, places, strict=True) if name and name != "row"}
    return table.select("row", **columns)


def _is_json(path: Path) -> bool:
    if {".json", ".jsonl", ".ndjson"} & {suffix.lower() for suffix in path.suffixes}:
        return True
    if not path.is_file():  # A pipe can be read only once.
        return False
    with path.open("rb") as file:
        return file.read(1) == b"{"


def _as_text(cell: object) -> str:
    return "\n".join(map(str, cell)) if isinstance(cell, list) else str(cell)


def _frame_of_text(rows: list[Row]) -> pl.DataFrame:
    names = sorted({name for row in rows for name in row})
    columns = {name: [None if row.get(name) is None else _as_text(row[name]) for row in rows] for name in names}
    return pl.DataFrame(columns, dict.fromkeys(names, pl.String))


def _read_json(path: Path) -> pl.DataFrame:
    """Every value becomes text, since a column may mix types."""

    def checked(row: Row | UserError) -> Row:
        if isinstance(row, UserError):
            raise row
        return row

    rows = map(checked, read_rows(path))
    parts = [pl.DataFrame()]
    while batch := list(islice(rows, BATCH_ROWS)):
        parts.append(_frame_of_text(batch))
    return pl.concat(parts, how="diagonal")


def read_table(path: Path) -> pl.DataFrame:
    """A list of texts becomes one text, with an item a line. Raises ValueError for a file that is no table."""
    if path.suffix.lower() in (".xlsx", ".xls", ".ods"):
        raise ValueError("it is a workbook; save the sheet as CSV")
    if path.suffix.lower() == ".parquet":
        table = pl.read_parquet(path).with_columns(pl.col(pl.List(pl.String)).list.join("\n"))
    elif _is_json(path):
        table = _read_json(path)
    else:
        return _read_csv(path)
    return table.rename(_plain_name).drop("row", strict=False).with_row_index("row", 1)
