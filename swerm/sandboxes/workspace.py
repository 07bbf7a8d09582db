"""A sandbox as an agent sees it: a folder, a user, variables, and commands with a time limit."""

import shlex
from dataclasses import dataclass
from pathlib import Path

from swerm.sandboxes.base import Result, Sandbox

_FUNCTIONS = Path(__file__).with_suffix(".sh").read_text()
TIMED_OUT = 124
"""The exit code of a command that was stopped at its time limit."""


@dataclass(frozen=True)
class Workspace:
    box: Sandbox
    workdir: str
    exports: str
    """A script that exports the task's variables. The host keeps it."""
    user: str = ""
    """A name or a number, with `:GROUP` or without. It is empty for the sandbox's own user."""
    is_repository: bool = True
    """Whether the task is an issue in a git repository. If not, its statement says all that the agent must do."""
    max_seconds: float | None = None
    """The task's own limit on the agent's time."""

    @property
    def enter(self) -> str:
        """A script that exports the variables and goes to the folder, even if the agent has removed it."""
        folder = shlex.quote(self.workdir)
        return f"{self.exports}\nmkdir -p {folder}\ncd {folder}\n"

    def run(self, command: str, seconds: float) -> Result:
        """The time limit is kept inside the sandbox, which lives on. The host's deadline only backs it up."""
        call = shlex.join(["run_command", str(seconds), command, f"{self.enter}unset SWERM_IO", self.user])
        result = self.box.run(_FUNCTIONS + call, seconds + 30)
        return Result(result.output.removesuffix(b"\n"), result.code)  # run_command adds a line end.
