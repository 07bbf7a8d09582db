"""A list of trajectories as a table, CSV or JSON."""

import sys
from collections.abc import Iterator
from io import BytesIO
from typing import Any, Literal

import polars as pl

from swerm.display.console import plain, say, warn
from swerm.stages.listing import Listing
from swerm.support.parallel import ordered_map

Format = Literal["table", "csv", "json"]

ID_CHARS = 12
"""Enough of an id for `swerm show`, in a store of millions."""
BATCH_ROWS = 20_000
VERDICT_WORDS = {True: "resolved", False: "unresolved", None: "unlabelled"}

_FORMULA_START = r"^\s*[=+\-@\uff1d\uff0b\uff0d\uff20]"
"""With the full-width forms, which East Asian spreadsheets also run."""
_CONTROL_CHARACTER = r"\p{Cc}"


def _cells(row: dict[str, Any]) -> list[str]:
    length = "-" if row["length"] is None else f"{row['length']:,}"
    if row["length"] is not None and row["length_is_estimate"]:
        length = f"~{length}"
    names = [" ".join(plain(row[name] or "-").split()) for name in ("instance_id", "policy", "source")]
    return [row["id"][:ID_CHARS], *names, VERDICT_WORDS[row["resolved"]], length, " ".join(row["flags"])]


def _show_table(listing: Listing) -> None:
    """One line a row and no cell cut, so that ids can be copied and lines searched."""
    header = ["Trajectory", "Task", "Policy", "Source", "Verdict", "Tokens", "Flags"]
    lines = [header, *map(_cells, listing.rows.iter_rows(named=True))]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    sides = [">" if name == "Tokens" else "<" for name in header]
    layout = "  ".join(f"{{:{side}{width}}}" for side, width in zip(sides, widths, strict=True))
    say("\n".join(layout.format(*line).rstrip() for line in lines))


def _as_spreadsheet_text(texts: pl.Series) -> pl.Series:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""
    if not texts.str.contains(f"{_FORMULA_START}|{_CONTROL_CHARACTER}").any():  # Looking is quicker than replacing.
        return texts
    return texts.str.replace_all(_CONTROL_CHARACTER, " ").str.replace(_FORMULA_START, "'$0")


def _csv(rows: pl.DataFrame) -> Iterator[str]:
    rows = rows.with_columns(pl.col("flags").list.join(" "))
    yield rows.clear().write_csv()
    rows = rows.with_columns(_as_spreadsheet_text(column) for column in rows.select(pl.col(pl.String)))
    for batch in rows.iter_slices(BATCH_ROWS):
        # Every text is quoted, since some spreadsheets also split at semicolons and tabs.
        yield batch.write_csv(include_header=False, quote_style="non_numeric")


def _json_items(batch: pl.DataFrame) -> memoryview:
    """An object on each line, with commas between them. It stays bytes, which takes half the time that text would."""
    lines = BytesIO()
    batch.write_ndjson(lines)
    with_commas = lines.getvalue().replace(b"\n", b",\n", len(batch) - 1)
    return memoryview(with_commas)[:-1]


def _json(rows: pl.DataFrame) -> Iterator[bytes | memoryview]:
    """One array. The next batches are formatted while one is written."""
    yield b"["
    for number, items in enumerate(ordered_map(_json_items, rows.iter_slices(BATCH_ROWS), workers=2)):
        yield b",\n" if number else b"\n"
        yield items
    yield b"\n]\n"


def show_listing(listing: Listing, format: Format = "table") -> None:
    if format == "csv":
        sys.stdout.writelines(_csv(listing.rows))
    elif format == "json":
        sys.stdout.buffer.writelines(_json(listing.rows))
    elif listing.matches:
        _show_table(listing)
    sys.stdout.flush()
    if not listing.matches:
        warn("No trajectory matches. A pattern must fit a whole name, as 'django*' does; swerm status has the names.")
    elif len(listing.rows) < listing.matches:
        warn(f"These are the first {len(listing.rows):,} of {listing.matches:,}. swerm list --limit 0 gives all.")
