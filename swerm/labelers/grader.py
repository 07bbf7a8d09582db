"""Gives a patch its verdict. Controls and verdicts are stored, and never found twice; errors are never stored."""

import threading
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from swerm.diffs import BadDiff, parse_diff
from swerm.errors import Outage
from swerm.labelers.controls import (
    deadline,
    describe_failures,
    failed_tests,
    find_gold_mode,
    outcomes_of,
    run_controls,
)
from swerm.labelers.parsers import PARSERS
from swerm.labelers.screening import Screen, Screened
from swerm.labelers.trial import Bench, Mode, Trial
from swerm.masking import mask
from swerm.recipe import Labelling
from swerm.records import Control, Task, Verdict, fingerprint
from swerm.sandboxes.base import Engine, bounded
from swerm.store import Store

VERSION = 1
MAX_PATCH_BYTES = 64 << 20
STORED_LOG_BYTES = 1 << 20


def basis(task: Task, settings: Labelling) -> str:
    """A hash of all that a verdict depends on, apart from the patch and the image's content."""
    options = settings.model_dump(exclude={"workers"})
    return fingerprint(VERSION, replace(task, statement="", image=""), sorted(options.items()))


@dataclass
class _Session:
    """What the patches of one task share while it is being graded."""

    lock: threading.Lock = field(default_factory=threading.Lock)
    users: int = 0
    expected: int = 0
    outage: Outage | None = None
    bytecode: bytes | None = None
    runs: dict[str, Verdict] = field(default_factory=dict)
    running: dict[str, threading.Lock] = field(default_factory=lambda: defaultdict(threading.Lock))


class Grader:
    """Safe to call from many threads. At most `workers` tests run at once."""

    def __init__(self, store: Store, engine: Engine, settings: Labelling) -> None:
        self.store, self.engine, self.settings = store, engine, settings
        self.counts: Counter[str] = Counter()
        self._turn = threading.BoundedSemaphore(settings.workers)
        self._lock = threading.Lock()
        self._sessions: dict[str, _Session] = {}
        self._new_controls: dict[str, Control] = {}
        self._stored_control, self._stored_verdict = store.lookup(Control, "key"), store.lookup(Verdict, "key")
        known = store.columns(Control, "basis", "image_digest", "instance_id", "revision").sort("revision")
        self._last_digest: dict[str, str] = dict(known.select("basis", "image_digest").rows())
        self._revisions: dict[str, int] = dict(known.select("instance_id", "revision").rows())

    @contextmanager
    def working_on(self, task: Task, patches: int = 0) -> Iterator[_Session]:
        """Around several patches of a task, this keeps its bytecode and lets equal patches share a run."""
        with self._lock:
            session = self._sessions.setdefault(task.instance_id, _Session())
            session.users += 1
            session.expected += patches
        try:
            yield session
        finally:
            with self._lock:
                session.users -= 1
                if not session.users:
                    del self._sessions[task.instance_id]

    def _known_control(self, task: Task) -> Control | None:
        """Where the image is not on disk, its last digest stands in, so that finished work needs no pull."""
        base = basis(task, self.settings)
        key = fingerprint(base, self.engine.on_disk(task.image) or self._last_digest.get(base))
        return self._new_controls.get(key) or self._stored_control(key)

    def control(self, task: Task) -> Control:
        """The task's controls, which are run if they are not stored. Raises Outage."""
        blank = Control("", basis(task, self.settings), task.instance_id, "")
        if task.parser not in PARSERS:
            return replace(blank, unusable=f"there is no parser `{task.parser}`: only Python tasks are supported")
        with self.working_on(task) as session, session.lock:
            if session.outage:
                raise session.outage
            try:
                return self._known_control(task) or self._run_controls(task, blank, session)
            except BadDiff as error:
                return replace(blank, unusable=f"one of the task's own patches is broken: {error}")
            except Outage as outage:
                session.outage = outage
                raise

    def _run_controls(self, task: Task, blank: Control, session: _Session) -> Control:
        with self.engine.lease(task.image) as digest:
            revision = self._revisions.get(task.instance_id, -1) + 1
            blank = replace(blank, key=fingerprint(blank.basis, digest), image_digest=digest, revision=revision)
            bench = Bench(task, Screen(task), self.engine, digest, self._turn)
            control, gold = run_controls(bench, self.settings, blank)
        self.store.add([control])
        self._new_controls[control.key], self._last_digest[control.basis] = control, digest
        self.counts["controls"] += 1
        session.bytecode = gold.bytecode if control.warm else b""
        if not control.unusable:
            session.runs[_effect(bench.screen(bench.screen.gold))] = _judge(gold, control)
        return control

    def grade(self, task: Task, patch: str) -> Verdict:
        try:
            with self.working_on(task) as session:
                verdict = self._grade(task, patch, session)
        except Outage as outage:
            verdict = Verdict("error", str(outage))
        return replace(verdict, instance_id=task.instance_id)

    def _grade(self, task: Task, patch: str, session: _Session) -> Verdict:
        if len(patch) > MAX_PATCH_BYTES:
            return Verdict("error", f"patch: it is larger than the limit of {MAX_PATCH_BYTES >> 20} MiB")
        if (control := self.control(task)).unusable:
            return Verdict("error", f"unusable task: {control.unusable}")
        key = fingerprint(control.key, patch)
        if stored := self._stored_verdict(key):
            self.counts["stored"] += 1
            return stored
        with self.engine.lease(task.image) as digest:
            if digest != control.image_digest:  # The tag has moved since the controls ran.
                return self._grade(task, patch, session)
            verdict = self._test(Bench(task, Screen(task), self.engine, digest, self._turn), control, patch, session)
        verdict = replace(verdict, key=key, instance_id=task.instance_id, image_digest=digest)
        self.store.add([verdict])
        return verdict

    def _test(self, bench: Bench, control: Control, patch: str, session: _Session) -> Verdict:
        try:
            changes = parse_diff(patch, bench.task.workdir)
        except BadDiff as error:
            return Verdict("unresolved", f"the patch does not apply: {error}")
        if not changes:
            return Verdict("unresolved", "the patch is not a diff" if patch.strip() else "the patch is empty")
        screened = bench.screen(changes)
        if screened.changes:
            with session.running[effect := _effect(screened)]:
                self.counts["repeated" if effect in session.runs else "tested"] += 1
                if effect not in session.runs:
                    session.runs[effect] = self._run(bench, control, screened, session)
            verdict = session.runs[effect]
        else:
            verdict = Verdict("unresolved", "nothing is left of the patch but tests and their settings", applied=True)
        flags = tuple(sorted({*screened.flags, *verdict.flags}))
        return replace(verdict, notes=screened.notes + verdict.notes, flags=flags)

    def _run(self, bench: Bench, control: Control, screened: Screened, session: _Session) -> Verdict:
        gold = bench.screen(bench.screen.gold).changes
        usual = Mode(control.install, control.network, probe=len(control.from_log) < len(control.expected))

        def attempt(mode: Mode) -> tuple[Verdict, Trial]:
            seconds = deadline(control, self.settings) if mode.install == usual.install else self.settings.max_seconds
            trial = bench.run(screened.changes, mode, seconds)
            if trial.cut_off:  # Load can cause one timeout or kill. Only a second is the patch's fault.
                trial = bench.run(screened.changes, replace(mode, bytecode=b""), 2 * seconds)
            if trial.broken:
                raise Outage(f"image: {trial.broken}")
            return _judge(trial, control), trial

        with session.lock:  # Bytecode costs a gold run, and saves each patch about a second.
            if session.bytecode is None and control.warm and session.expected > max(3, control.seconds):
                session.bytecode = bench.run(gold, replace(usual, harvest=True), self.settings.max_seconds).bytecode
        mode = replace(usual, bytecode=session.bytecode or b"")
        if screened.needs_install and bench.task.install and not usual.install:
            mode = replace(usual, install=True)
        verdict, trial = attempt(mode)
        if trial.install_failed and not usual.install and verdict.state == "unresolved":
            mode = self._mode_after_failed_install(bench, screened, usual)
            verdict, trial = attempt(mode)
        if mode.network and verdict.failed:
            if _judge(bench.run(gold, usual, self.settings.max_seconds), control).failed:
                raise Outage("network: the task's tests need it, and the gold patch fails too just now")
            verdict, _ = attempt(mode)
        return verdict

    def _mode_after_failed_install(self, bench: Bench, screened: Screened, usual: Mode) -> Mode:
        """The fault may not be the patch's. Compiled code is tested the way in which the gold patch installs."""
        if not screened.compiles:
            return usual
        mode, _, fault = find_gold_mode(bench, self.settings, [True])
        if fault:
            raise Outage(f"image: the patch changes compiled code, and {fault}")
        return mode


def _effect(screened: Screened) -> str:
    return fingerprint(*sorted(change.text() for change in screened.changes))


def _judge(trial: Trial, control: Control) -> Verdict:
    data = trial.log.encode()
    log = bounded((data[at : at + 4096] for at in range(0, len(data), 4096)), STORED_LOG_BYTES).decode(errors="replace")
    verdict = Verdict("unresolved", "", notes=tuple(trial.notes), flags=tuple(trial.flags), log=mask(log))
    if not trial.applied:
        return replace(verdict, reason=f"the patch does not apply: {trial.notes[-1]}")
    outcomes = outcomes_of(trial, control)
    failed = failed_tests(outcomes, control.expected)
    verdict = replace(verdict, applied=True, outcomes=outcomes, failed=failed, seconds=trial.seconds)
    if failed or trial.cut_off:
        return replace(verdict, reason=trial.cut_off or describe_failures(failed, outcomes))
    return replace(verdict, state="resolved", reason=f"all {len(outcomes)} listed tests hold")
