"""What a reader returns."""

from dataclasses import dataclass
from pathlib import Path

from swerm.records import Trajectory

NO_STEP = "it has no step of an agent"
SUB_AGENT = "it is the log of a sub-agent"


@dataclass(frozen=True)
class Draft:
    trajectory: Trajectory
    resolved: bool | None = None
    """The verdict, where the file itself holds one."""
    attempt: str = ""
    """Something in the file that differs between runs, such as a time or a session id."""
    actions: str | None = None
    """What stands for the actions in the id, for a format that renders one run in several ways."""
    session: bool = False
    """Whether `attempt` belongs to this attempt alone, and stays the same while its log grows."""
    omits_request: bool = False
    """Whether the format leaves out what the agent was asked, so that the task is known by its id alone."""
    fragment: str = ""
    """Why this is only a piece of an attempt, if it is."""
    companions: tuple[Path, ...] = ()
    """The other files that the reader used."""


def session_draft(
    trajectory: Trajectory, session: object, *, omits_request: bool = False, companions: tuple[Path, ...] = ()
) -> Draft:
    """For a log that names its session. `session` is None where this one does not."""
    return Draft(
        trajectory, attempt=str(session), session=bool(session), omits_request=omits_request, companions=companions
    )


class NoTrajectory(Exception):
    """The value has a format's keys, but holds no trajectory of its own."""


class UnknownFormat(Exception):
    """The value has a format's keys by chance."""
