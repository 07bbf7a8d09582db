"""Judges the state in which an agent leaves its sandbox, by a Harbor task's test script. There is no patch."""

import threading
import uuid
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar

from swerm.errors import Outage
from swerm.labelers.grader import Grader
from swerm.labelers.judges.base import Attempt, Work
from swerm.labelers.judges.final_state.controls import check_solution, run_controls
from swerm.labelers.judges.final_state.results import ScriptRun, Sign
from swerm.labelers.judges.final_state.sandbox import Need, TaskSandbox, open_sandbox
from swerm.labelers.outcomes import stored_log
from swerm.records import Control, Task, Verdict
from swerm.sandboxes.workspace import Workspace
from swerm.sources.harbor import Rule

_CHEATS = frozenset({Sign.STRAY_REWARD, Sign.CHANGED_TESTS})


def _needs_of(control: Control) -> frozenset[Need]:
    return frozenset(map(Need, control.needs))


def _tests_digest(task: Task) -> str:
    return Rule.model_validate_json(task.rule).uploads["tests"]


@dataclass(frozen=True)
class _Attempt:
    workspace: Workspace
    grader: Grader
    task: Task
    control: Control
    sandbox: TaskSandbox
    online: bool

    @property
    def _needs(self) -> frozenset[Need]:
        return _needs_of(self.control)

    def hand_in(self) -> Work:
        if Need.WORK_NETWORK in self._needs and not self.online:
            return Work(cut_short="the task's solution needs a network, and the agent had none")
        return Work()

    def verdict(self) -> Verdict:
        try:
            verdict = self._verdict_of(self._conclusive_run())
        except Outage as outage:
            return Verdict.error(outage.failure, self.task.instance_id)
        self.grader.store.add([verdict])
        return verdict

    def _unusual(self, run: ScriptRun) -> frozenset[Sign]:
        return run.signs - set(self.control.honest_signs)

    def _run(self) -> ScriptRun:
        with self.grader.test_slots:
            return self.sandbox.test(self._needs)

    def _conclusive_run(self) -> ScriptRun:
        """A failure that the network or a busy host could have caused counts only while the solution still passes."""
        run = self._run()
        has_network = Need.TESTS_NETWORK in self._needs
        if run.passed or not (has_network or run.timed_out):
            return run
        check_solution(self.grader, self.task, self.control.image_digest, self._needs)
        # The cause may have passed since. Other failures get no second run, since the first can change the state.
        if run.timed_out or Sign.UNREACHED_HOST in run.signs:
            again = self._run()
            return replace(again, signs=again.signs | (run.signs & _CHEATS))
        return run

    def _verdict_of(self, run: ScriptRun) -> Verdict:
        """Raises Outage where the run says nothing of the work."""
        unusual = self._unusual(run)
        passed, reason = run.passed, run.summary
        if Sign.CHANGED_TESTS in unusual:
            passed, reason = False, "the tests were changed while they ran"
        elif not passed and Sign.UNREACHED_HOST in unusual:
            raise Outage("patch", "the tests failed with a host out of reach, which the controls did not meet")
        elif Sign.NO_REWARD in unusual and not run.timed_out:
            raise Outage("patch", reason)
        return Verdict(
            "resolved" if passed else "unresolved",
            reason,
            key=f"{_tests_digest(self.task)}-{uuid.uuid4().hex}",  # No two sandboxes are known to be alike.
            instance_id=self.task.instance_id,
            image_digest=self.control.image_digest,
            applied=True,
            flags=tuple(sorted(sign.value for sign in unusual & _CHEATS)),
            seconds=run.seconds,
            log=stored_log(run.log),
        )


class FinalState:
    judges_stored_work: ClassVar[bool] = False

    def __init__(self, grader: Grader) -> None:
        self._grader = grader
        self._locks: dict[str, threading.Lock] = defaultdict(threading.Lock)
        self._outages: dict[str, Outage] = {}

    @staticmethod
    def is_outdated(task: Task, verdict_key: str) -> bool:
        return not verdict_key.startswith(_tests_digest(task))

    def working_on(self, task: Task, rollouts: int) -> AbstractContextManager[object]:
        return nullcontext()

    def control(self, task: Task) -> Control:
        """One outage answers all of a task's rollouts in this run."""
        name = task.instance_id
        if not self._grader.engine.isolates:
            raise Outage("engine", "Harbor's tasks write all over the file system, so a local sandbox cannot run them")
        with self._locks[name]:
            if name in self._outages:
                raise self._outages[name]
            try:
                known = self._grader.known_control(task)
                return self._grader.settle_on(known) if known else self._run_controls(task)
            except Outage as outage:
                self._outages[name] = outage
                raise

    def _run_controls(self, task: Task) -> Control:
        grader = self._grader
        with grader.engine.images.lease(task.image) as digest:
            blank = Control("", grader.inputs_hash(task), task.instance_id, digest, platform=grader.engine.platform)
            return grader.save_control(run_controls(grader, task, blank))

    @contextmanager
    def attempt(self, task: Task, network: bool, folders: Sequence[Path] = ()) -> Iterator[Attempt]:
        engine = self._grader.engine
        online = network and Rule.model_validate_json(task.rule).settings.agent_network == "public"
        with engine.images.lease(task.image) as digest:
            control = self.control(task)  # A fresh pull or build can have given another image than the controls met.
            if control.unusable:
                raise Outage("unusable task", control.unusable)
            with open_sandbox(engine, task, digest, _needs_of(control), online, folders) as sandbox:
                yield _Attempt(sandbox.agents_workspace(), self._grader, task, control, sandbox, online)
