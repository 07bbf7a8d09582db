"""Where only the verdict is wanted, spares a failing patch the tests that could not change it.

A pass always comes from one whole run in the row's own order.
"""

import threading
from collections.abc import Callable
from dataclasses import replace

from swerm.labelers.harness import Harness
from swerm.labelers.outcomes import certain_failures, failed_in
from swerm.labelers.runners.python import PYTHON
from swerm.labelers.trial import Mode, Trial
from swerm.records import Control

Run = Callable[[Mode], Trial]
"""Runs one patch."""

# Only Python's probe can tell during a run that a suite is slow. Any other is slow if gold took this long.
_SLOW_SECONDS = 10
# Every patch that passes pays for its fail-to-pass tests twice, so alone they must take at most this share of a run.
_LARGEST_SHARE = 1 / 3


def shows_enough(trial: Trial, control: Control) -> bool:
    """A run that left tests out counts only if a test that it ran has failed for certain."""
    return not trial.partial or bool(trial.cut_off or certain_failures(trial, control))


def run_until_failure(run: Run, mode: Mode, control: Control) -> Trial:
    """Runs the patch again, whole, if the runner stopped at what is no certain failure."""
    trial = run(mode)
    if trial.gave_up or shows_enough(trial, control):
        return trial
    return run(replace(mode, stop_at=frozenset(), impatient=False))


class EarlyStop:
    """What is known of the shortcuts of one task. Safe to call from many threads."""

    def __init__(self, harness: Harness) -> None:
        self._harness = harness
        self._fail_to_pass = frozenset(harness.task.fail_to_pass)
        self._is_slow = False
        self._lock = threading.Lock()
        self._gold_alone: dict[tuple[bool, bool, bool], Trial] = {}
        """The gold patch's run of the fail-to-pass tests alone, by what the mode gives it."""

    def first_run(self, run: Run, mode: Mode, control: Control, seconds: float) -> Trial:
        """In a quick suite the tests keep their order. In a slow one, the fail-to-pass tests first run alone."""
        flaky = set(control.flaky) - self._fail_to_pass
        mode = replace(mode, stop_at=frozenset(control.expected) - flaky)
        if self._harness.runner.files is not PYTHON:
            self._is_slow = control.seconds > _SLOW_SECONDS and self._harness.can_run_alone
        if not self._is_slow:
            trial = run_until_failure(run, replace(mode, impatient=True), control)
            if not trial.gave_up:
                return trial
            self._is_slow = True
        if self._works_alone(mode, control, seconds):
            trial = run(replace(mode, scope="alone", repeat=False))
            if not trial.cut_off and certain_failures(trial, control) & self._fail_to_pass:
                return trial
        return run_until_failure(run, mode, control)

    def run_unfixed(self, mode: Mode, control: Control, seconds: float) -> tuple[Trial, Trial]:
        """Runs the unfixed code only as far as its fail-to-pass tests. Gives the first run, and the one that counts."""
        mode = replace(mode, scope="through")
        first = self._harness.run([], replace(mode, impatient=True), seconds)
        if not first.gave_up:
            return first, first
        self._is_slow = True
        mode = replace(mode, harvest=False, bytecode=first.bytecode or mode.bytecode)
        if self._works_alone(mode, control, seconds):
            mode = replace(mode, scope="alone")
        return first, self._harness.run([], mode, seconds)

    def _works_alone(self, mode: Mode, control: Control, seconds: float) -> bool:
        """A failure alone says something only if the gold patch passes alone: a test can need those before it."""
        with self._lock:
            key = mode.install, mode.network, bool(mode.bytecode)
            if key not in self._gold_alone:
                alone = replace(mode, scope="alone", stop_at=frozenset(), repeat=False)
                self._gold_alone[key] = self._harness.run_gold(alone, seconds)
            gold = self._gold_alone[key]
        holds = gold.partial and not gold.cut_off and self._fail_to_pass.isdisjoint(failed_in(gold, control))
        is_quick = not control.gold_runs or gold.seconds < _LARGEST_SHARE * control.seconds
        return holds and is_quick
