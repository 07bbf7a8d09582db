"""Reads a table of scores, and refuses one that would give wrong figures."""

import csv
from pathlib import Path

import polars as pl

from swerm.errors import UserError
from swerm.evaluation.table_files import read_table
from swerm.outputs import is_unfinished, kinds
from swerm.support.truth import TRUTH_BY_SPELLING

TEXT = (
    "instance_id",
    "policy",
    "source",
    "scaffold",
    "run",
    "trajectory_id",
    "verifier",
    "issue",
    "excerpt",
    "failing_tests",
)
COUNTS = ("num_tokens", "full_tokens", "num_chars")
FLAGS = ("shortened", "trained_on", "calibrated")
_NO_VERDICT = ["", "null", "none", "nan", "na", "n/a", "#n/a"]


def _text(name: str) -> pl.Expr:
    return pl.col(name).cast(pl.String).str.strip_chars().fill_null("")


def _number(name: str) -> pl.Expr:
    """It may have a decimal comma or a percent sign."""
    text = _text(name).str.replace_all(r"\s", "").str.replace(",", ".", literal=True)
    divisor = pl.when(text.str.ends_with("%")).then(100).otherwise(1)
    return text.str.strip_suffix("%").cast(pl.Float64, strict=False) / divisor


def _count(name: str) -> pl.Expr:
    """It may have separators between thousands."""
    return _text(name).str.replace_all(r"[,.\s'](\d{3})", "$1").cast(pl.Float64, strict=False)


def _truth(name: str) -> pl.Expr:
    """Null where the cell is not plainly true or false."""
    return _text(name).str.to_lowercase().replace_strict(TRUTH_BY_SPELLING, default=None, return_dtype=pl.Boolean)


def _open(path: Path, needed: list[str]) -> pl.DataFrame:
    """The table without its blank rows."""
    if path.is_dir():
        raise UserError(
            f"{path} is a folder, not a table of scores. For a store or a run, make one first: "
            f"swerm score {path} --out scores.jsonl. A trained model has one in evaluation/scores.jsonl."
        )
    if path.is_file() and is_unfinished(path, kinds.SCORES):
        raise UserError(
            f"{path} is not whole. Let `swerm score` finish it, or run that again if it was stopped. "
            "To use only the rows that it has, name a copy of it."
        )
    try:
        table = read_table(path)
    except FileNotFoundError:
        raise UserError(f"{path} does not exist. `swerm score` writes a table of scores.") from None
    except (ValueError, csv.Error, pl.exceptions.PolarsError) as error:
        raise UserError(f"{path} is not a table of scores in UTF-8: {str(error).splitlines()[0]}.") from None
    if table.is_empty():
        raise UserError(f"{path} has no rows. `swerm score` writes a table of scores.")
    for name in needed:
        if name not in table.columns:
            raise UserError(f"{path} has no column {name}. It has: {', '.join(table.columns[1:])}.")
    return table.filter(~pl.all_horizontal(_text(name) == "" for name in needed))


def _faults(table: pl.DataFrame, column: str, labelled: bool) -> list[tuple[str, pl.Expr, str]]:
    """For each way in which a cell can be wrong: its column, the test for it, and what to tell the user."""
    faults = []
    if labelled:
        faults.append(("resolved", _truth("resolved").is_null(), "It must be true or false, or 1 or 0."))
    score = _number(column)
    faults += [
        ("instance_id", _text("instance_id") == "", "Every row needs its task."),
        (column, score.fill_nan(None).is_null(), "The score is missing or no number: score the row, or remove it."),
        (column, ~score.is_between(0, 1), "A score is a probability from 0 to 1: apply a sigmoid to logits."),
    ]
    if {"trajectory_id", "verifier"} <= set(table.columns):  # Another program's ids need not be unique.
        is_repeated = (_text("verifier") != "") & ~_text("trajectory_id").is_first_distinct()
        advice = "That attempt is in the table already, and would count twice. Keep one score for each."
        faults.append(("trajectory_id", is_repeated, advice))
    return faults


def _typed(table: pl.DataFrame, column: str) -> pl.DataFrame:
    readers = {name: _text(name) for name in TEXT}
    readers |= {name: _count(name) for name in COUNTS}
    readers |= {name: _truth(name).fill_null(False) for name in FLAGS}
    readers |= {"patch": pl.col("patch"), "resolved": _truth("resolved")}
    present = {name: reader for name, reader in readers.items() if name in table.columns}
    return table.select(score=_number(column), **present)


def read_scores(path: Path, column: str = "score", *, labelled: bool = True) -> tuple[pl.DataFrame, int]:
    """The rows, and the number that were left out for having no verdict.

    With `labelled=False` no row needs a verdict. `resolved` is then null where it is unknown, or absent altogether.
    """
    table = _open(path, ["instance_id", column, "resolved"] if labelled else ["instance_id", column])
    all_rows = len(table)
    if labelled:
        table = table.filter(~_text("resolved").str.to_lowercase().is_in(_NO_VERDICT))
    for name, is_wrong, advice in _faults(table, column, labelled):
        wrong = table.filter(is_wrong)
        if len(wrong):
            others = f" ({len(wrong):,} rows in all)" if len(wrong) > 1 else ""
            raise UserError(f"{path}, row {wrong['row'][0]}: {name} is {wrong[name][0] or ''!r}{others}. {advice}")
    if table.is_empty():
        raise UserError(f"{path} has no row with a score{' and a verdict' if labelled else ''}.")
    return _typed(table, column), all_rows - len(table)
