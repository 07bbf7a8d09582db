"""Judges the agent's patch by the task's listed tests, which the Grader runs in a fresh sandbox."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from typing import ClassVar

from swerm.errors import Failure
from swerm.labelers.grader import Grader
from swerm.labelers.judges.base import Attempt, Work
from swerm.labelers.judges.repository import Repository
from swerm.labelers.judges.repository.edits import Patch
from swerm.labelers.scripts import install_script
from swerm.records import Control, Task, Verdict


class _Attempt:
    def __init__(self, grader: Grader, task: Task, repository: Repository, end_sandbox: Callable[[], None]) -> None:
        self.workspace = repository.workspace
        self._grader, self._task, self._repository, self._end_sandbox = grader, task, repository, end_sandbox
        self._patch: Patch | None = None

    def hand_in(self) -> Work:
        patch = self._repository.patch()
        self._end_sandbox()
        if patch is None:
            return Work()
        # Only the tests can tell for certain whether the fix needs files that look like output.
        if patch.with_output and not self._resolves(patch) and self._resolves(patch.with_output):
            patch = patch.with_output
        self._patch = patch
        cut_short = "its patch is too large to hold all of its work" if patch.may_lack_source else ""
        return Work(patch.text, patch.left_out, cut_short)

    def _resolves(self, patch: Patch) -> bool:
        """The verdict is stored, so asking for it again costs nothing."""
        return self._grader.grade(self._task, patch.text).state == "resolved"

    def verdict(self) -> Verdict:
        """Grades the patch as the agent left it, before any secret in it was masked."""
        if self._patch is None:
            return Verdict.error(Failure("patch", "the agent destroyed its repository"), self._task.instance_id)
        return self._grader.grade(self._task, self._patch.text)


class ListedTests:
    judges_stored_work: ClassVar[bool] = True

    def __init__(self, grader: Grader) -> None:
        self._grader = grader

    @staticmethod
    def is_outdated(task: Task, verdict_key: str) -> bool:
        """Never, since labelling grades the stored patch again."""
        return False

    def working_on(self, task: Task, rollouts: int) -> AbstractContextManager[object]:
        return self._grader.working_on(task, rollouts)

    def control(self, task: Task) -> Control:
        return self._grader.control(task)

    @contextmanager
    def attempt(self, task: Task, network: bool, folders: Sequence[Path] = ()) -> Iterator[Attempt]:
        """The install step gets the network if it had it under the controls, and the agent only if the recipe says."""
        engine, control = self._grader.engine, self.control(task)
        install = install_script(task, control.network) if control.install else b""
        starts_online = network or (control.install and control.network)
        with engine.images.lease(task.image) as digest, ExitStack() as sandbox:
            box = sandbox.enter_context(engine.start(digest, task.workdir, starts_online, folders))
            repository = Repository.prepare(box, task, install)
            if starts_online and not network:
                box.disconnect()
            yield _Attempt(self._grader, task, repository, sandbox.close)
