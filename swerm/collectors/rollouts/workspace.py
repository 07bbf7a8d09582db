"""The repository as an agent sees it: with its bug, ready to run, and with nothing that gives the answer away."""

import shlex
from dataclasses import dataclass
from pathlib import Path

from swerm.collectors.rollouts.edits import Patch
from swerm.collectors.rollouts.snapshots import SECONDS, Snapshots, Unreadable
from swerm.diffs import parse_diff
from swerm.errors import Outage
from swerm.labelers import scripts
from swerm.records import Task
from swerm.sandboxes.base import Result, Sandbox

FUNCTIONS = Path(__file__).with_suffix(".sh").read_text()

_SET_UP = r"""
. "$SWERM_IO/setup.sh"
export PAGER=cat GIT_PAGER=cat PIP_PROGRESS_BAR=off TQDM_DISABLE=1
set +eux
set_up_task || exit
rm -rf "${SWERM_IO:?}"/*
printf '\0%s\0%s\0' "$(pwd -P)" "$(command -v git)"
unset SWERM_IO
export -p
"""


def _checked(result: Result) -> bytes:
    if result.code != 0:
        said = result.output.decode(errors="replace").strip()
        raise Outage("image", f"could not prepare the agent's repository: {said[-300:]}")
    return result.output


@dataclass(frozen=True)
class Workspace:
    box: Sandbox
    enter: str
    """A script that goes to the repository, and exports what the task's set-up did. The host keeps it."""
    snapshots: Snapshots

    @classmethod
    def prepare(cls, box: Sandbox, task: Task, install: bytes = b"") -> "Workspace":
        """`install` is the install step, where the task's tests need it. Raises Outage."""
        files = scripts.patch_files("bug", parse_diff(task.bug_patch, task.workdir))
        box.put(files | {"hidden/paths": scripts.path_list(task.hidden_files), "setup.sh": scripts.sourced(task.setup)})
        said = _checked(box.run(scripts.FUNCTIONS + FUNCTIONS + _SET_UP, SECONDS))
        workdir, git, exports = said.decode(errors="replace").split("\0")[-3:]
        enter = f"{exports}\nmkdir -p {shlex.quote(workdir)}\ncd {shlex.quote(workdir)}\n"
        try:
            snapshots = Snapshots(box, workdir, git)
            if install:
                # Its exit code says little: the bug itself can be that the project does not build.
                box.put({"install.sh": install})
                box.run(f'{enter}(. "$SWERM_IO/install.sh") >/dev/null 2>&1; rm "$SWERM_IO/install.sh"', 2 * SECONDS)
                snapshots.accept_changes()
        except Unreadable as error:
            raise Outage("image", f"could not record the agent's repository: {error}") from None
        _checked(box.run(f"{FUNCTIONS}{enter}replace_history", SECONDS))
        return cls(box, enter, snapshots)

    def run(self, command: str, seconds: int) -> Result:
        """The time limit is kept inside the sandbox, which lives on. The host's deadline only backs it up."""
        call = shlex.join(["run_command", str(seconds), command, f"{self.enter}unset SWERM_IO"])
        result = self.box.run(FUNCTIONS + call, seconds + 30)
        return Result(result.output.removesuffix(b"\n"), result.code)  # run_command adds a line end.

    def patch(self) -> Patch | None:
        """What the agent changed, read once its processes are gone. None if it destroyed the means to tell."""
        self.box.end_processes()
        try:
            return self.snapshots.patch()
        except Unreadable:
            return None
