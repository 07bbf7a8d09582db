"""The kinds of output. Work of one kind never replaces work of another."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from swerm.outputs import unrecorded
from swerm.outputs.record import Work


def _nothing(place: Path) -> None:
    return None


@dataclass(frozen=True)
class Kind:
    name: str
    noun: str
    """What messages call it."""
    recognise: Callable[[Path], Work | None] = _nothing
    """Finds finished work that has no record."""
    recognise_started: Callable[[Path], Work | None] = _nothing
    is_file: bool = False
    writes: tuple[str, ...] = ()
    """Globs of the names that it writes. A user's file of such a name is refused before the work, not after it."""
    marker: str = ""
    """The file that tells readers that the folder is whole. It leaves first and arrives last."""
    needs_own_folder: bool = False
    """It does not move into a folder that holds other things. Files that a user adds later may stay."""
    marker_suffices: bool = False
    """It counts as finished while its marker is there, whatever the user has changed or deleted."""
    editable: tuple[str, ...] = ()
    """Files that a user may take over: theirs stays, and ours is not written."""
    known_by_content: bool = False
    """The same work resumes in a file that was cut short or added to, as long as `recognise` accepts it."""

    @property
    def record_name(self) -> str:
        """Hidden and with no known suffix, so that loaders of data sets and models pass over it."""
        return f".swerm-{self.name}"

    def may_write(self, name: str) -> bool:
        path = PurePosixPath(name)
        return any(path.match(glob) and name.count("/") == glob.count("/") for glob in self.writes)


MODEL = Kind(
    "model",
    "a trained model",
    unrecorded.model,
    unrecorded.started_model,
    writes=unrecorded.MODEL_FILES,
    marker="swerm.json",
    needs_own_folder=True,
    marker_suffices=True,
    editable=("README.md",),
)
DATASET = Kind("dataset", "a data set")
"""The folder above the shards and the pool. Its record says what the last build made."""
SHARDS = Kind(
    "shards",
    "a data set's shards",
    unrecorded.shards,
    writes=unrecorded.SHARD_FILES,
    marker="manifest.json",
    needs_own_folder=True,
)
POOL = Kind(
    "pool", "a pool", unrecorded.pool, writes=unrecorded.POOL_FILES, marker="swerm-store.json", needs_own_folder=True
)
ABLATIONS = Kind("ablations", "the manifests of ablations", unrecorded.ablations)
GRADES = Kind("grades", "verdicts and reports", unrecorded.grades, writes=("verdicts.jsonl",), marker="verdicts.jsonl")
EXAMPLE = Kind(
    "example", "the example", unrecorded.example, marker="recipe.toml", needs_own_folder=True, marker_suffices=True
)
SCORES = Kind("scores", "scores", unrecorded.scores, is_file=True, known_by_content=True)
PREDICTIONS = Kind("predictions", "predictions", unrecorded.predictions, is_file=True)
REPORT = Kind("report", "a report", unrecorded.report, is_file=True)
STUDY_TABLE = Kind("table", "a study's table", unrecorded.study_table, is_file=True)
