"""Finds the least that the gold patch needs: nothing, the install step, the network, or both."""

import re
from dataclasses import dataclass, field, replace

from swerm.errors import Outage
from swerm.labelers import building
from swerm.labelers.chance import GOLD_TRIES
from swerm.labelers.harness import Harness
from swerm.labelers.outcomes import NOT_FAILURES, failed_tests, merit, some, unreached
from swerm.labelers.trial import Mode, Trial
from swerm.recipe import Labelling
from swerm.records import Outcomes, Task
from swerm.support.masking import mask

_NETWORK_TROUBLE = re.compile(
    r"ConnectionError|ConnectTimeout|ReadTimeout|URLError|gaierror|name resolution|Network is unreachable"
    r"|Service (Temporarily )?Unavailable|Bad Gateway|Gateway Time|Too Many Requests|\b50[234] == 200"
    rf"|{building.NETWORK_TROUBLE}"
)


def shows_network_trouble(log: str) -> bool:
    return bool(_NETWORK_TROUBLE.search(log))


def _end_of_log(trial: Trial) -> str:
    """Where no test ran at all, this usually names the cause, such as a missing program."""
    words = " ".join(mask(trial.log[-10_000:]).split())
    return f". Its log ends: {words[-200:]}" if words else ""


def listed_tests(task: Task, settings: Labelling) -> tuple[str, ...]:
    """The tests that count."""
    return task.fail_to_pass + (task.pass_to_pass if settings.pass_to_pass else ())


@dataclass
class GoldRuns:
    """The runs of the gold patch in one mode."""

    harness: Harness
    settings: Labelling
    mode: Mode
    must_install: bool = False
    """Whether a failed install step is a fault even if the tests pass."""
    bytecode: bytes = b""
    """From the unfixed code's run. It is dropped unless the first run shows that it does no harm."""
    trials: list[Trial] = field(default_factory=list)
    best: Outcomes = field(default_factory=dict)
    """The best outcome of each listed test, over the runs that came to their end."""

    @property
    def listed(self) -> tuple[str, ...]:
        return listed_tests(self.harness.task, self.settings)

    @property
    def finished(self) -> list[Trial]:
        return [trial for trial in self.trials if trial.applied and not trial.broken and not trial.cut_off]

    def run(self) -> None:
        is_first = not self.finished
        mode = replace(self.mode, harvest=is_first and not self.bytecode, repeat=is_first, seeded=is_first)
        if is_first:
            mode = replace(mode, bytecode=self.bytecode)
        trial = self.harness.run_gold(mode, self.settings.max_seconds)
        if mode.probe and not trial.probed and "swerm_plugin" in trial.test_log:  # The command sets its own PYTHONPATH.
            self.mode = replace(self.mode, probe=False)
            return self.run()
        self.mode = replace(self.mode, shares_install=trial.shared_install)
        self._record(trial)
        if mode.bytecode and self.fault:
            self.bytecode, self.trials, self.best = b"", [], {}
            self.run()

    def _record(self, trial: Trial) -> None:
        self.trials.append(trial)
        if not trial.cut_off:
            seen = trial.seen
            for name in self.listed:
                if name in seen:
                    self.best[name] = max(self.best.get(name, seen[name]), seen[name], key=merit)

    @property
    def failing(self) -> list[str]:
        """The listed tests that failed in every run."""
        return [name for name, cases in self.best.items() if cases[-1] not in NOT_FAILURES]

    @property
    def varying(self) -> list[str]:
        """The listed tests that did worse in one run than in another."""
        worse = {name for trial in self.finished for name in failed_tests(trial.seen, self.best)}
        return [name for name in self.listed if name in worse]

    @property
    def unsteady(self) -> set[str]:
        """The fail-to-pass tests that did worse in a run in which they had their turn."""
        task, worse = self.harness.task, set()
        for trial in self.finished:
            seen = trial.seen
            worse |= set(failed_tests(seen, self.best)) - unreached(trial, seen, task)
        return worse.intersection(task.fail_to_pass)

    @property
    def cannot_start(self) -> bool:
        return bool(self.trials[-1].broken) or not self.trials[-1].applied

    @property
    def fault(self) -> str:
        """Why no patch can be held to these runs, if there is a reason."""
        task, last = self.harness.task, self.trials[-1]
        if self.cannot_start:
            return last.broken or "the gold patch does not fit"
        if not self.finished:
            return f"with the gold patch, {last.cut_off}"
        if self.must_install and all(trial.install_failed for trial in self.finished):
            return "the install step fails with the gold patch"
        if all(trial.build_failed for trial in self.finished):
            return "the build step fails with the gold patch" + _end_of_log(last)
        if self.failing:
            return f"the gold patch fails {some(self.failing)}"
        absent = [name for name in self.listed if name not in self.best]
        if set(absent) & set(task.fail_to_pass) or len(absent) > max(2, len(task.pass_to_pass) // 20):
            return f"the gold run lacks {some(absent)}" + ("" if last.seen else _end_of_log(last))
        skipped = [name for name in task.fail_to_pass if set(self.best[name]) == {"SKIPPED"}]
        return f"the gold run skips {some(skipped)}" if skipped else ""

    @property
    def shortfall(self) -> tuple[bool, int]:
        """Less is better: whether there is a fault, and then how many listed cases could not show that they pass."""
        if self.fault:
            return True, 0
        skips = sum(cases.count("SKIPPED") for cases in self.best.values())
        xfails = sum(self.best[name].count("XFAIL") for name in self.harness.task.fail_to_pass)
        return False, skips + xfails

    def may_run_again(self) -> bool:
        """A run that is cut off is slow to repeat, and seldom an accident twice."""
        cut_off = len(self.trials) - len(self.finished)
        return len(self.trials) < GOLD_TRIES and cut_off < 2 and not self.cannot_start


def _may_be_chance(runs: GoldRuns, failing_for_good: set[str]) -> bool:
    """A flaky fail-to-pass test makes the task unusable anyway, so only other tests get more tries."""
    failing = set(runs.failing)
    if runs.fault:
        failing |= runs.trials[-1].ended_in
    return bool(failing) and failing.isdisjoint([*failing_for_good, *runs.harness.task.fail_to_pass])


def _offline_unless_needed(online: GoldRuns, offline: GoldRuns) -> GoldRuns:
    """The network is given only if the same mode without it does worse every time."""
    while offline.shortfall > online.shortfall and offline.may_run_again():
        offline.run()
    return online if offline.shortfall > online.shortfall else offline


def _modes(harness: Harness, settings: Labelling, must_install: bool) -> list[Mode]:
    """The cheapest and most closed mode comes first."""
    plain, shared_install, own_install = Mode(), Mode(install=True, shares_install=True), Mode(install=True)
    if must_install:
        modes = [own_install]
    elif not harness.task.install:
        modes = [plain]
    elif harness.is_plain_python and harness.engine.isolates and not harness.gold.needs_install:
        modes = [plain, shared_install, own_install]
    else:
        modes = [plain, own_install]
    if settings.network == "when-needed":
        modes += [replace(mode, network=True) for mode in modes]
    return modes


def find_gold_mode(
    harness: Harness, settings: Labelling, must_install: bool = False, bytecode: bytes = b""
) -> GoldRuns:
    """The first mode in which the most listed tests run and hold. Raises Outage where the host may be at fault."""
    tried: list[GoldRuns] = []
    failing_for_good: set[str] = set()
    probe = True
    for mode in _modes(harness, settings, must_install):
        # Where the install step could not be shared, the mode that asked for that has run gold's own.
        if any(replace(runs.mode, probe=True) == mode for runs in tried):
            continue
        runs = GoldRuns(harness, settings, replace(mode, probe=probe), must_install, b"" if tried else bytecode)
        tried.append(runs)
        runs.run()
        while _may_be_chance(runs, failing_for_good) and runs.may_run_again():
            runs.run()
        if len(runs.trials) == GOLD_TRIES:
            failing_for_good.update(runs.failing, runs.trials[-1].ended_in)
        probe = runs.mode.probe
        if runs.cannot_start or runs.shortfall == (False, 0):
            break
    best = _best_of(tried)
    if best.mode.network:
        offline = [runs for runs in tried if not runs.mode.network and runs.mode.install == best.mode.install]
        return _offline_unless_needed(best, _best_of(offline))
    if best.fault:
        _raise_if_the_host_is_at_fault(harness, tried)
    return best


def _best_of(tried: list[GoldRuns]) -> GoldRuns:
    return min(tried, key=lambda runs: runs.shortfall)


def _raise_if_the_host_is_at_fault(harness: Harness, tried: list[GoldRuns]) -> None:
    last = tried[-1]
    if last.mode.network and shows_network_trouble(last.trials[-1].test_log):
        raise Outage("network", f"{last.fault}, and its log shows that a host could not be reached")
    for runs in tried:
        if runs.trials[-1].cut_off and harness.engine.images.emulates(harness.digest):
            raise Outage("image", f"{runs.fault}. It is built for another kind of processor, which this host emulates")
