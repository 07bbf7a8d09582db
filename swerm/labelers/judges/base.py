"""What every judge offers."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Protocol

from swerm.labelers.grader import Grader
from swerm.records import Control, Task, Verdict
from swerm.sandboxes.workspace import Workspace


@dataclass(frozen=True, slots=True)
class Work:
    """What a trajectory keeps of the agent's work. These are the fields of `Trajectory` with the same names."""

    patch: str | None = None
    left_out: tuple[str, ...] = ()
    cut_short: str = ""


class Attempt(Protocol):
    """One rollout: the agent works in `workspace`, then `hand_in` is called, and then `verdict`."""

    @property
    def workspace(self) -> Workspace: ...

    def hand_in(self) -> Work:
        """Ends the agent's turn. Raises Outage."""

    def verdict(self) -> Verdict:
        """Judges the work. An outage is a verdict of `error`. Another thread may call this."""


class Judge(Protocol):
    """A task's rule for a verdict. It is safe to call from many threads."""

    judges_stored_work: ClassVar[bool]
    """Whether a stored trajectory is enough for a verdict. If not, the verdict needs the attempt's live sandbox."""

    def __init__(self, grader: Grader) -> None: ...

    @staticmethod
    def is_outdated(task: Task, verdict_key: str) -> bool:
        """Whether a stored verdict came from tests that have changed since, and cannot be given again."""

    def working_on(self, task: Task, rollouts: int, /) -> AbstractContextManager[object]:
        """Around all of a task's rollouts, so that they can share work."""

    def control(self, task: Task) -> Control:
        """Shows that the rule passes the task's own solution, and fails doing nothing. Raises Outage."""

    def attempt(self, task: Task, network: bool, folders: Sequence[Path] = ()) -> AbstractContextManager[Attempt]:
        """A sandbox that is ready for an agent, and holds no answer. Raises Outage.

        `network` says whether the recipe allows the agent one. `folders` are as for `Engine.start`.
        """
