"""Reads a table of scores as programs and spreadsheets save it."""

import csv
import re
from itertools import islice
from pathlib import Path
from typing import TextIO, cast

import polars as pl

from swerm.errors import UserError
from swerm.outputs import is_unfinished, kinds
from swerm.support.files import Row, read_rows

TEXT = ("instance_id", "policy", "source", "trajectory_id", "patch", "excerpt")
_TRUTH = dict.fromkeys(["true", "1", "1.0", "1,0", "1.00", "1,00", "yes", "y", "resolved", "wahr", "vrai"], True)
_TRUTH |= dict.fromkeys(["false", "0", "0.0", "0,0", "0.00", "0,00", "no", "n", "unresolved", "falsch", "faux"], False)
_BLANK = ["", "null", "none", "nan", "na", "n/a", "#n/a"]
TITLE_LINES = 50
HEADER_CHARS = 100_000


def _name(header: str) -> str:
    return re.sub(r"[\s-]+", "_", header.strip().lower())


def _header(file: TextIO) -> tuple[int, str, list[str]]:
    """The number, separator and names of the first line that names instance_id."""
    for number in range(1, TITLE_LINES + 1):
        line = file.readline(HEADER_CHARS)
        for separator in ",;\t|":
            names = [_name(cell) for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])]
            if "instance_id" in names and len(names) > 1:
                return number, separator, names
    raise ValueError(f"no header with instance_id is among its first {TITLE_LINES} lines")


def _read_text_table(path: Path) -> pl.DataFrame:
    with path.open(encoding="utf-8-sig") as file:
        number, separator, names = _header(file)
        data = (separator.join(f"c{at}" for at in range(len(names) + 1)) + "\n" + file.read()).encode()
    if twice := {name for name in names if name and names.count(name) > 1}:
        raise ValueError(f"it has two columns named {min(twice)}")
    table = pl.read_csv(data, separator=separator, infer_schema=False).with_row_index("row", number + 1)
    if len(beyond := table.filter(pl.col(f"c{len(names)}").str.strip_chars() != "")):
        raise ValueError(f"row {beyond['row'][0]} has more cells than the header; quote numbers with commas")
    return table.select("row", **{name: f"c{at}" for at, name in enumerate(names) if name and name != "row"})


def _read(path: Path) -> pl.DataFrame:
    if path.suffix.lower() in (".xlsx", ".xls", ".ods"):
        raise ValueError("it is a workbook; save the sheet as CSV")
    if path.suffix.lower() == ".parquet":
        table = pl.read_parquet(path)
    elif {".json", ".jsonl", ".ndjson"} & {suffix.lower() for suffix in path.suffixes} or _starts_as_json(path):
        table = _read_json(path)
    else:
        return _read_text_table(path)
    return table.rename(_name).drop("row", strict=False).with_row_index("row", 1)


def _starts_as_json(path: Path) -> bool:
    if not path.is_file():  # A pipe can be read only once.
        return False
    with path.open("rb") as file:
        return file.read(1) == b"{"


def _read_json(path: Path) -> pl.DataFrame:
    """Every value as text, since a column may mix types."""
    rows, parts = read_rows(path), [pl.DataFrame()]
    while batch := list(islice(rows, 10_000)):
        if fault := next((row for row in batch if isinstance(row, UserError)), None):
            raise fault
        good = cast(list[Row], batch)
        names = sorted(set[str]().union(*good))
        columns = {name: [None if (cell := row.get(name)) is None else str(cell) for row in good] for name in names}
        parts.append(pl.DataFrame(columns, dict.fromkeys(names, pl.String)))
    return pl.concat(parts, how="diagonal")


def _text(name: str) -> pl.Expr:
    return pl.col(name).cast(pl.String).str.strip_chars().fill_null("")


def _number(name: str) -> pl.Expr:
    text = _text(name).str.replace_all(r"\s", "").str.replace(",", ".", literal=True)
    return text.str.strip_suffix("%").cast(pl.Float64, strict=False) / pl.when(text.str.ends_with("%")).then(
        100
    ).otherwise(1)


def read_scores(path: Path, column: str = "score", *, labelled: bool = True) -> tuple[pl.DataFrame, int]:
    """The rows, and the number that were left out for having no verdict. `labelled=False` does not read verdicts."""
    if path.is_dir():
        raise UserError(
            f"{path} is a folder, not a table of scores. For a store or a run, make one first: "
            f"swerm score {path} --model MODEL --out scores.jsonl. A trained model has one in evaluation/scores.jsonl."
        )
    if path.is_file() and is_unfinished(path, kinds.SCORES):
        raise UserError(
            f"{path} is not whole. Let `swerm score` finish it, or run that again if it was stopped. "
            "To use only the rows that it has, name a copy of it."
        )
    try:
        table = _read(path)
    except FileNotFoundError:
        raise UserError(f"{path} does not exist. `swerm score` writes a table of scores.") from None
    except (ValueError, csv.Error, pl.exceptions.PolarsError) as error:
        raise UserError(f"{path} is not a table of scores in UTF-8: {str(error).splitlines()[0]}.") from None
    if table.is_empty():
        raise UserError(f"{path} has no rows. `swerm score` writes a table of scores.")
    needed = ["instance_id", column, *(["resolved"] if labelled else [])]
    if missing := [name for name in needed if name not in table.columns]:
        raise UserError(f"{path} has no column {missing[0]}. It has: {', '.join(table.columns[1:])}.")
    table = table.filter(~pl.all_horizontal(_text(name) == "" for name in needed))

    def refuse(wrong: pl.Expr, name: str, problem: str) -> None:
        if len(bad := table.filter(wrong)):
            others = f" ({len(bad):,} rows in all)" if len(bad) > 1 else ""
            raise UserError(f"{path}, row {bad['row'][0]}: {name} is {bad[name][0] or ''!r}{others}. {problem}")

    rows = len(table)
    if labelled:
        table = table.filter(~_text("resolved").str.to_lowercase().is_in(_BLANK))
        refuse(
            ~_text("resolved").str.to_lowercase().is_in(list(_TRUTH)),
            "resolved",
            "It must be true or false, or 1 or 0.",
        )
    refuse(_text("instance_id") == "", "instance_id", "Every row needs its task.")
    refuse(
        _number(column).fill_nan(None).is_null(),
        column,
        "The score is missing or no number: score the row, or remove it.",
    )
    refuse(
        ~_number(column).is_between(0, 1), column, "A score is a probability from 0 to 1: apply a sigmoid to logits."
    )
    if table.is_empty():
        raise UserError(f"{path} has no row with a score{' and a verdict' if labelled else ''}.")
    if {"trajectory_id", "verifier"} <= set(table.columns):  # Another program's ids need not be unique.
        refuse(
            (_text("verifier") != "") & ~_text("trajectory_id").is_first_distinct(),
            "trajectory_id",
            "That attempt is in the table already, and would count twice. Keep one score for each.",
        )
    columns = {name: pl.col(name) if name == "patch" else _text(name) for name in TEXT if name in table.columns}
    if labelled:
        columns["resolved"] = _text("resolved").str.to_lowercase().replace_strict(_TRUTH)
    for name in (name for name in ("num_tokens", "full_tokens") if name in table.columns):
        columns[name] = _text(name).str.replace_all(r"[,.\s'](\d{3})", "$1").cast(pl.Float64, strict=False)
    for flag in {"shortened", "trained_on"}.intersection(table.columns):
        columns[flag] = _text(flag).str.to_lowercase().replace_strict(_TRUTH, default=False)
    return table.select(score=_number(column), **columns), rows - len(table)
