"""The repository as an agent finds it: with its bug, ready to run, and with nothing that gives the answer away."""

import base64
from dataclasses import dataclass
from pathlib import Path

from swerm.diffs import parse_diff
from swerm.errors import Outage
from swerm.labelers import scripts
from swerm.labelers.hiding import hiding_script
from swerm.labelers.judges.repository.edits import Patch
from swerm.labelers.judges.repository.record import SECONDS, Record, Unreadable
from swerm.records import Task
from swerm.sandboxes.base import Result, Sandbox
from swerm.sandboxes.workspace import Workspace

_FUNCTIONS = Path(__file__).with_name("prepare.sh").read_text()


def _checked(result: Result) -> bytes:
    if result.code != 0:
        said = result.output.decode(errors="replace").strip()
        raise Outage("image", f"could not prepare the agent's repository: {said[-300:]}")
    return result.output


def _install(workspace: Workspace, script: bytes) -> None:
    """Its exit code says little: the bug itself can be that the project does not build."""
    workspace.box.put({"install.sh": script})
    call = '(. "$SWERM_IO/install.sh") >/dev/null 2>&1; rm "$SWERM_IO/install.sh"'
    workspace.box.run(workspace.enter + call, 2 * SECONDS)


@dataclass(frozen=True)
class Repository:
    workspace: Workspace
    record: Record
    whole_files: bytes
    """An archive of the files that hidden tests were cut from, as they were before. Only the host holds it."""

    @classmethod
    def prepare(cls, box: Sandbox, task: Task, install: bytes = b"") -> "Repository":
        """`install` is the install step, where the task's tests need it. Raises Outage."""
        files = scripts.patch_files("bug", parse_diff(task.bug_patch, task.workdir))
        files["hidden/paths"] = scripts.path_list(task.hidden_files)
        files["hide.sh"] = f"{hiding_script(task)}return\n".encode(errors="surrogateescape")
        files["setup.sh"] = scripts.sourced(task.setup)
        box.put(files)
        set_up = f'{scripts.FUNCTIONS}{_FUNCTIONS}. "$SWERM_IO/setup.sh"\nset_up_and_describe'
        said = _checked(box.run(set_up, SECONDS))
        whole_files, workdir, git, exports = said.decode(errors="replace").split("\0")[-4:]
        workspace = Workspace(box, workdir, exports)
        try:
            record = Record(box, workdir, git)
            if install:
                _install(workspace, install)
                record.accept_changes()
        except Unreadable as error:
            raise Outage("image", f"could not record the agent's repository: {error}") from None
        _checked(box.run(f"{_FUNCTIONS}{workspace.enter}replace_history", SECONDS))
        return cls(workspace, record, base64.b64decode(whole_files))

    def patch(self) -> Patch | None:
        """What the agent changed, read once its processes are gone. None if it destroyed the means to tell."""
        self.workspace.box.end_processes()
        try:
            if self.whole_files:
                self.record.put_back(self.whole_files)
            return self.record.patch()
        except Unreadable:
            return None
