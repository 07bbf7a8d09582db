"""Tests patches before the gold patch has run.

A patch that passes every listed test, where the unfixed code fails, itself proves that the task works. Anything less
needs the gold patch, and the runs that were made here then serve the controls and the verdicts.
"""

import re
import threading
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import partial

from swerm.labelers.candidates import effect_of, screen_patch, with_screening
from swerm.labelers.controls import HeadStart, deadline
from swerm.labelers.early_stop import EarlyStop
from swerm.labelers.gold import listed_tests
from swerm.labelers.harness import Harness
from swerm.labelers.outcomes import failed_in, failed_tests, judge
from swerm.labelers.rigging import honest_signs
from swerm.labelers.screening import Screened
from swerm.labelers.trial import Mode, Trial
from swerm.recipe import Labelling
from swerm.records import Control, Verdict

# A test of what happens as a module is compiled can pass for no other reason than that its bytecode is there.
_ABOUT_COMPILING = re.compile(r"SyntaxWarning|invalid escape|\.pyc\b|__pycache__|bytecode")
_HARMLESS_FLAGS = {"edits_tests"}


def can_wait_for_gold(harness: Harness, settings: Labelling) -> bool:
    """Whether a patch's own run could tell all that the gold patch's would."""
    listed = listed_tests(harness.task, settings)
    # Only gold can tell how many cases stand behind an id that is cut short.
    has_cut_ids = any("[" in name and not name.endswith("]") for name in listed if "::" in name)
    return harness.is_plain_python and bool(harness.task.fail_to_pass) and settings.gold_runs == 1 and not has_cut_ids


@dataclass
class EarlyRun:
    """The first run of the patches that have one effect."""

    lock: threading.Lock = field(default_factory=threading.Lock)
    trial: Trial | None = None
    bytecode: bytes = b""
    """What the run was given."""
    is_counted: bool = False


class LazyGold:
    """For one task in one image. Safe to call from many threads."""

    def __init__(
        self, harness: Harness, shortcuts: EarlyStop, settings: Labelling, blank: Control, stop_early: bool
    ) -> None:
        self._harness, self._shortcuts, self._settings, self._stop_early = harness, shortcuts, settings, stop_early
        expected = {name: ["PASSED"] for name in listed_tests(harness.task, settings)}
        self.control = replace(blank, expected=expected, gold_runs=0)
        """It stands in for gold's, and is as strict as a control can be."""
        self.runs: dict[str, EarlyRun] = {}
        """By the patch's effect."""
        self._lock = threading.Lock()
        self._head_start: HeadStart | None = None
        self._can_prove = False
        self._is_proven = False

    def head_start(self) -> HeadStart | None:
        """The run of the unfixed code, if there has been one."""
        with self._lock:
            return self._head_start

    @property
    def bytes_held(self) -> int:
        logs = sum(2 * len(run.trial.log) for run in list(self.runs.values()) if run.trial)
        return logs + (len(self._head_start.bytecode) if self._head_start else 0)

    def can_prove(self) -> bool:
        """Whether the unfixed code fails in such a way that a pass would prove the task. Raises Outage."""
        self._run_unfixed_once()
        return self._can_prove

    def passing_verdict(self, patch: str) -> Verdict | None:
        """The patch's verdict if it proves the task, and None if the gold patch must run. Raises Outage."""
        screened = self._candidate(patch)
        if screened is None:
            return None
        head_start = self._run_unfixed_once()
        run = self.runs.setdefault(effect_of(screened), EarlyRun(bytecode=head_start.bytecode))
        with run.lock:
            if run.trial is None and self._can_prove:
                run.trial = self._run(screened, run.bytecode)
        if run.trial is None or run.trial.broken or run.trial.unsteady:
            return None
        verdict = with_screening(judge(run.trial, self.control), screened)
        if verdict.state != "resolved" or not _HARMLESS_FLAGS.issuperset(verdict.flags):
            return None
        self._is_proven = True
        return verdict

    def count(self, patch: str, counts: Counter[str]) -> None:
        """Counts a patch whose passing verdict is final."""
        screened = self._candidate(patch)
        assert screened is not None
        run = self.runs[effect_of(screened)]
        with run.lock:
            counts["repeated" if run.is_counted else "tested"] += 1
            run.is_counted = True

    def _candidate(self, patch: str) -> Screened | None:
        """None for a patch whose pass could prove nothing, and for gold itself, whose run makes a whole control."""
        screened = screen_patch(self._harness, patch)
        if isinstance(screened, Verdict) or not _HARMLESS_FLAGS.issuperset(screened.flags):
            return None
        needs_install = screened.needs_install and bool(self._harness.task.install)
        return None if needs_install or effect_of(screened) == effect_of(self._harness.gold) else screened

    def _run(self, screened: Screened, bytecode: bytes) -> Trial:
        # The first pass also looks for a flaky fail-to-pass test, as gold's run would have.
        mode = Mode(bytecode=bytecode, seeded=True, repeat=not self._is_proven)
        seconds = deadline(self.control, self._settings)
        run = partial(self._harness.run, screened.changes, seconds=seconds)
        return self._shortcuts.first_run(run, mode, self.control, seconds) if self._stop_early else run(mode)

    def _run_unfixed_once(self) -> HeadStart:
        with self._lock:
            if self._head_start is None:
                self._head_start = self._run_unfixed()
            return self._head_start

    def _run_unfixed(self) -> HeadStart:
        harness = self._harness
        mode = Mode(harvest=harness.can_use_bytecode(harness.gold.changes), repeat=True, seeded=True)
        first, unfixed = self._shortcuts.run_unfixed(mode, self.control, deadline(self.control, self._settings))
        self.control = replace(
            self.control, seconds=self._estimate_seconds(first), honest_signs=honest_signs([], unfixed)
        )

        fails_as_it_should = not set(failed_in(unfixed, self.control)).isdisjoint(harness.task.fail_to_pass)
        is_sound = not (unfixed.broken or unfixed.cut_off or unfixed.unsteady)
        has_no_probe = bool(unfixed.logged) and not unfixed.probed
        self._can_prove = fails_as_it_should and is_sound and not has_no_probe and not self._may_need_install(unfixed)

        is_about_compiling = _ABOUT_COMPILING.search(harness.task.test_patch + unfixed.test_log)
        # A run that reached no test has compiled too little to be worth keeping.
        has_bytecode = self._can_prove and bool(unfixed.probed) and not is_about_compiling
        return HeadStart(unfixed, first.bytecode if has_bytecode else b"")

    def _may_need_install(self, unfixed: Trial) -> bool:
        """The bug explains only why fail-to-pass tests fail."""
        task = self._harness.task
        has_failed = any("FAILED" in unfixed.probed.get(name, []) for name in task.pass_to_pass)
        return bool(task.install) and (has_failed or not unfixed.probed)

    def _estimate_seconds(self, first: Trial) -> float:
        """How long a whole run takes at the pace of the unfixed code. It sets the deadline, as gold's time would."""
        reached = sum(name in first.probed for name in self.control.expected)
        return first.seconds * len(self.control.expected) / reached if first.gave_up and reached else first.seconds


def pass_stands(verdict: Verdict, control: Control, settings: Labelling) -> bool:
    """Whether a pass that was given before gold ran is also one under gold's own control."""
    has_same_mode = not (control.install or control.network)
    was_in_time = verdict.seconds <= 2 * deadline(control, settings)
    return has_same_mode and was_in_time and not failed_tests(verdict.outcomes, control.expected)
