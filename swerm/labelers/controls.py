"""Controls: the gold patch must resolve and the unfixed code must not. The gold run is what patches are held to."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from swerm.errors import Outage
from swerm.labelers.chance import RUNS_TO_SEE_VARIATION
from swerm.labelers.gold import GoldRuns, find_gold_mode, shows_network_trouble
from swerm.labelers.harness import Harness
from swerm.labelers.outcomes import failed_in, some
from swerm.labelers.rigging import honest_signs
from swerm.labelers.trial import Mode, Trial
from swerm.recipe import Labelling
from swerm.records import Control, Task


@dataclass(frozen=True)
class ControlRuns:
    """A new control, with the runs that made it. There are none for a task that is unusable."""

    control: Control
    gold: tuple[Trial, ...] = ()
    unfixed: Trial | None = None
    bytecode: bytes | None = None
    """What patches may use. None where it was not kept."""


@dataclass(frozen=True)
class HeadStart:
    """A run of the unfixed code that was made before gold's, with no install step and no network."""

    unfixed: Trial
    bytecode: bytes


def deadline(control: Control, settings: Labelling) -> float:
    return min(settings.max_seconds, max(settings.min_seconds, 10 * control.seconds))


def usual_mode(control: Control) -> Mode:
    probe = len(control.from_log) < len(control.expected)
    return Mode(install=control.install, shares_install=control.shares_install, network=control.network, probe=probe)


def with_flaky(control: Control, task: Task, varying: Iterable[str], unsteady: set[str]) -> Control:
    """Adds tests that varied under the gold patch, or that a flaky test kept from running.

    The `unsteady` ones had their turn and did worse. A fail-to-pass test among those makes the task unusable.
    """
    needed = [name for name in task.fail_to_pass if name in unsteady]
    if needed:
        return replace(control, unusable=f"flaky: the gold patch only sometimes passes {some(needed)}")
    return replace(control, flaky=tuple(sorted({*control.flaky, *varying})))


def run_controls(
    harness: Harness, settings: Labelling, blank: Control, head_start: HeadStart | None = None
) -> ControlRuns:
    """Raises Outage."""
    gold = find_gold_mode(harness, settings, bytecode=head_start.bytecode if head_start else b"")
    if not gold.fault:
        _repeat_gold(gold)
    if gold.fault:
        return ControlRuns(replace(blank, unusable=gold.fault))
    control = _control_from(gold, blank)
    if control.unusable:
        if control.network and any(shows_network_trouble(trial.test_log) for trial in gold.trials):
            raise Outage("network", f"{control.unusable}, and its log shows that a host could not be reached")
        return ControlRuns(control)
    bytecode = gold.bytecode or gold.finished[0].bytecode
    if head_start and _serves_as_control(head_start.unfixed, gold, control):
        unfixed, warm = head_start.unfixed, bool(bytecode)
    else:
        unfixed, warm = _run_unfixed(harness, settings, control, bytecode)
    fault = _unfixed_fault(harness, settings, control, unfixed)
    if fault:
        return ControlRuns(replace(blank, unusable=fault))
    control = replace(control, warm=warm, honest_signs=honest_signs(gold.finished, unfixed))
    return ControlRuns(control, tuple(gold.finished), unfixed, bytecode if warm else b"")


def _serves_as_control(unfixed: Trial, gold: GoldRuns, control: Control) -> bool:
    """Whether a run of the unfixed code that came before gold's tells all that another would."""
    must_try_golds_bytecode = bool(gold.finished[0].bytecode)
    must_look_for_waived_tests = bool(control.waived) and unfixed.partial
    return gold.mode == Mode() and not (unfixed.cut_off or must_try_golds_bytecode or must_look_for_waived_tests)


def _repeat_gold(gold: GoldRuns) -> None:
    """As often as the settings ask, and for longer where the probe saw a fail-to-pass test vary."""
    wanted = gold.settings.gold_runs
    if gold.finished[0].unsteady:
        wanted = max(wanted, RUNS_TO_SEE_VARIATION)
    while len(gold.trials) < wanted and not gold.unsteady:
        gold.run()


def _control_from(gold: GoldRuns, blank: Control) -> Control:
    probed = {name for trial in gold.finished for name in trial.probed}
    control = replace(
        blank,
        install=gold.mode.install,
        shares_install=gold.mode.shares_install,
        network=gold.mode.network,
        seconds=gold.finished[0].seconds,
        expected={name: gold.best[name] for name in gold.listed if name in gold.best},
        from_log=tuple(name for name in gold.listed if name in gold.best and name not in probed),
        waived={name: "absent under both controls" for name in gold.listed if name not in gold.best},
        gold_runs=len(gold.finished),
    )
    return with_flaky(control, gold.harness.task, gold.varying, gold.unsteady)


def _run_unfixed(harness: Harness, settings: Labelling, control: Control, bytecode: bytes) -> tuple[Trial, bool]:
    """The run of the unfixed code, and whether it shows that the gold run's bytecode does no harm."""
    mode, seconds = replace(usual_mode(control), repeat=True, seeded=True), deadline(control, settings)
    fail_to_pass = set(harness.task.fail_to_pass)
    if not bytecode:
        return harness.run_patiently([], mode, seconds), False
    warm = harness.run([], replace(mode, bytecode=bytecode), seconds)
    flaky = set(control.flaky) - fail_to_pass
    failed = set(failed_in(warm, control)) - flaky
    if failed >= fail_to_pass and not warm.cut_off:
        return warm, failed == fail_to_pass
    # The bytecode may carry the fix, so the run that counts is one without it.
    cold = harness.run_patiently([], mode, seconds)
    failed_cold = set(failed_in(cold, control)) - flaky
    return cold, not warm.cut_off and failed == failed_cold


def _unfixed_fault(harness: Harness, settings: Labelling, control: Control, unfixed: Trial) -> str:
    if unfixed.broken:
        return unfixed.broken
    fail_to_pass = set(harness.task.fail_to_pass)
    failed = fail_to_pass.intersection(failed_in(unfixed, control))
    if not failed and not unfixed.cut_off:
        return "its fail-to-pass tests pass without a fix"
    seen = unfixed.seen
    lost = [name for name in control.waived if name in seen]
    if lost:
        return f"the gold run lacks {some(lost)}"
    for _ in range(RUNS_TO_SEE_VARIATION - 1 if unfixed.unsteady else 0):
        again = harness.run_patiently([], usual_mode(control), deadline(control, settings))
        varying = failed ^ fail_to_pass.intersection(failed_in(again, control))
        if varying:
            return f"flaky: the unfixed code only sometimes fails {some(sorted(varying))}"
    return ""
