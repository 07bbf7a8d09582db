"""Gives a patch its verdict. Controls and verdicts are stored, and never found twice; errors are never stored."""

import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from swerm.diffs import BadDiff
from swerm.errors import Failure, Outage
from swerm.labelers import keys
from swerm.labelers.controls import ControlRuns, run_controls
from swerm.labelers.doubts import Unusable
from swerm.labelers.harness import Harness
from swerm.labelers.runners import RUNNERS
from swerm.labelers.tester import Tester
from swerm.recipe import Labelling
from swerm.records import Control, Task, Verdict, fingerprint
from swerm.sandboxes.base import Engine
from swerm.store import Store

MAX_PATCH_BYTES = 64 << 20


@dataclass
class _Session:
    """What the patches of one task share while it is being graded."""

    lock: threading.Lock = field(default_factory=threading.Lock)
    users: int = 0
    patches: int = 0
    outage: Outage | None = None
    tester: Tester | None = None


class Grader:
    """Safe to call from many threads. At most `workers` tests run at once."""

    def __init__(self, store: Store, engine: Engine, settings: Labelling) -> None:
        self.store, self.engine, self.settings = store, engine, settings
        self.counts: Counter[str] = Counter()
        self.test_slots = threading.BoundedSemaphore(settings.workers)
        self._lock = threading.Lock()
        self._sessions: dict[Task, _Session] = {}
        self._stored_control, self._stored_verdict = store.lookup(Control, "key"), store.lookup(Verdict, "key")
        known = store.columns(Control, "key", "basis", "platform", "image_digest", "instance_id", "revision")
        known = known.sort("revision", "key")
        self._revisions: dict[str, int] = dict(known.select("instance_id", "revision").rows())
        known = known.filter(platform=engine.platform)
        self._last_digest: dict[str, str] = dict(known.select("basis", "image_digest").rows())
        # Both are by basis and image digest, and hold only the newest.
        self._stored_keys = {(row[0], row[1]): row[2] for row in known.select("basis", "image_digest", "key").rows()}
        self._new_controls: dict[tuple[str, str], Control] = {}

    def inputs_hash(self, task: Task) -> str:
        return keys.inputs_hash(task, self.settings, self.engine.settings)

    @contextmanager
    def working_on(self, task: Task, patches: int = 0) -> Iterator[_Session]:
        """Around several patches of a task, this keeps its bytecode and lets the patches share their runs."""
        with self._lock:
            session = self._sessions.setdefault(task, _Session())
            session.users += 1
            session.patches += patches
        try:
            yield session
        finally:
            with self._lock:
                session.users -= 1
                if not session.users:
                    del self._sessions[task]

    def known_control(self, task: Task) -> Control | None:
        """The task's controls, if they need no run. Raises Outage.

        Where the image is not on disk, the last digest that its name had stands in, so finished work needs no pull.
        """
        basis = self.inputs_hash(task)
        place = basis, self.engine.images.on_disk(task.image) or self._last_digest.get(basis, "")
        return self._new_controls.get(place) or self._stored_control(self._stored_keys.get(place, ""))

    def control(self, task: Task) -> Control:
        """The task's controls, which are run if they are not stored. Raises Outage."""
        if task.parser not in RUNNERS:
            fault = f"there is no runner for the parser `{task.parser}`"
            return Control("", self.inputs_hash(task), task.instance_id, "", unusable=fault)
        with self.working_on(task) as session, session.lock:
            if session.outage:
                raise session.outage
            try:
                control = self.known_control(task) or self._run_controls(task, session)
            except Outage as outage:
                session.outage = outage
                raise
            # `status` and the plan go by a task's newest control, so that must be the one in use.
            return self.save_control(control) if control.revision < self._revisions[task.instance_id] else control

    def _run_controls(self, task: Task, session: _Session) -> Control:
        with self.engine.images.lease(task.image) as digest:
            blank = Control("", self.inputs_hash(task), task.instance_id, digest, platform=self.engine.platform)
            try:
                harness = Harness(task, self.engine, digest, self.test_slots)
            except BadDiff as error:
                return self.save_control(replace(blank, unusable=f"one of the task's own patches is broken: {error}"))
            runs = run_controls(harness, self.settings, blank)
        self.counts["controls"] += 1
        if not runs.control.unusable:
            session.tester = Tester(harness, self.settings, runs, self.save_control, self.counts)
        return self.save_control(runs.control)

    def save_control(self, control: Control) -> Control:
        """Stores a control as the newest of its task. A record never changes, so each revision has its own key."""
        with self._lock:
            revision = self._revisions[control.instance_id] = self._revisions.get(control.instance_id, -1) + 1
            control = replace(control, key=fingerprint(keys.conditions_of(control), revision), revision=revision)
            self._new_controls[control.basis, control.image_digest] = control
            self._last_digest[control.basis] = control.image_digest
        self.store.add([control])
        return control

    def grade(self, task: Task, patch: str) -> Verdict:
        verdict = self._verdict_or_error(task, patch, settle=True)
        assert verdict is not None
        return verdict

    def grade_unless_in_doubt(self, task: Task, patch: str) -> Verdict | None:
        """None where chance could have failed the patch. Inside `working_on`, a later `grade` goes on from there."""
        return self._verdict_or_error(task, patch, settle=False)

    def _verdict_or_error(self, task: Task, patch: str, settle: bool) -> Verdict | None:
        try:
            with self.working_on(task) as session:
                return self._grade(task, patch, session, settle)
        except Unusable as fault:
            return Verdict.error(Failure("unusable task", str(fault)), task.instance_id)
        except Outage as outage:
            return Verdict.error(outage.failure, task.instance_id)

    def _grade(self, task: Task, patch: str, session: _Session, settle: bool) -> Verdict | None:
        if len(patch) > MAX_PATCH_BYTES:
            reason = f"it is larger than the limit of {MAX_PATCH_BYTES >> 20} MiB"
            return Verdict.error(Failure("patch", reason), task.instance_id)
        control = self.control(task)
        if control.unusable:
            raise Unusable(control.unusable)
        key = fingerprint(keys.conditions_of(control), patch)
        stored = self._stored_verdict(key)
        if stored:
            self.counts["stored"] += 1
            return stored
        with self.engine.images.lease(task.image) as digest:
            if digest != control.image_digest:  # The tag has moved since the controls ran.
                return self._grade(task, patch, session, settle)
            verdict = self._tester(task, control, session).test(patch, settle)
        if verdict is not None:
            verdict = replace(verdict, key=key, instance_id=task.instance_id, image_digest=digest)
            self.store.add([verdict])
        return verdict

    def _tester(self, task: Task, control: Control, session: _Session) -> Tester:
        with session.lock:
            if session.tester is None or session.tester.harness.digest != control.image_digest:
                harness = Harness(task, self.engine, control.image_digest, self.test_slots)
                session.tester = Tester(harness, self.settings, ControlRuns(control), self.save_control, self.counts)
            tester = session.tester
        tester.prepare_for(session.patches)
        return tester
