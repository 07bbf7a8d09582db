"""Merges another store, or a published pool, into a store."""

from collections import defaultdict
from dataclasses import MISSING, fields
from functools import cache
from typing import Any

from swerm.collectors.imports.read.attempts import OUTLINE_FIELDS, Outline
from swerm.collectors.imports.stored_rows import StoredRows
from swerm.collectors.imports.write.revisions import Naming, Revision, revise
from swerm.recipe import Import
from swerm.records import Control, Label, Length, Retirement, Trajectory, Verdict
from swerm.store import TABLES, Store, from_row
from swerm.support.masking.trajectories import masked_by_todays_rules

_KEYS: dict[type, tuple[str, ...]] = {
    # A pool marks a held-out row without giving it a new digest.
    Trajectory: ("digest", "revision", "held_out"),
    Verdict: ("key", "state"),
    Control: ("key", "instance_id", "revision", "unusable"),
    Label: ("trajectory_id", "resolved", "grader", "revision", "verdict_key"),
    Length: ("digest", "counter"),
}


def _key(kind: type, row: dict[str, object]) -> tuple[object, ...]:
    """A pool or an older store lacks some columns. They read as null there, and have their defaults once copied."""
    return tuple(default if row[name] is None else row[name] for name, default in _key_defaults(kind).items())


@cache
def _key_defaults(kind: type) -> dict[str, object]:
    defaults = {column.name: "" if column.default is MISSING else column.default for column in fields(kind)}
    return {name: defaults[name] for name in _KEYS.get(kind, defaults)}


def _copy(kind: type, source: Store, target: Store) -> int:
    """Returns the number of secrets that older rules had missed."""
    masked = 0
    held = {_key(kind, row) for part in target.scan(kind, *_key_defaults(kind)) for row in part.to_pylist()}
    for part in source.scan(kind, *(column.name for column in fields(kind))):
        missing = {_key(kind, row): row for row in part.to_pylist() if _key(kind, row) not in held}
        # A pool's controls have no key, which a record must have.
        blanks = {"key": "", "basis": "", "image_digest": ""} if kind is Control else {}
        rows = (blanks | {name: value for name, value in row.items() if value is not None} for row in missing.values())
        records: list[Any] = [from_row(kind, row) for row in rows]
        if kind is Trajectory:
            masked_before = sum(record.masked for record in records)
            records = list(map(masked_by_todays_rules, records))
            masked += sum(record.masked for record in records) - masked_before
        target.add(records)
        held.update(missing)
    return masked


def _outlines(store: Store) -> dict[str, Outline]:
    from swerm.store import index

    rows = index.trajectories(store, *OUTLINE_FIELDS).select(OUTLINE_FIELDS)
    return {row[0]: Outline(*row) for row in rows.iter_rows()}


def merge_store(
    source: Store, target: Store, pending: Store, options: Import
) -> tuple[list[tuple[Outline | None, Outline]], int]:
    """Copies every record, earlier revisions too, so that the source's manifests work on the target.

    Returns each of the source's rows that counts, as the target had it before and as it has it now, and the
    number of secrets that were masked.
    """
    before = _outlines(target)
    # What takes a row out of the index goes in before the row, in case the merge is interrupted.
    kinds = sorted(TABLES, key=lambda kind: kind is not Retirement)
    masked = sum(_copy(kind, source, target) for kind in kinds)
    marks = defaultdict(set)  # A row that either store holds out is held out.
    for identity, held_out in target.columns(Trajectory, "id", "held_out").iter_rows():
        marks[identity].add(bool(held_out))
    merged = _outlines(target)
    rows = [merged[identity] for identity in _outlines(source) if identity in merged]
    revisions = []
    for row in rows:
        naming = Naming(row.policy, row.source, True in marks[row.id]).with_options(options)
        if naming != Naming.of(row) or len(marks[row.id]) > 1:
            revisions.append(Revision(row.id, naming))
    changed = revise(revisions, StoredRows(target, pending))
    return [(before.get(row.id), changed.get(row.id, row)) for row in rows], masked
