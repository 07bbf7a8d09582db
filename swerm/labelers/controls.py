"""Controls: the gold patch must resolve and the unfixed code must not. The gold run is what patches are held to."""

import re
from dataclasses import replace

from swerm.errors import Outage
from swerm.labelers.trial import Bench, Mode, Trial
from swerm.recipe import Labelling
from swerm.records import Control, Outcomes, Task

_BEST_FIRST = ("PASSED", "XFAIL", "SKIPPED")
_NETWORK_TROUBLE = re.compile(
    r"ConnectionError|ConnectTimeout|ReadTimeout|URLError|gaierror|name resolution|Network is unreachable"
    r"|Service (Temporarily )?Unavailable|Bad Gateway|Gateway Time|Too Many Requests|\b50[234] == 200"
)


def counted_tests(task: Task, pass_to_pass: bool) -> tuple[str, ...]:
    return task.fail_to_pass + (task.pass_to_pass if pass_to_pass else ())


def outcomes_of(trial: Trial, control: Control) -> Outcomes:
    """A test that the probe saw in the gold run counts only if the probe sees it again, whatever the log says."""
    from_log = set(control.from_log)
    return {name: (trial.logged if name in from_log else trial.probed).get(name, []) for name in control.expected}


def failed_tests(outcomes: Outcomes, expected: Outcomes) -> tuple[str, ...]:
    """The tests that do worse than under the gold patch. So a skip or an xfail holds only if gold has it too."""

    def holds(cases: list[str], gold: list[str]) -> bool:
        def at_least(statuses: list[str], level: int) -> int:
            return sum(status in _BEST_FIRST[:level] for status in statuses)

        no_more_failures = len(cases) - at_least(cases, 3) <= len(gold) - at_least(gold, 3)
        return no_more_failures and all(at_least(cases, level) >= at_least(gold, level) for level in (1, 2, 3))

    return tuple(name for name, gold in expected.items() if not holds(outcomes.get(name, []), gold))


def _some(names: list[str] | tuple[str, ...]) -> str:
    return names[0] + (f" and {len(names) - 1} more" if len(names) > 1 else "")


def describe_failures(failed: tuple[str, ...], outcomes: Outcomes) -> str:
    if not any(outcomes.values()):
        return "none of the listed tests ran"
    status = (outcomes[failed[0]] or ["did not run"])[-1].lower()
    return f"{_some(failed)}: {'failed' if status == 'passed' else status}"


def _gold_fault(task: Task, names: tuple[str, ...], gold: Trial) -> str:
    if gold.broken or gold.cut_off or not gold.applied:
        return gold.broken or (
            f"with the gold patch, {gold.cut_off}" if gold.cut_off else "the gold patch does not fit"
        )
    seen = gold.logged | gold.probed
    if failing := [name for name in names if name in seen and seen[name][-1] not in _BEST_FIRST]:
        return f"the gold patch fails {_some(failing)}"
    absent = [name for name in names if name not in seen]
    if set(absent) & set(task.fail_to_pass) or len(absent) > max(2, len(task.pass_to_pass) // 20):
        return f"the gold run lacks {_some(absent)}"
    return ""


def find_gold_mode(bench: Bench, settings: Labelling, installs: list[bool]) -> tuple[Mode, Trial, str]:
    """The least that the gold patch needs, in the order: nothing, the install step, the network, both."""
    names, changes = counted_tests(bench.task, settings.pass_to_pass), bench.screen(bench.screen.gold).changes
    probe, faults = True, []
    for network in [False, True] if settings.network == "when-needed" else [False]:
        for install in installs:
            mode = Mode(install, network, probe, harvest=not install)
            gold = bench.run(changes, mode, settings.max_seconds)
            if probe and not gold.probed and "swerm_plugin" in gold.test_log:  # The command sets its own PYTHONPATH.
                probe, mode = False, replace(mode, probe=False)
                gold = bench.run(changes, mode, settings.max_seconds)
            faults.append(_gold_fault(bench.task, names, gold))
            if installs == [True] and gold.install_failed:
                faults[-1] = "the install step fails with the gold patch"
            if not faults[-1] or gold.broken or not gold.applied:
                return mode, gold, faults[-1]
    if mode.network and _NETWORK_TROUBLE.search(gold.test_log):
        raise Outage(f"network: {faults[-1]}, and its log shows that a host could not be reached")
    return mode, gold, faults[0]


def deadline(control: Control, settings: Labelling) -> float:
    return min(settings.max_seconds, max(settings.min_seconds, 10 * control.seconds))


def run_controls(bench: Bench, settings: Labelling, blank: Control) -> tuple[Control, Trial]:
    """The control record and the gold run."""
    task, names = bench.task, counted_tests(bench.task, settings.pass_to_pass)
    mode, gold, fault = find_gold_mode(bench, settings, [False, True] if task.install else [False])
    if fault:
        return replace(blank, unusable=fault), gold
    seen = gold.logged | gold.probed
    control = replace(
        blank,
        install=mode.install,
        network=mode.network,
        seconds=gold.seconds,
        expected={name: seen[name] for name in names if name in seen},
        from_log=tuple(name for name in names if name in seen and name not in gold.probed),
        waived={name: "absent under both controls" for name in names if name not in seen},
    )
    mode = replace(mode, harvest=False)
    unfixed = bench.run([], replace(mode, bytecode=gold.bytecode), deadline(control, settings))
    failed = set(failed_tests(outcomes_of(unfixed, control), control.expected))
    if unfixed.broken:
        return replace(blank, unusable=unfixed.broken), gold
    if not unfixed.cut_off and failed.isdisjoint(task.fail_to_pass):
        return replace(blank, unusable="its fail-to-pass tests pass without a fix"), gold
    if lost := [name for name in control.waived if name in unfixed.logged | unfixed.probed]:
        return replace(blank, unusable=f"the gold run lacks {_some(lost)}"), gold
    for _ in range(settings.gold_runs - 1):
        again = bench.run(bench.screen(bench.screen.gold).changes, mode, settings.max_seconds)
        if flaky := failed_tests(outcomes_of(again, control), control.expected):
            return replace(blank, unusable=f"flaky: the gold patch only sometimes passes {_some(flaky)}"), gold
    return replace(control, warm=bool(gold.bytecode) and failed <= set(task.fail_to_pass)), gold
