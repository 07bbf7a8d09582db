"""What an import did, run by run."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from swerm.collectors.imports.findings import Found, Outline
from swerm.collectors.imports.holdings import Holdings
from swerm.collectors.imports.ledger import Ledger
from swerm.collectors.imports.revising import Naming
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
        found: list[Found],
        rows: dict[str, Outline],
        verdicts: dict[str, bool | None],
        successors: dict[str, str | None],
        holdings: Holdings,
    ) -> None:
        """The labels counted here are the published ones."""
        replaced = {new: holdings.rows[old] for old, new in successors.items() if old in holdings.rows}
        for identity, row in rows.items():
            verdict = verdicts[identity]
            stands = verdict is not None and may_stand(verdict, not row.cut_short)
            before = holdings.rows.get(identity) or replaced.get(identity)
            self._count(row, before, verdict if stands else None, verdict != holdings.verdict(identity))
        self.masked += sum({new.row.id: new.masked for new in found if new.row.id not in holdings.rows}.values())
        self.retired = sum(identity in holdings.rows for identity in successors)
        self.policies = holdings.policies_without([*rows, *successors]) | {row.policy for row in rows.values()}
