"""What a store holds when an import starts, and the way to the full text of any row that the import meets."""

from collections.abc import Collection, Iterator
from itertools import starmap

from swerm.collectors.findings import OUTLINE_FIELDS, Outline
from swerm.records import Label, Retirement, Trajectory
from swerm.store import Store


class Holdings:
    """`aside` is a scratch store, for new readings of stored rows until it is known whether they replace them."""

    def __init__(self, store: Store, aside: Store) -> None:
        self.store, self.aside = store, aside
        self.rows: dict[str, Outline] = {}
        """The imported rows that count, by id."""
        self.published: dict[str, Label] = {}
        self.retired: set[str] = set()
        if any(len(part) for kind in (Trajectory, Label) for part in store.scan(kind, "revision")):
            self._survey()

    def _survey(self) -> None:
        import polars as pl  # A first import does without, and starts sooner.

        from swerm import index

        rows = index.trajectories(self.store, *OUTLINE_FIELDS).filter(slot="")
        rows = rows.with_columns(pl.col("cut_short").fill_null(""), pl.col("reader").fill_null(0))
        self.rows = {row.id: row for row in starmap(Outline, rows.select(OUTLINE_FIELDS).iter_rows())}
        published = index.newest_labels(self.store)[1].with_columns(pl.col("basis").fill_null(""))
        self.published = {label["trajectory_id"]: Label(**label) for label in published.iter_rows(named=True)}
        self.retired = set(self.store.columns(Retirement, "trajectory_id")["trajectory_id"])

    def verdict(self, identity: str) -> bool | None:
        label = self.published.get(identity)
        return label.resolved if label else None

    def load(self, digests: Collection[str]) -> Iterator[Trajectory]:
        missing = set(digests)
        for store in (self.aside, self.store):
            for trajectory in store.find(Trajectory, "digest", set(missing)):
                missing.discard(trajectory.digest)
                yield trajectory
