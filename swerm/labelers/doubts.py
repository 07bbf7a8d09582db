"""Settles whether a patch or chance made its tests fail. Every rerun is in the row's own order, from its first test."""

import threading
from collections import Counter
from collections.abc import Callable
from dataclasses import replace

from swerm.errors import Outage
from swerm.labelers.chance import FLAKY_TRIES, GOLD_TRIES, RUNS_TO_SEE_VARIATION, is_beyond_chance
from swerm.labelers.controls import with_flaky
from swerm.labelers.gold import shows_network_trouble
from swerm.labelers.outcomes import failed_in, merit, outcomes_of, resolved, some, unreached
from swerm.labelers.trial import Trial
from swerm.records import Control, Task, Verdict

# A rerun of a patch tells about three times as much as one of gold, which serves all the patches of its task.
PATCHES_THAT_SHARE_GOLD = 3
# Each patch under which a test varies buys at least this many more looks at gold.
MORE_GOLD_RUNS = 3

Rerun = Callable[[frozenset[str]], tuple[Verdict, Trial]]
"""Runs the patch again. The run may end at a failure of one of the given tests."""


class Unusable(Exception):
    """A rerun of the gold patch showed that the task cannot judge a patch."""


def _unmet(verdict: Verdict, trial: Trial, task: Task) -> set[str]:
    """The fail-to-pass tests that this run failed, apart from those that had no turn."""
    return set(task.fail_to_pass).intersection(verdict.failed) - unreached(trial, verdict.outcomes, task)


def is_in_doubt(verdict: Verdict, trial: Trial, task: Task) -> bool:
    """Whether chance could have made this run fail. A fail-to-pass test is steady, or its task would be unusable."""
    if trial.cut_off or trial.build_failed:
        return False
    return bool(verdict.failed) and not _unmet(verdict, trial, task)


class Doubts:
    """What the runs of one task say about its tests. Safe to call from many threads."""

    def __init__(
        self, task: Task, control: Control, run_gold: Callable[[], Trial], save: Callable[[Control], Control]
    ) -> None:
        self.control = control
        self._task, self._run_gold, self._save = task, run_gold, save
        self._gold_lock, self._lock = threading.Lock(), threading.Lock()
        self._held_by_gold: set[str] = set()
        """The tests that gold has held on this host and in this session. A stored control may be old."""
        self._varied: set[str] = set()
        """The tests that varied under some patch."""
        self._runs: Counter[str] = Counter()
        self._failures: Counter[str] = Counter()
        self._unsettled = 0

    def note_gold(self, trial: Trial) -> None:
        self._held_by_gold |= self.control.expected.keys() - set(failed_in(trial, self.control))

    def note_first_run(self, verdict: Verdict, in_doubt: bool) -> None:
        """Counts the first run of a patch, or the run of the unfixed code."""
        with self._lock:
            self._runs.update(name for name, cases in verdict.outcomes.items() if cases)
            self._failures.update(name for name in verdict.failed if verdict.outcomes[name])
            self._unsettled += in_doubt

    def settle(self, first: Verdict, run_patch: Rerun) -> Verdict:
        """The verdict of a patch whose first run is in doubt. Raises Outage or Unusable."""
        try:
            return self._settle([first], run_patch)
        finally:
            with self._lock:
                self._unsettled -= 1

    def _settle(self, runs: list[Verdict], run_patch: Rerun) -> Verdict:
        always_failed, ever_failed = set(runs[0].failed), set(runs[0].failed)
        inexcusable: set[str] = set()
        has_gold_held = False
        while always_failed:
            control = self._usable_control()
            suspects = [name for name in runs[-1].failed if name in always_failed]
            broken = [name for name in suspects if self._is_broken(name, runs, control)]
            if broken and not has_gold_held and (control.network or self._held_by_gold.isdisjoint(broken)):
                self._see_gold_hold(broken)
                has_gold_held = True
                continue  # Gold may have shown that a test is flaky, and that earns the patch more tries.
            if broken:
                return _unresolved(runs[-1], broken, f"in each of {len(_runs_of(broken[0], runs))} runs")
            if len(runs) > 1 and self._unsettled >= PATCHES_THAT_SHARE_GOLD and not self._any_varies(always_failed):
                self._rerun_gold(after=control.gold_runs)
                continue

            # Once one run has been whole, a suspect can lie anywhere, so the others must be whole too.
            verdict, trial = run_patch(frozenset(always_failed if runs[-1].stopped_early else ()))
            if trial.cut_off or not trial.applied:
                return verdict
            inexcusable |= _unmet(verdict, trial, self._task)
            failed = set(verdict.failed)
            failed_at_first_sight = {name for name in failed if not _runs_of(name, runs)}
            always_failed = always_failed.difference(verdict.outcomes.keys() - failed) | failed_at_first_sight
            ever_failed |= failed
            runs.append(verdict)
            has_gold_held = False
            with self._lock:
                self._varied |= ever_failed - always_failed
        return self._verdict_on_varying(runs, ever_failed, inexcusable)

    def _any_varies(self, names: set[str]) -> bool:
        return not (names.isdisjoint(self.control.flaky) and names.isdisjoint(self._varied))

    def _is_broken(self, name: str, runs: list[Verdict], control: Control) -> bool:
        """Whether the patch is to blame for a test that it has failed in all of these runs that reached it."""
        own = bool(runs[0].outcomes.get(name))  # The patch's own first run is among those counted.
        runs = _runs_of(name, runs)
        if self._any_varies({name}):
            return len(runs) >= FLAKY_TRIES
        other_runs, other_failures = self._runs[name] - own, self._failures[name] - own
        # Flaky tests come in groups. And with only the unfixed run beside it, no other patch could expose this one.
        wary = bool(control.flaky or self._varied) or other_runs <= 1
        return is_beyond_chance(len(runs), control.gold_runs, other_runs, other_failures, wary)

    def _verdict_on_varying(self, runs: list[Verdict], varying: set[str], inexcusable: set[str]) -> Verdict:
        """Each of these tests held in some run of the patch. That excuses a test only if it varies under gold too."""
        control = self._usable_control()
        enough = max(RUNS_TO_SEE_VARIATION, control.gold_runs + MORE_GOLD_RUNS)
        while (inexcusable or not varying.issubset(control.flaky)) and control.gold_runs < enough:
            self._rerun_gold(after=control.gold_runs)
            control = self._usable_control()
        steady = sorted(varying.difference(control.flaky) | inexcusable)
        if steady:
            shown = next(run for run in runs if steady[0] in run.failed)
            broken = [name for name in steady if name in shown.failed]
            return _unresolved(shown, broken, f"in some runs, and in none of gold's {control.gold_runs}")
        best = {name: max((run.outcomes[name] for run in _runs_of(name, runs)), key=merit) for name in varying}
        # The others only had no turn in some run.
        flaky = sorted(varying.difference(self._task.fail_to_pass))
        notes = tuple(f"{name} is flaky under the gold patch too, and held in another run" for name in flaky)
        return resolved(replace(runs[-1], outcomes=runs[-1].outcomes | best, notes=runs[-1].notes + notes))

    def _see_gold_hold(self, broken: list[str]) -> None:
        """A patch is blamed only for a test that gold can hold here and now."""
        for _ in range(GOLD_TRIES):
            with self._gold_lock:
                if not self.control.network and not self._held_by_gold.isdisjoint(broken):
                    return
                if not self._observe_gold().issuperset(broken):
                    return
        raise Outage("host", f"the gold patch now fails {some(broken)} too, which it held in the stored controls")

    def check_the_network(self) -> None:
        """Raises Outage if a service that the tests need is down."""
        with self._gold_lock:
            self._observe_gold()

    def _rerun_gold(self, after: int) -> None:
        """Another patch may have run gold since the caller counted its runs, and then that run serves both."""
        with self._gold_lock:
            if self.control.gold_runs == after:
                self._observe_gold()

    def _observe_gold(self) -> set[str]:
        return self._learn_from_gold(self._run_gold())

    def use_spare_gold_run(self, trial: Trial) -> None:
        """A run that was made for another purpose is evidence too. Raises Outage or Unusable."""
        if trial.broken or trial.cut_off or not failed_in(trial, self.control):
            self.note_gold(trial)
            return
        with self._gold_lock:
            self._learn_from_gold(trial)

    def _learn_from_gold(self, trial: Trial) -> set[str]:
        """Stores what a run of the gold patch shows, and returns the tests that it failed."""
        failed = set(failed_in(trial, self.control))
        unsteady = failed - unreached(trial, outcomes_of(trial, self.control), self._task)
        looks_like_an_outage = shows_network_trouble(trial.test_log) or not unsteady.isdisjoint(self._task.fail_to_pass)
        if self.control.network and failed and looks_like_an_outage:
            raise Outage("network", "the task's tests need it, and the gold patch fails too just now")
        self.note_gold(trial)
        counted = replace(self.control, gold_runs=self.control.gold_runs + 1)
        self.control = self._save(with_flaky(counted, self._task, failed, unsteady))
        self._usable_control()
        return failed

    def _usable_control(self) -> Control:
        control = self.control
        if control.unusable:
            raise Unusable(control.unusable)
        return control


def _runs_of(test: str, runs: list[Verdict]) -> list[Verdict]:
    """The runs that did not stop before this test."""
    return [run for run in runs if test in run.outcomes]


def _unresolved(run: Verdict, broken: list[str], when: str) -> Verdict:
    return replace(run, failed=tuple(broken), reason=f"{some(broken)}: failed {when}")
