"""What an import did, run by run."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from swerm.collectors.imports.ledger import Ledger
from swerm.collectors.imports.read.attempts import Attempt, Outline
from swerm.collectors.imports.stored_rows import StoredRows
from swerm.collectors.imports.write.revisions import Naming
from swerm.store import Store
from swerm.store.labels import may_stand


@dataclass
class Imported:
    ledger: Ledger
    runs: dict[tuple[str, str], Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    """By run and policy: how many trajectories there are, and how many have each fate and each label."""
    masked: int = 0
    retired: int = 0
    met_any: bool = False
    """Whether the paths held any trajectory, even one that the store has in a later state."""
    policies: set[str] = field(default_factory=set)
    """All those of the store's imported rows."""
    _counted: set[str] = field(default_factory=set)

    def _count(self, row: Outline, before: Outline | None, resolved: bool | None, relabelled: bool = False) -> None:
        if row.id in self._counted:
            return
        self._counted.add(row.id)
        counts = self.runs[row.run, row.policy]
        counts["trajectories"] += 1
        counts[{True: "resolved", False: "unresolved", None: "unlabelled"}[resolved]] += 1
        counts["cut short"] += bool(row.cut_short) and resolved is None
        if before is None:
            counts["new"] += 1
        elif Naming.of(before) != Naming.of(row):
            counts["renamed"] += 1
        elif before.digest != row.digest or relabelled:
            counts["updated"] += 1

    def count_merged(self, rows: list[tuple[Outline | None, Outline]], store: Store) -> None:
        from swerm.store import index

        labels = dict(index.labelled(store).select("id", "resolved").rows())
        for before, row in rows:
            self._count(row, before, labels[row.id])
        self.met_any = True

    def count_read(
        self,
        attempts: list[Attempt],
        rows: dict[str, Outline],
        verdicts: dict[str, bool | None],
        successors: dict[str, str | None],
        stored_rows: StoredRows,
    ) -> None:
        """The labels counted here are the published ones."""
        replaced = {new: stored_rows.rows[old] for old, new in successors.items() if old in stored_rows.rows}
        for row_id, row in rows.items():
            verdict = verdicts[row_id]
            stands = verdict is not None and may_stand(verdict, not row.cut_short)
            before = stored_rows.rows.get(row_id) or replaced.get(row_id)
            self._count(row, before, verdict if stands else None, verdict != stored_rows.verdict(row_id))
        masked_by_row = {attempt.row.id: attempt.masked for attempt in attempts}
        self.masked += sum(count for row_id, count in masked_by_row.items() if row_id not in stored_rows.rows)
        self.retired = sum(row_id in stored_rows.rows for row_id in successors)
        self.policies = stored_rows.policies_without([*rows, *successors]) | {row.policy for row in rows.values()}
