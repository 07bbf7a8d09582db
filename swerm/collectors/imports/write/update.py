"""After all is read: brings the store's rows, labels and retirements into line with what was found."""

from collections import defaultdict
from dataclasses import replace

from swerm.collectors.imports.join.verdicts import JoinedVerdicts
from swerm.collectors.imports.ledger import Ledger
from swerm.collectors.imports.read.attempts import Attempt, Outline
from swerm.collectors.imports.stored_rows import StoredRows
from swerm.collectors.imports.write.revisions import Naming, Revision, carry_our_labels, is_stored_as, revise
from swerm.recipe import Import
from swerm.records import Label, Retirement

_GIVEN = "given"
"""The `basis` of a published label from a results file that the user named."""


def _new_labels(ids: set[str], joined: JoinedVerdicts, stored_rows: StoredRows) -> list[Label]:
    """A run that was judged again replaces its verdicts. Results that say nothing of a row leave its label alone."""
    labels = []
    for row_id in sorted(ids):
        if row_id not in joined.verdicts and row_id not in joined.in_doubt:
            continue
        stored = stored_rows.published.get(row_id, Label(row_id, revision=-1))
        verdict = joined.verdicts.get(row_id)
        is_given, was_given = row_id in joined.given, stored.basis == _GIVEN
        if verdict is None and was_given and not is_given:  # Only the user withdraws a verdict that the user gave.
            continue
        if verdict != stored.resolved or (is_given and not was_given):
            basis = _GIVEN if is_given else ""
            labels.append(Label(row_id, verdict, basis=basis, revision=stored.revision + 1))
    return labels


def _inherited(row: Outline, predecessors: list[Outline], is_new: bool) -> Naming:
    """A new row keeps the names that a user may have given to an earlier state of it. Any row keeps the split."""
    naming = Naming.of(row)
    for earlier in predecessors:
        # A row that was stored before its trial named it may have taken its policy from the wrong folder.
        named_by_chance = earlier.instance_id != row.instance_id and earlier.policy == earlier.run
        if is_new and earlier.scaffold == row.scaffold and not named_by_chance:
            naming = naming.keeping(earlier)
        naming = replace(naming, held_out=naming.held_out or earlier.held_out)
    return naming


def _grouped_by_row(attempts: list[Attempt]) -> dict[str, list[Attempt]]:
    """One attempt can be read from several files."""
    readings = defaultdict(list)
    for attempt in attempts:
        readings[attempt.row.id].append(attempt)
    return readings


def _predecessors(successors: dict[str, str | None], stored_rows: StoredRows) -> dict[str | None, list[Outline]]:
    """The stored rows that each row replaces."""
    predecessors = defaultdict(list)
    for old, new in successors.items():
        if old in stored_rows.rows:
            predecessors[new].append(stored_rows.rows[old])
    return predecessors


def _retirements(successors: dict[str, str | None]) -> list[Retirement]:
    return [
        Retirement(old, f"replaced by {new}" if new else "it is no attempt of an agent")
        for old, new in sorted(successors.items())
    ]


def update_store(
    attempts: list[Attempt],
    joined: JoinedVerdicts,
    doubtful_patches: set[str],
    successors: dict[str, str | None],
    stored_rows: StoredRows,
    options: Import,
    ledger: Ledger,
) -> tuple[dict[str, Outline], dict[str, bool | None]]:
    """`attempts` are those that nothing replaces. Returns their rows as they are now, and their published verdicts."""
    readings_by_row = _grouped_by_row(attempts)
    predecessors = _predecessors(successors, stored_rows)
    labels = _new_labels(set(readings_by_row), joined, stored_rows)
    verdicts = {row_id: stored_rows.verdict(row_id) for row_id in readings_by_row}
    verdicts |= {label.trajectory_id: label.resolved for label in labels}

    rows, revisions = {}, []
    for row_id, readings in readings_by_row.items():
        first = min(readings, key=lambda attempt: attempt.nearby)
        row = rows[row_id] = stored_rows.rows.get(row_id, first.row)
        naming = _inherited(first.row, predecessors[row_id], is_new=row_id not in stored_rows.rows)
        if not first.nearby:
            naming = naming.with_options(options)
        solved_with_no_patch = bool(verdicts[row_id]) and all(attempt.empty_patch for attempt in readings)
        if solved_with_no_patch:
            ledger.warn(f"{first.file}: it is resolved, but its patch is empty. The verdict is kept without that patch")
        has_new_reading = any(attempt.row != row and not is_stored_as(row, attempt.row) for attempt in readings)
        wrong_prediction = row_id in doubtful_patches
        if has_new_reading or solved_with_no_patch or wrong_prediction or naming != Naming.of(row):
            revisions.append(Revision(row_id, naming, readings, wrong_prediction, solved=solved_with_no_patch))

    changed = revise(revisions, stored_rows)
    stored_rows.store.add(labels)
    carry_our_labels(successors, stored_rows)
    stored_rows.store.add(_retirements(successors))
    return rows | changed, verdicts
