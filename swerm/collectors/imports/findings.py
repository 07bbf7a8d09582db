"""What reading leaves for the later steps of an import. It holds no trajectory's text."""

from dataclasses import dataclass, field, fields
from pathlib import Path

from swerm.collectors.imports.ledger import Ledger
from swerm.collectors.imports.results import Results
from swerm.records import Trajectory


@dataclass(frozen=True, slots=True)
class Outline:
    """The narrow fields of a trajectory."""

    id: str
    digest: str
    content: str
    instance_id: str
    run: str
    scaffold: str
    policy: str
    source: str
    held_out: bool
    finished: bool | None
    exit_status: str
    cut_short: str
    reader: int


OUTLINE_FIELDS = tuple(column.name for column in fields(Outline))


def outline(trajectory: Trajectory) -> Outline:
    return Outline(*(getattr(trajectory, name) for name in OUTLINE_FIELDS))


@dataclass(frozen=True, slots=True)
class Found:
    """A trajectory as this import met it."""

    row: Outline
    file: str
    path: Path
    run: Path
    resolved: bool | None
    """The verdict that came with it."""
    attempt: str
    session: bool
    other_names: tuple[str, ...]
    """The task ids that it would have had with less known of it."""
    empty_patch: bool
    has_patch: bool
    """Whether its patch is known and not empty."""
    predictions: str
    """The predictions file that has a patch for its task, if one does."""
    predicted: bool
    """Whether it took that patch."""
    trial: Path | None
    steps: int
    size: int
    masked: int
    nearby: bool
    """Whether it lies outside the given paths. It is then never added, and the import's options do not apply."""


@dataclass(frozen=True, slots=True)
class Rejected:
    """What was read but is no attempt of its own. The store may hold it from an earlier import."""

    names: tuple[str, ...]
    ids: tuple[str, ...] = ()
    """For a piece or a second log of an attempt: the ids under which it could have been stored."""
    session: str = ""
    trial: Path | None = None


@dataclass
class Findings:
    found: list[Found] = field(default_factory=list)
    rejected: list[Rejected] = field(default_factory=list)
    results: list[Results] = field(default_factory=list)
    ledger: Ledger = field(default_factory=Ledger)

    def add(self, other: "Findings") -> None:
        self.found += other.found
        self.rejected += other.rejected
        self.results += other.results
        self.ledger.add(other.ledger)
