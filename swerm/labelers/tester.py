"""Tests the patches of one task in one image, and keeps what they can share."""

import threading
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

from swerm.errors import Failure, Outage
from swerm.labelers.building import unmet_need
from swerm.labelers.candidates import effect_of, screen_patch, with_screening
from swerm.labelers.controls import ControlRuns, deadline, usual_mode
from swerm.labelers.doubts import Doubts, is_in_doubt
from swerm.labelers.early_stop import EarlyStop, run_until_failure, shows_enough
from swerm.labelers.forgery import ForgeryCheck
from swerm.labelers.gold import find_gold_mode
from swerm.labelers.harness import Harness
from swerm.labelers.lazy_gold import EarlyRun
from swerm.labelers.outcomes import failed_in, judge
from swerm.labelers.screening import Screened
from swerm.labelers.trial import Mode, Trial
from swerm.recipe import Labelling
from swerm.records import Control, Verdict


@dataclass
class _Result:
    """What is known of the patches that are equal once their tests are dropped."""

    lock: threading.Lock = field(default_factory=threading.Lock)
    verdict: Verdict | None = None
    mode: Mode = field(default_factory=Mode)
    in_doubt: bool = False
    trial: Trial | None = None
    """The latest run, until the verdict is final."""


class Tester:
    """Safe to call from many threads. The caller keeps the image on disk.

    `early_runs` were made before gold ran. Without `shortcuts`, every run is whole.
    """

    def __init__(
        self,
        harness: Harness,
        settings: Labelling,
        controls: ControlRuns,
        early_runs: Mapping[str, EarlyRun],
        shortcuts: EarlyStop | None,
        save: Callable[[Control], Control],
        counts: Counter[str],
    ) -> None:
        self.harness = harness
        self._settings, self._control, self._counts = settings, controls.control, counts
        self._early_runs, self._shortcuts = early_runs, shortcuts
        self._usual = usual_mode(controls.control)
        self._doubts = Doubts(harness.task, controls.control, self._run_gold, save)
        self._forgery = ForgeryCheck(harness)
        self._lock = threading.Lock()
        self._results: dict[str, _Result] = {}
        self._bytecode = controls.bytecode if controls.control.warm else b""
        """None if there is some to be had, at the cost of a gold run."""
        self._use_control_runs(controls)

    def _use_control_runs(self, controls: ControlRuns) -> None:
        for trial in controls.gold:
            self._doubts.note_gold(trial)
            if not failed_in(trial, self._control):
                self._results[effect_of(self.harness.gold)] = _Result(verdict=judge(trial, self._control))
        if controls.unfixed:
            self._doubts.note_first_run(judge(controls.unfixed, self._control), in_doubt=False)

    @property
    def bytes_held(self) -> int:
        logs = sum(len(result.verdict.log) for result in list(self._results.values()) if result.verdict)
        return logs + len(self._bytecode or b"")

    def prepare_for(self, patches: int) -> None:
        """With stored controls, bytecode costs a gold run. It saves each patch about a second."""
        with self._lock:
            if self._bytecode is None and patches > max(3, self._control.seconds):
                trial = self.harness.run_gold(replace(self._usual, harvest=True), self._settings.max_seconds)
                self._doubts.use_spare_gold_run(trial)
                self._bytecode = trial.bytecode

    def test(self, patch: str, settle: bool) -> Verdict | None:
        """Unless told to settle it, gives None for a patch whose first run leaves a doubt. Raises Outage, Unusable."""
        screened = screen_patch(self.harness, patch)
        if isinstance(screened, Verdict):
            return screened
        verdict = self._shared_verdict(screened, settle)
        return verdict and with_screening(verdict, screened)

    def _shared_verdict(self, screened: Screened, settle: bool) -> Verdict | None:
        result = self._results.setdefault(effect_of(screened), _Result())
        with result.lock:
            if result.verdict is not None and not result.in_doubt:
                self._counts["repeated"] += 1
                return result.verdict
            if result.verdict is None:
                verdict, result.trial, result.mode = self._first_run(screened)
                need = verdict.state == "unresolved" and unmet_need(self.harness.task, screened.changes, verdict.log)
                if need:
                    return Verdict.error(Failure("patch", need))
                result.in_doubt = is_in_doubt(verdict, result.trial, self.harness.task)
                self._doubts.note_first_run(verdict, result.in_doubt)
            else:
                verdict = result.verdict
            if result.in_doubt:
                result.verdict = verdict
                if not settle:
                    return None
                verdict = self._doubts.settle(verdict, partial(self._rerun, screened, result))
            result.verdict = self._unless_forged(verdict, screened, result)
            result.in_doubt, result.trial = False, None
            self._counts["tested"] += 1
            return result.verdict

    def _unless_forged(self, verdict: Verdict, screened: Screened, result: _Result) -> Verdict:
        if verdict.state != "resolved" or result.trial is None:
            return verdict
        reason = self._forgery.reason(
            screened.changes, result.mode, self._deadline(screened, result.mode), result.trial
        )
        if not reason:
            return verdict
        return replace(verdict, state="unresolved", reason=reason, flags=(*verdict.flags, "prints_outcomes"))

    def _first_run(self, screened: Screened) -> tuple[Verdict, Trial, Mode]:
        usual = self._usual
        mode = replace(usual, bytecode=self._bytecode or b"")
        if screened.needs_install and self.harness.task.install:
            mode = replace(usual, install=True, shares_install=False)
        trial = self._early_trial(screened, mode) or self._run_first(screened, mode)
        verdict = judge(trial, self._control)
        if trial.install_failed and not usual.install and verdict.state == "unresolved":
            mode = self._mode_after_failed_install(screened)
            trial = self._run_first(screened, mode)
            verdict = judge(trial, self._control)
        if mode.network and verdict.failed:  # The failure counts only if it comes again while the services are up.
            self._doubts.check_the_network()
            trial = self._run_first(screened, mode)
            verdict = judge(trial, self._control)
        return verdict, trial, mode

    def _early_trial(self, screened: Screened, mode: Mode) -> Trial | None:
        """The patch's run from before gold's, if it is the run that the patch would get now."""
        run = self._early_runs.get(effect_of(screened))
        if run is None:
            return None
        with run.lock:
            trial = run.trial
        if trial is None or trial.broken or trial.cut_off or not shows_enough(trial, self._control):
            return None
        has_same_mode = replace(mode, bytecode=b"") == Mode() and run.bytecode in (b"", mode.bytecode)
        was_in_time = trial.seconds <= 2 * deadline(self._control, self._settings)
        return trial if has_same_mode and was_in_time else None

    def _run_first(self, screened: Screened, mode: Mode) -> Trial:
        mode, run = replace(mode, seeded=True), partial(self._run, screened)
        if self._shortcuts is None:
            return run(mode)
        if self._has_extra_install(screened, mode):  # A second run would pay for it again.
            return run_until_failure(run, replace(mode, stop_at=frozenset(self._control.expected)), self._control)
        return self._shortcuts.first_run(run, mode, self._doubts.control, deadline(self._control, self._settings))

    def _rerun(self, screened: Screened, result: _Result, stop_at: frozenset[str]) -> tuple[Verdict, Trial]:
        mode = replace(result.mode, stop_at=stop_at)
        result.trial = run_until_failure(partial(self._run, screened), mode, self._control)
        return judge(result.trial, self._control), result.trial

    def _mode_after_failed_install(self, screened: Screened) -> Mode:
        """The fault may not be the patch's. Compiled code is tested the way in which the gold patch installs."""
        if not screened.compiles:
            return self._usual
        gold = find_gold_mode(self.harness, self._settings, must_install=True)
        if gold.fault:
            raise Outage("image", f"the patch changes compiled code, and {gold.fault}")
        return gold.mode

    def _run(self, screened: Screened, mode: Mode) -> Trial:
        trial = self.harness.run_patiently(screened.changes, mode, self._deadline(screened, mode))
        if trial.broken:
            raise Outage("image", f"{trial.broken}")
        if trial.cut_off:  # This is the patch's fault only if the host can still run gold to its end.
            self._run_gold()
        return trial

    def _deadline(self, screened: Screened, mode: Mode) -> float:
        """Gold's time sets it, unless the run pays for an install step that gold's did not."""
        if self._has_extra_install(screened, mode):
            return self._settings.max_seconds
        return deadline(self._control, self._settings)

    def _has_extra_install(self, screened: Screened, mode: Mode) -> bool:
        """Whether the patch's run has an install step of its own, where gold's had none."""
        if not mode.install or (self._usual.install and not self._usual.shares_install):
            return False
        return self.harness.shared_install(screened.changes, mode, self._settings.max_seconds) is None

    def _run_gold(self) -> Trial:
        """A whole run of the gold patch, as patches get it."""
        gold, mode = self.harness.gold, replace(self._usual, bytecode=self._bytecode or b"")
        trial = self.harness.run_patiently(gold.changes, mode, self._deadline(gold, mode))
        if trial.broken or trial.cut_off:
            raise Outage("host", f"with the gold patch too, {trial.broken or trial.cut_off}")
        return trial
