"""What a store holds when an import starts, and the way to the full text of any row that the import meets."""

from collections.abc import Callable, Collection, Iterator, Mapping
from itertools import starmap
from typing import TYPE_CHECKING, TypeVar

from swerm.collectors.imports import formats
from swerm.collectors.imports.files.layout import UNNAMED_TASK
from swerm.collectors.imports.read.attempts import OUTLINE_FIELDS, Outline
from swerm.records import Label, Retirement, Trajectory
from swerm.store import Store

if TYPE_CHECKING:
    import polars as pl

R = TypeVar("R")


class _Records(Mapping[str, R]):
    """The rows of a frame, by its first column. Each becomes a record only when asked for, since there can be millions.

    It keeps them in Arrow, because a forked worker must not use polars.
    """

    def __init__(self, frame: "pl.DataFrame", make: Callable[..., R]) -> None:
        self._places = dict(zip(frame[:, 0].to_list(), range(len(frame)), strict=True))
        self._table, self._make = frame.to_arrow(), make

    def __getitem__(self, key: str) -> R:
        return self._make(**self._table.slice(self._places[key], 1).to_pylist()[0])

    def __contains__(self, key: object) -> bool:
        return key in self._places

    def __iter__(self) -> Iterator[str]:
        return iter(self._places)

    def __len__(self) -> int:
        return len(self._places)


class StoredRows:
    """`pending` is a scratch store, where new readings of stored rows wait until it is known which is better."""

    def __init__(self, store: Store, pending: Store) -> None:
        self.store, self.pending = store, pending
        self.rows: Mapping[str, Outline] = {}
        """The imported rows that count, by id."""
        self.published: Mapping[str, Label] = {}
        """The newest published label of each row, by id."""
        self.retired: set[str] = set()
        has_rows = any(len(part) for kind in (Trajectory, Label) for part in store.scan(kind, "revision"))
        if has_rows:
            self._read_index()

    def _read_index(self) -> None:
        import polars as pl  # A first import does without, and starts sooner.

        from swerm.store import index

        rows = index.trajectories(self.store, *OUTLINE_FIELDS).filter(slot="")
        rows = rows.with_columns(pl.col("cut_short").fill_null(""), pl.col("reader").fill_null(0))
        self._frame = rows.select(OUTLINE_FIELDS)
        self.rows = _Records(self._frame, Outline)
        published = index.newest_labels(self.store)[1].with_columns(pl.col("basis").fill_null(""))
        self.published = _Records(published, Label)
        self.retired = set(self.store.columns(Retirement, "trajectory_id")["trajectory_id"])

    def related(self, tasks: set[str], runs: set[str]) -> list[Outline]:
        """The rows of these tasks, and those that older readers may have stored under a wrong task id."""
        if not self.rows:
            return []
        import polars as pl

        name = pl.col("instance_id")
        chat_of_runs = (pl.col("scaffold") == "chat") & pl.col("run").is_in(list(runs))
        misread = (pl.col("reader") < formats.VERSION) & (name.str.starts_with(UNNAMED_TASK) | chat_of_runs)
        return list(starmap(Outline, self._frame.filter(name.is_in(list(tasks)) | misread).iter_rows()))

    def policies_without(self, ids: Collection[str]) -> set[str]:
        if not self.rows:
            return set()
        return set(self._frame["policy"].filter(~self._frame["id"].is_in(list(ids))).unique())

    def verdict(self, identity: str) -> bool | None:
        label = self.published.get(identity)
        return label.resolved if label else None

    def load(self, digests: Collection[str]) -> Iterator[Trajectory]:
        missing = set(digests)
        for store in (self.pending, self.store):
            for trajectory in store.find(Trajectory, "digest", set(missing)):
                missing.discard(trajectory.digest)
                yield trajectory
