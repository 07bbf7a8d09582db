"""What reading leaves for the later steps of an import. It holds no trajectory's text."""

from dataclasses import dataclass, field, fields
from pathlib import Path

from swerm.collectors.imports.files.results import Results
from swerm.collectors.imports.ledger import Ledger
from swerm.records import Trajectory


@dataclass(frozen=True, slots=True)
class Outline:
    """A trajectory without its text."""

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
class Attempt:
    """A trajectory as this import met it."""

    row: Outline
    file: str
    """The name by which the user knows its file."""
    path: Path
    run: Path
    """The folder of its run."""
    resolved: bool | None
    """The verdict that came with it."""
    origin: str
    """What its file says that differs between runs, such as a time or a session's id. The row's id hashes it."""
    is_session: bool
    """Whether `origin` belongs to this attempt alone, and stays the same while its log grows."""
    other_names: tuple[str, ...]
    """The task ids that it would have had with less known of it."""
    empty_patch: bool
    has_patch: bool
    """Whether its patch is known and not empty."""
    patch_key: str
    """A hash of its patch before masking, or "" if the patch is unknown."""
    predictions_file: str
    """The predictions file that has a patch for its task, if one does."""
    took_prediction: bool
    trial: Path | None
    """The folder of its Harbor or Terminal-Bench trial."""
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
class ReadResult:
    """All that some files gave. Each worker makes one, and they are added up."""

    attempts: list[Attempt] = field(default_factory=list)
    rejected: list[Rejected] = field(default_factory=list)
    results: list[Results] = field(default_factory=list)
    ledger: Ledger = field(default_factory=Ledger)

    def add(self, other: "ReadResult") -> None:
        self.attempts += other.attempts
        self.rejected += other.rejected
        self.results += other.results
        self.ledger.add(other.ledger)
