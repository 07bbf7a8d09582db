"""Writes a new revision of each stored row of which an import has learnt more, and keeps our labels true to it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from swerm.collectors.imports import formats
from swerm.collectors.imports.formats.endings import NO_END
from swerm.collectors.imports.read.attempts import Attempt, Outline, outline
from swerm.collectors.imports.read.checks import has_request, plain_policy
from swerm.collectors.imports.stored_rows import StoredRows
from swerm.collectors.sealing import actions_of, amended
from swerm.recipe import Import
from swerm.records import Label, Trajectory, fingerprint
from swerm.store import PART_BYTES
from swerm.support.masking import mask
from swerm.support.parallel import by_size

_USUAL_SIZE = 200_000
"""The characters that a stored row is taken to have, to bound the memory of a batch."""


@dataclass(frozen=True)
class Naming:
    """The fields of a row that the options of an import can set."""

    policy: str
    source: str
    held_out: bool

    @classmethod
    def of(cls, row: Outline | Trajectory) -> "Naming":
        return cls(row.policy, row.source, row.held_out)

    def keeping(self, stored: Outline) -> "Naming":
        """The stored names may be the user's, so they stay. What was held out stays held out."""
        policy = self.policy if plain_policy(stored.policy) == self.policy else stored.policy
        return Naming(policy, stored.source, self.held_out or stored.held_out)

    def with_options(self, options: Import) -> "Naming":
        held_out = self.held_out or options.split == "test"
        return Naming(options.policy or self.policy, options.source or self.source, held_out)


@dataclass(frozen=True)
class Revision:
    """What one row is to become."""

    id: str
    naming: Naming
    readings: list[Attempt] = field(default_factory=list)
    wrong_prediction: bool = False
    """Whether the patch that it took from a predictions file may be another attempt's."""
    solved: bool = False
    """Whether it is published as resolved. An empty patch is then not the one that was judged."""


def is_stored_as(stored: Outline, read: Outline) -> bool:
    """Whether the store has this reading already. A digest that an earlier revision had taken has a suffix."""
    same_text = stored.digest.partition("-")[0] == read.digest.partition("-")[0]
    return same_text and stored.finished == read.finished and Naming.of(stored) == Naming.of(read)


def same_patch(one: str | None, other: str | None) -> bool:
    """Whether a verdict on the one holds for the other. They may have been masked by different rules."""
    return one == other or (one is not None and other is not None and mask(one) == mask(other))


def _fullness(trajectory: Trajectory) -> tuple[object, ...]:
    """Orders the records of one attempt, in the same way whatever the order in which they came."""
    knows_end = trajectory.finished is not None and trajectory.cut_short != NO_END
    seen = "\n".join(message.content for message in trajectory.messages)
    return (
        trajectory.reader,
        trajectory.masking,
        knows_end,
        bool(trajectory.exit_status),
        len(trajectory.messages),
        len(seen),
        fingerprint(trajectory.task, seen, actions_of(trajectory), trajectory.exit_status, trajectory.finished),
    )


def _best_patch(
    revision: Revision, stored: Trajectory, fullest: Trajectory, records: Mapping[str, Trajectory]
) -> str | None:
    """A prediction comes first, then a patch that is not empty, and then any that is known.

    So a patch that came from predictions stays when the trajectory is imported again without them.
    """
    if revision.wrong_prediction:
        return None
    readings = [records[attempt.row.digest] for attempt in revision.readings]
    patches = [records[attempt.row.digest].patch for attempt in revision.readings if attempt.took_prediction]
    patches += [record.patch for record in (fullest, stored) if (record.patch or "").strip()]
    patches += [record.patch for record in (*readings, stored) if record.patch is not None]
    patch = patches[0] if patches else None
    if revision.solved and not (patch or "").strip():
        return None
    if patch and patch != fullest.patch:  # It may be from a row that older rules masked.
        return mask(patch)
    return patch


def _revised(revision: Revision, stored: Trajectory, records: Mapping[str, Trajectory]) -> Trajectory:
    """The best of a stored row and of its new readings. `records` has the text of those, by digest."""
    readings = [records[attempt.row.digest] for attempt in revision.readings]
    fullest = max([*readings, stored], key=_fullness)
    patch = _best_patch(revision, stored, fullest, records)
    run = fullest.run if stored.reader < formats.VERSION else stored.run
    # A stream knows best how the attempt ended, but only the session that printed it has the request.
    task = next((record.task for record in (fullest, *readings, stored) if has_request(record)), fullest.task)
    return amended(fullest, task=task, patch=patch, run=run, **vars(revision.naming))


def revise(revisions: list[Revision], stored_rows: StoredRows) -> dict[str, Outline]:
    """Returns the rows that changed, as they are now."""
    if not revisions:
        return {}
    from swerm.store import index

    store = stored_rows.store
    changed: dict[str, Outline] = {}
    ids = [revision.id for revision in revisions]
    standing = index.trajectories(store, "held_out")
    current = {row["id"]: row for row in standing.filter(standing["id"].is_in(ids)).iter_rows(named=True)}
    taken = set(store.columns(Trajectory, "digest")["digest"])
    ours = _our_labels(stored_rows, ids)
    for batch in by_size(revisions, _size, 4 * PART_BYTES):
        digests = {current[revision.id]["digest"] for revision in batch}
        before = {record.id: record for record in store.find(Trajectory, "digest", digests)}
        read = {found.row.digest for revision in batch for found in revision.readings}
        records = {record.digest: record for record in stored_rows.load(read)}
        rows, withdrawals = [], []
        for revision in batch:
            stored = before[revision.id]
            row = _revised(revision, stored, records)
            if is_stored_as(outline(stored), outline(row)) and current[row.id]["held_out"] == row.held_out:
                continue
            number = (current[row.id]["revision"] or 0) + 1
            digest = f"{row.digest}-{number}" if row.digest in taken else row.digest
            rows.append(replace(row, revision=number, digest=digest))
            if row.id in ours and not same_patch(stored.patch, row.patch):
                withdrawals.append(Label(row.id, None, ours[row.id].grader, revision=ours[row.id].revision + 1))
        store.add(withdrawals)  # They go first, so that no crash leaves a label on a patch that it did not judge.
        store.add(rows)
        changed |= {row.id: outline(row) for row in rows}
    return changed


def _size(revision: Revision) -> int:
    return sum(found.size for found in revision.readings) or _USUAL_SIZE


def _our_labels(stored_rows: StoredRows, ids: Iterable[str]) -> dict[str, Label]:
    from swerm.store import index

    ours = index.newest_labels(stored_rows.store)[0]
    ours = ours.filter(ours["trajectory_id"].is_in(list(ids)))
    # `suspect` stays null where it is not known, since "" says that the pass is clean.
    ours = ours.with_columns(ours["verdict_key"].fill_null(""), ours["basis"].fill_null(""))
    return {label["trajectory_id"]: Label(**label) for label in ours.iter_rows(named=True)}


def carry_our_labels(successors: Mapping[str, str | None], stored_rows: StoredRows) -> None:
    """Our verdict is on a patch for a task. It passes to a row's successor only if both are the same."""
    pairs = {old: new for old, new in successors.items() if new and old in stored_rows.rows}
    if not pairs:
        return
    from swerm.store import index

    ours = _our_labels(stored_rows, [*pairs, *pairs.values()])
    pairs = {old: new for old, new in pairs.items() if old in ours and new not in ours}
    standing = index.trajectories(stored_rows.store)
    digests = standing.filter(standing["id"].is_in([*pairs, *pairs.values()]))["digest"].to_list()
    rows = {
        row["id"]: row for row in stored_rows.store.rows(Trajectory, "digest", digests, ["id", "instance_id", "patch"])
    }
    for_successors = []
    for old, new in pairs.items():
        is_same_task = rows[old]["instance_id"] == rows[new]["instance_id"]
        if is_same_task and same_patch(rows[old]["patch"], rows[new]["patch"]):
            for_successors.append(replace(ours[old], trajectory_id=new))
    stored_rows.store.add(for_successors)
