"""What a reader returns."""

from dataclasses import dataclass

from swerm.records import Trajectory


@dataclass(frozen=True)
class Draft:
    trajectory: Trajectory
    resolved: bool | None = None
    """The verdict, where the file itself holds one."""
    attempt: str = ""
    """Something in the file that differs between runs, such as a time or a session id."""
    actions: str | None = None
    """What stands for the actions in the id, for a format that renders one run in several ways."""


class NoTrajectory(Exception):
    """The value has a format's keys, but holds no trajectory of its own."""
