"""Gives a patch its verdict. Controls and verdicts are stored, and never found twice; errors are never stored."""

import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import replace

from swerm.diffs import BadDiff
from swerm.errors import Failure, Outage
from swerm.labelers import discovery, keys
from swerm.labelers.controls import ControlRuns, run_controls
from swerm.labelers.doubts import Unusable
from swerm.labelers.early_stop import EarlyStop
from swerm.labelers.harness import Harness
from swerm.labelers.lazy_gold import LazyGold, can_wait_for_gold
from swerm.labelers.ledger import Ledger
from swerm.labelers.runners import refusal
from swerm.labelers.sessions import Rig, Session, Sessions
from swerm.labelers.tester import Tester
from swerm.recipe import Labelling
from swerm.records import Control, Task, Verdict
from swerm.sandboxes.base import Engine
from swerm.store import Store

MAX_PATCH_BYTES = 64 << 20
_LISTED_TESTS = "listed tests"


def _why_ungradable(task: Task, patch: str) -> str:
    if task.judge != _LISTED_TESTS:
        return "its task is judged by a sandbox's final state, so a patch cannot be graded"
    if len(patch) > MAX_PATCH_BYTES:
        return f"it is larger than the limit of {MAX_PATCH_BYTES >> 20} MiB"
    return ""


@contextmanager
def _sharing_outages(session: Session) -> Iterator[None]:
    """An outage in the controls is met only once, and is then given to each patch of the session."""
    if session.outage:
        raise session.outage
    try:
        yield
    except Outage as outage:
        session.outage = outage
        raise


class Grader:
    """Safe to call from many threads. At most `workers` tests run at once.

    With `stop_early`, a failing patch's run ends at its first listed failure, so its verdict names only that one.
    """

    def __init__(self, store: Store, engine: Engine, settings: Labelling, stop_early: bool = True) -> None:
        self.store, self.engine, self.settings = store, engine, settings
        self.counts: Counter[str] = Counter()
        self.test_slots = threading.BoundedSemaphore(settings.workers)
        self._stop_early = stop_early
        self._ledger = Ledger(store, engine.platform)
        self._sessions = Sessions()

    def inputs_hash(self, task: Task) -> str:
        return keys.inputs_hash(task, self.settings, self.engine.settings)

    def working_on(self, task: Task, patches: int = 0) -> AbstractContextManager[Session]:
        """Around several patches of a task, this lets them share their bytecode, their install step and their runs."""
        return self._sessions.open(task, patches)

    def known_control(self, task: Task) -> Control | None:
        """The task's control, if there is one. Its gold patch may not have run yet. Raises Outage.

        Where the image is not on disk, the last digest that its name had stands in, so finished work needs no pull.
        """
        return self._ledger.control(self.inputs_hash(task), self.engine.images.on_disk(task.image))

    def save_control(self, control: Control) -> Control:
        return self._ledger.save_control(control)

    def settle_on(self, control: Control) -> Control:
        """Makes a stored control the newest of its task, since `status` and the plan go by that one."""
        return self._ledger.settle_on(control)

    def control(self, task: Task) -> Control:
        """What the gold patch and the unfixed code do. They are run if that is not stored. Raises Outage."""
        fault = refusal(task.parser)
        if fault:
            return Control("", self.inputs_hash(task), task.instance_id, "", unusable=fault)
        with self.working_on(task) as session, session.gold_lock, _sharing_outages(session):
            known = self.known_control(task)
            if known and known.gold_runs:
                return self._ledger.settle_on(known)
            with self.engine.images.lease(task.image) as digest:
                return self.save_control(self._run_controls(task, digest, session))

    def prepare(self, task: Task) -> None:
        """Makes the control runs that every patch of a new task would wait for. Raises Outage."""
        if task.judge != _LISTED_TESTS or refusal(task.parser):
            return
        with self.working_on(task) as session:
            with _sharing_outages(session):
                if self.known_control(task):
                    return
            with self._lazy_gold(task, session) as lazy_gold:
                if lazy_gold is None or not lazy_gold.can_prove():
                    self.control(task)

    def grade(self, task: Task, patch: str) -> Verdict:
        verdict = self._verdict_or_error(task, patch, must_decide=True)
        assert verdict is not None
        return verdict

    def grade_if_final(self, task: Task, patch: str) -> Verdict | None:
        """None where the runs of the task's other patches could change the verdict, or make it cheaper.

        That is so if chance could have failed the patch, or if the gold patch has not run to its end yet. Inside
        `working_on`, a later `grade` goes on from there.
        """
        return self._verdict_or_error(task, patch, must_decide=False)

    def _verdict_or_error(self, task: Task, patch: str, must_decide: bool) -> Verdict | None:
        reason = _why_ungradable(task, patch)
        if reason:
            return Verdict.error(Failure("patch", reason), task.instance_id)
        try:
            with self.working_on(task) as session:
                session.asked += must_decide
                return self._grade(task, patch, session, must_decide)
        except Unusable as fault:
            return Verdict.error(Failure("unusable task", str(fault)), task.instance_id)
        except Outage as outage:
            return Verdict.error(outage.failure, task.instance_id)

    def _grade(self, task: Task, patch: str, session: Session, must_decide: bool) -> Verdict | None:
        lazy_pass = self._pass_without_gold(task, patch, session, must_decide)
        if lazy_pass:
            return lazy_pass if must_decide else None
        if not must_decide and session.is_running_controls:
            return None
        return self._grade_against_gold(task, patch, session, must_decide)

    def _pass_without_gold(self, task: Task, patch: str, session: Session, is_final: bool) -> Verdict | None:
        """None if the gold patch has run, or must run."""
        if refusal(task.parser):
            return None
        with _sharing_outages(session):
            known = self.known_control(task)
        if known and known.gold_runs:
            return None
        stored = known and self._stored_verdict(self._ledger.settle_on(known), patch)
        if stored:
            self.counts["stored"] += is_final
            return stored
        with self._lazy_gold(task, session) as lazy_gold:
            verdict = lazy_gold.passing_verdict(patch) if lazy_gold else None
        if lazy_gold is None or verdict is None:
            return None
        control = self._ledger.settle_on(lazy_gold.control)
        if control.gold_runs:  # It ran meanwhile, for another patch.
            return None
        if is_final:
            lazy_gold.count(patch, self.counts)
        return self._ledger.save_verdict(verdict, control, patch)

    @contextmanager
    def _lazy_gold(self, task: Task, session: Session) -> Iterator[LazyGold | None]:
        """Keeps the task's image on disk during the block. Gives None where the gold patch must run first."""
        with ExitStack() as lease:
            with _sharing_outages(session):
                digest = lease.enter_context(self.engine.images.lease(task.image))
            lazy_gold = None
            if task.fail_to_pass:
                with suppress(BadDiff):  # The controls report it.
                    lazy_gold = self._rig(task, digest, session).lazy_gold
            yield lazy_gold

    def _grade_against_gold(self, task: Task, patch: str, session: Session, must_decide: bool) -> Verdict | None:
        control = self.control(task)
        if control.unusable:
            raise Unusable(control.unusable)
        stored = self._stored_verdict(control, patch)
        if stored:
            self.counts["stored"] += 1
            return stored
        with self.engine.images.lease(task.image) as digest:
            if digest != control.image_digest:  # The tag has moved since the controls ran.
                return self._grade(task, patch, session, must_decide)
            verdict = self._tester(task, control, session).test(patch, must_decide)
        if verdict is None:
            return None
        if verdict.state == "error":
            return replace(verdict, instance_id=task.instance_id)
        return self._ledger.save_verdict(verdict, control, patch)

    def _stored_verdict(self, control: Control, patch: str) -> Verdict | None:
        return self._ledger.verdict(control, patch, self.settings, self._stop_early)

    def _blank_control(self, task: Task, digest: str) -> Control:
        return Control("", self.inputs_hash(task), task.instance_id, digest, platform=self.engine.platform)

    def _rig(self, task: Task, digest: str, session: Session) -> Rig:
        """Raises BadDiff if one of the task's own patches is broken."""
        with session.lock:
            if session.rig and (session.rig.harness.task, session.rig.harness.digest) == (task, digest):
                return session.rig
            harness = Harness(task, self.engine, digest, self.test_slots)
            session.close()
            rig = session.rig = Rig(harness, EarlyStop(harness))
            if can_wait_for_gold(harness, self.settings):
                blank = self._blank_control(task, digest)
                rig.lazy_gold = LazyGold(harness, rig.shortcuts, self.settings, blank, self._stop_early)
            return rig

    def _run_controls(self, task: Task, digest: str, session: Session) -> Control:
        blank = self._blank_control(task, digest)
        session.is_running_controls = True
        try:
            rig = self._rig(task, digest, session)
            if not task.fail_to_pass:
                rig = self._rig(discovery.find_tests(rig.harness, self.settings), digest, session)
                blank = replace(blank, found=rig.harness.task.fail_to_pass)
            head_start = rig.lazy_gold.head_start() if rig.lazy_gold else None
            runs = run_controls(rig.harness, self.settings, blank, head_start)
        except BadDiff as error:
            return replace(blank, unusable=f"one of the task's own patches is broken: {error}")
        except discovery.NoTests as error:
            return replace(blank, unusable=str(error))
        finally:
            session.is_running_controls = False
        self.counts["controls"] += 1
        if not runs.control.unusable:
            rig.tester = self._new_tester(rig, runs)
        return runs.control

    def _new_tester(self, rig: Rig, runs: ControlRuns) -> Tester:
        shortcuts = rig.shortcuts if self._stop_early else None
        early_runs = rig.lazy_gold.runs if rig.lazy_gold else {}
        return Tester(rig.harness, self.settings, runs, early_runs, shortcuts, self.save_control, self.counts)

    def _tester(self, task: Task, control: Control, session: Session) -> Tester:
        rig = self._rig(discovery.with_found_tests(task, control), control.image_digest, session)
        with session.lock:
            rig.tester = rig.tester or self._new_tester(rig, ControlRuns(control))
        rig.tester.prepare_for(max(session.announced, session.asked))
        return rig.tester
