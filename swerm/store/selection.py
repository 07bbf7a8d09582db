"""Finds trajectories in a store: for `swerm list`, for `swerm score`, and as a frame for Python."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec
import polars as pl

from swerm.errors import UserError
from swerm.records import Trajectory, Verdict
from swerm.store import Store, index
from swerm.store.lengths import with_lengths
from swerm.store.tables import TEXT_COLUMNS, from_row, json_columns, schema
from swerm.support.filters import NO_FILTERS, Filters

LISTED_FIELDS = ("instance_id", "repo", "source", "policy", "scaffold", "run", "finished", "exit_status", "cost")
"""The fields of a trajectory that every listing has."""
LISTED_COLUMNS = ("id", *LISTED_FIELDS, "resolved", "published", "flags", "length", "length_is_estimate")
USUAL_ORDER = ("instance_id", "policy", "id")
DETAIL_FIELDS = ("read_history", "text_bytes")
"""What `with_flags` and `with_lengths` need of each row."""

_VERDICTS = {
    "resolved": pl.col("resolved").eq_missing(True),
    "unresolved": pl.col("resolved").eq_missing(False),
    "unlabelled": pl.col("resolved").is_null(),
}


def _matches(names: pl.Expr, patterns: Sequence[str]) -> pl.Expr:
    """Whether a whole name fits any of the patterns. Only * and ? are special, since names may hold brackets."""
    choices = (pl.escape_regex(pattern).replace(r"\*", ".*").replace(r"\?", ".") for pattern in patterns)
    return names.str.contains(f"(?is)^(?:{'|'.join(choices)})$")


def _texts(trajectory: Trajectory) -> Iterator[str]:
    yield trajectory.task
    yield trajectory.patch or ""
    for message in trajectory.messages:
        yield message.content
        yield message.reasoning
        for call in message.tool_calls:
            yield f"{call.name} {call.arguments}"


def _holding_text(rows: pl.DataFrame, store: Store, text: str) -> pl.DataFrame:
    """A tool call's arguments are JSON, so the text is also looked for as JSON spells it."""
    spellings = {text.lower(), msgspec.json.encode(text).decode()[1:-1].lower()}
    found = []
    for row in store.rows(Trajectory, "digest", rows["digest"].to_list(), ["digest", *TEXT_COLUMNS]):
        whole = "\0".join(_texts(from_row(Trajectory, row))).lower()
        if any(spelling in whole for spelling in spellings):
            found.append(row["digest"])
    return rows.filter(pl.col("digest").is_in(found))


def _check(filters: Filters) -> None:
    for verdict in filters.verdict:
        if verdict not in _VERDICTS:
            raise UserError(f"A verdict is {', '.join(_VERDICTS)}; not {verdict!r}.")
    least, most = filters.min_length or 0, filters.max_length
    if least < 0 or (most is not None and most < least):
        raise UserError("A length is 0 or more, and --max-length cannot be less than --min-length.")


def select(store: Store, filters: Filters = NO_FILTERS, *columns: str) -> pl.DataFrame:
    """The rows of `index.labelled` that pass the filters. The cheap filters run first, so the others read less."""
    _check(filters)
    patterns = {
        "instance_id": filters.task,
        "policy": filters.policy,
        "source": filters.source,
        "scaffold": filters.scaffold,
    }
    patterns = {name: given for name, given in patterns.items() if given}
    rows = index.labelled(store, *columns, *patterns, *DETAIL_FIELDS)
    for name, given in patterns.items():
        rows = rows.filter(_matches(pl.col(name), given))
    if filters.verdict:
        rows = rows.filter(pl.any_horizontal(_VERDICTS[verdict] for verdict in filters.verdict))
    if filters.flag:
        flags = index.flags(rows, store)
        rows = rows.join(flags.filter(_matches(pl.col("flag"), filters.flag)), "id", "semi")
    if filters.min_length is not None or filters.max_length is not None:
        lengths = with_lengths(rows, store)["length"]
        most = float("inf") if filters.max_length is None else filters.max_length
        rows = rows.filter(lengths.is_between(filters.min_length or 0, most))
    if filters.text:
        rows = _holding_text(rows, store, filters.text)
    return rows


def with_flags(rows: pl.DataFrame, store: Store) -> pl.DataFrame:
    """Adds `flags`, a sorted list, to rows that `select` gave."""
    flags = index.flags(rows, store).group_by("id").agg(flags=pl.col("flag").sort())
    return rows.join(flags, "id", "left", maintain_order="left").with_columns(pl.col("flags").fill_null([]))


def failing_tests(store: Store, rows: pl.DataFrame) -> dict[str, list[str]]:
    """By id, for the rows of the index that our grader found unresolved. A published verdict names no tests."""
    judged = rows.filter(~pl.col("resolved"), pl.col("verdict_key") != "")
    decoder = json_columns(Verdict)["failed"]
    verdicts = store.rows(Verdict, "key", judged["verdict_key"].to_list(), ["key", "failed"])
    failed = {verdict["key"]: list(decoder.decode(verdict["failed"])) for verdict in verdicts}
    return {name: failed[key] for name, key in judged.select("id", "verdict_key").rows() if key in failed}


def _with_fields(rows: pl.DataFrame, store: Store, names: list[str]) -> pl.DataFrame:
    """Adds fields that may be large. Only those of these rows are kept in memory."""
    types = {name: pl.DataFrame(schema(Trajectory).empty_table()).schema[name] for name in ("digest", *names)}
    nested = json_columns(Trajectory).keys() & set(names)
    found = []
    for row in store.rows(Trajectory, "digest", rows["digest"].to_list(), list(types)):
        found.append(row | {name: bytes(row[name]).decode() for name in nested if row[name] is not None})
    return rows.join(pl.DataFrame(found, types), "digest", "left", maintain_order="left")


def read_store(location: str | Path, columns: Sequence[str] = (), **filters: Any) -> pl.DataFrame:
    """A store as a polars frame, with one row for each trajectory that passes the filters of `swerm list`.

    `columns` adds further fields of a trajectory, such as `task`, `patch` and `messages`, which is JSON text.
    """
    asked = [columns] if isinstance(columns, str) else columns
    further = [name for name in dict.fromkeys(asked) if name not in LISTED_COLUMNS]
    for name in further:
        if name not in schema(Trajectory).names:
            raise UserError(f"A trajectory has no field {name}. It has: {', '.join(schema(Trajectory).names)}.")
    for name, value in filters.items():
        if isinstance(value, str) and name != "text":
            filters[name] = (value,)
    store = Store(location)
    rows = select(store, Filters(**filters), *LISTED_FIELDS).sort(USUAL_ORDER)
    rows = with_lengths(with_flags(rows, store), store)
    unread = [name for name in further if name not in rows.columns]
    if unread:
        rows = _with_fields(rows, store, unread)
    return rows.select(*LISTED_COLUMNS, *further)
