"""Tests the patches of one task in one image, and keeps what they can share."""

import threading
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from swerm.diffs import BadDiff, parse_diff
from swerm.errors import Outage
from swerm.labelers.controls import ControlRuns, deadline, usual_mode
from swerm.labelers.doubts import Doubts, is_in_doubt
from swerm.labelers.gold import find_gold_mode
from swerm.labelers.harness import Harness
from swerm.labelers.outcomes import failed_in, judge
from swerm.labelers.screening import Screened
from swerm.labelers.trial import Mode, Trial
from swerm.recipe import Labelling
from swerm.records import Control, Verdict, fingerprint


@dataclass
class _Result:
    """What is known of the patches that are equal once their tests are dropped."""

    lock: threading.Lock = field(default_factory=threading.Lock)
    verdict: Verdict | None = None
    mode: Mode = field(default_factory=Mode)
    in_doubt: bool = False


def _effect(screened: Screened) -> str:
    return fingerprint(*sorted(change.text() for change in screened.changes))


class Tester:
    """Safe to call from many threads. The caller keeps the image on disk."""

    def __init__(
        self,
        harness: Harness,
        settings: Labelling,
        controls: ControlRuns,
        save: Callable[[Control], Control],
        counts: Counter[str],
    ) -> None:
        self.harness = harness
        self._settings, self._control, self._counts = settings, controls.control, counts
        self._usual = usual_mode(controls.control)
        self._doubts = Doubts(harness.task, controls.control, self._run_gold, save)
        self._lock = threading.Lock()
        self._results: dict[str, _Result] = {}
        self._bytecode: bytes | None = None if controls.control.warm else b""
        self._use_control_runs(controls)

    def _use_control_runs(self, controls: ControlRuns) -> None:
        for trial in controls.gold:
            self._doubts.note_gold(trial)
            if self._bytecode is None:
                self._bytecode = trial.bytecode
            if not failed_in(trial, self._control):
                self._results[_effect(self.harness.gold)] = _Result(verdict=judge(trial, self._control))
        if controls.unfixed:
            self._doubts.note_first_run(judge(controls.unfixed, self._control), in_doubt=False)

    def prepare_for(self, patches: int) -> None:
        """With stored controls, bytecode costs a gold run. It saves each patch about a second."""
        with self._lock:
            if self._bytecode is None and patches > max(3, self._control.seconds):
                trial = self.harness.run_gold(replace(self._usual, harvest=True), self._settings.max_seconds)
                self._doubts.use_spare_gold_run(trial)
                self._bytecode = trial.bytecode

    def test(self, patch: str, settle: bool) -> Verdict | None:
        """Unless told to settle it, gives None for a patch whose first run leaves a doubt. Raises Outage, Unusable."""
        try:
            changes = parse_diff(patch, self.harness.task.workdir)
        except BadDiff as error:
            return Verdict("unresolved", f"the patch does not apply: {error}")
        if not changes:
            return Verdict("unresolved", "the patch is not a diff" if patch.strip() else "the patch is empty")
        screened = self.harness.screen(changes)
        if screened.changes:
            verdict = self._shared_verdict(screened, settle)
        else:
            verdict = Verdict("unresolved", "nothing is left of the patch but tests and their settings", applied=True)
        if verdict is None:
            return None
        flags = tuple(sorted({*screened.flags, *verdict.flags}))
        return replace(verdict, notes=screened.notes + verdict.notes, flags=flags)

    def _shared_verdict(self, screened: Screened, settle: bool) -> Verdict | None:
        result = self._results.setdefault(_effect(screened), _Result())
        with result.lock:
            if result.verdict is not None and not result.in_doubt:
                self._counts["repeated"] += 1
                return result.verdict
            if result.verdict is None:
                result.verdict, trial, result.mode = self._first_run(screened)
                result.in_doubt = is_in_doubt(result.verdict, trial, self.harness.task)
                self._doubts.note_first_run(result.verdict, result.in_doubt)
            if result.in_doubt and not settle:
                return None
            if result.in_doubt:
                result.verdict = self._doubts.settle(result.verdict, lambda: self._run(screened, result.mode))
                result.in_doubt = False
            self._counts["tested"] += 1
            return result.verdict

    def _first_run(self, screened: Screened) -> tuple[Verdict, Trial, Mode]:
        usual = self._usual
        mode = replace(usual, bytecode=self._bytecode or b"")
        if screened.needs_install and self.harness.task.install and not usual.install:
            mode = replace(usual, install=True)
        verdict, trial = self._run(screened, replace(mode, seeded=True))
        if trial.install_failed and not usual.install and verdict.state == "unresolved":
            mode = self._mode_after_failed_install(screened)
            verdict, trial = self._run(screened, replace(mode, seeded=True))
        if mode.network and verdict.failed:  # The failure counts only if it comes again while the services are up.
            self._doubts.check_the_network()
            verdict, trial = self._run(screened, replace(mode, seeded=True))
        return verdict, trial, mode

    def _mode_after_failed_install(self, screened: Screened) -> Mode:
        """The fault may not be the patch's. Compiled code is tested the way in which the gold patch installs."""
        if not screened.compiles:
            return self._usual
        gold = find_gold_mode(self.harness, self._settings, must_install=True)
        if gold.fault:
            raise Outage("image", f"the patch changes compiled code, and {gold.fault}")
        return gold.mode

    def _run(self, screened: Screened, mode: Mode) -> tuple[Verdict, Trial]:
        seconds = self._settings.max_seconds
        if mode.install == self._usual.install:
            seconds = deadline(self._control, self._settings)
        trial = self.harness.run_patiently(screened.changes, mode, seconds)
        if trial.broken:
            raise Outage("image", f"{trial.broken}")
        if trial.cut_off:  # This is the patch's fault only if the host can still run gold to its end.
            self._run_gold()
        return judge(trial, self._control), trial

    def _run_gold(self) -> Trial:
        """A whole run of the gold patch, as patches get it."""
        mode = replace(self._usual, bytecode=self._bytecode or b"")
        trial = self.harness.run_patiently(self.harness.gold.changes, mode, deadline(self._control, self._settings))
        if trial.broken or trial.cut_off:
            raise Outage("host", f"with the gold patch too, {trial.broken or trial.cut_off}")
        return trial
