"""After all is read: brings the store's rows, labels and retirements into line with what was found."""

from collections import defaultdict
from dataclasses import replace

from swerm.collectors.imports.findings import Found, Outline
from swerm.collectors.imports.holdings import Holdings
from swerm.collectors.imports.joining import Joined
from swerm.collectors.imports.ledger import Ledger
from swerm.collectors.imports.revising import Naming, Revision, carry_our_labels, is_stored_as, revise
from swerm.recipe import Import
from swerm.records import Label, Retirement

_GIVEN = "given"
"""The `basis` of a published label from a results file that the user named."""


def _published_labels(ids: set[str], joined: Joined, holdings: Holdings) -> list[Label]:
    """A run that was judged again replaces its verdicts. Results that say nothing of a row leave its label alone."""
    labels = []
    for identity in sorted(ids):
        stored = holdings.published.get(identity, Label(identity, revision=-1))
        verdict = joined.verdicts.get(identity)
        if identity not in joined.verdicts and identity not in joined.in_doubt:
            continue
        if verdict is None and stored.basis == _GIVEN and identity not in joined.given:
            continue
        basis = _GIVEN if identity in joined.given else ""
        if verdict != stored.resolved or basis > stored.basis:
            labels.append(Label(identity, verdict, basis=basis, revision=stored.revision + 1))
    return labels


def sharing_a_prediction(found: list[Found], ledger: Ledger) -> set[str]:
    """The attempts that took a prediction which may be that of another attempt, even of one with its own patch."""
    rivals = defaultdict(set)
    for attempt in found:
        rivals[attempt.predictions, attempt.row.instance_id].add(attempt.row.id)
    takers = set()
    for attempt in found:
        if attempt.predicted and len(rivals[attempt.predictions, attempt.row.instance_id]) > 1:
            takers.add(attempt.row.id)
            ledger.warn(f"{attempt.predictions}: a task in it has several attempts, so none of them takes its patch")
    return takers


def _inherited(row: Outline, predecessors: list[Outline], is_new: bool) -> Naming:
    """A new row keeps the names that a user may have given to an earlier state of it. Any row keeps the split."""
    naming = Naming.of(row)
    for earlier in predecessors:
        # A row that was stored before its trial named it may have taken its policy from the wrong folder.
        named_by_chance = earlier.instance_id != row.instance_id and earlier.policy == earlier.run
        if is_new and earlier.scaffold == row.scaffold and not named_by_chance:
            naming = naming.after(earlier)
        naming = replace(naming, held_out=naming.held_out or earlier.held_out)
    return naming


def settle(
    found: list[Found],
    joined: Joined,
    sharing: set[str],
    successors: dict[str, str | None],
    holdings: Holdings,
    options: Import,
    ledger: Ledger,
) -> tuple[dict[str, Outline], dict[str, bool | None]]:
    """`found` are the attempts that stand. Returns their rows as they are now, and their published verdicts."""
    readings = defaultdict(list)
    for attempt in found:
        readings[attempt.row.id].append(attempt)
    predecessors = defaultdict(list)
    for old, new in successors.items():
        if old in holdings.rows:
            predecessors[new].append(holdings.rows[old])
    labels = _published_labels(set(readings), joined, holdings)
    verdicts = {identity: holdings.verdict(identity) for identity in readings}
    verdicts |= {label.trajectory_id: label.resolved for label in labels}
    rows, revisions = {}, []
    for identity, own in readings.items():
        first = min(own, key=lambda attempt: attempt.nearby)
        rows[identity] = holdings.rows.get(identity, first.row)
        naming = _inherited(first.row, predecessors[identity], is_new=identity not in holdings.rows)
        naming = naming if first.nearby else naming.under(options)
        contradicted = bool(verdicts[identity]) and all(attempt.empty_patch for attempt in own)
        if contradicted:
            ledger.warn(f"{first.file}: it is resolved, but its patch is empty. The verdict is kept without that patch")
        differs = any(
            attempt.row != rows[identity] and not is_stored_as(rows[identity], attempt.row) for attempt in own
        )
        if differs or contradicted or identity in sharing or naming != Naming.of(rows[identity]):
            revisions.append(Revision(identity, naming, own, wrong_prediction=identity in sharing, solved=contradicted))
    changed = revise(revisions, holdings)
    holdings.store.add(labels)
    carry_our_labels(successors, holdings)
    holdings.store.add(
        [
            Retirement(old, f"replaced by {new}" if new else "it is no attempt of an agent")
            for old, new in sorted(successors.items())
        ]
    )
    return rows | changed, verdicts
