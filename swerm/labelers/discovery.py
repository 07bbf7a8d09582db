"""Finds a task's tests where its row lists none: those that the gold patch makes pass, and those that it keeps so."""

from dataclasses import replace

from swerm.errors import Outage
from swerm.labelers.gold import shows_network_trouble
from swerm.labelers.harness import Harness
from swerm.labelers.runners import RUNNERS
from swerm.labelers.runners.python import PYTHON
from swerm.labelers.trial import Mode, Trial
from swerm.recipe import Labelling
from swerm.records import Control, Task


class NoTests(Exception):
    """No test tells the gold patch from the unfixed code."""


def _passed(trial: Trial, task: Task) -> set[str]:
    """The tests whose every case passed, each under one name."""
    seen = trial.probed or trial.logged
    aliases = {alias for name in seen for alias in RUNNERS[task.parser].other_names(name)}
    return {name for name, cases in seen.items() if name not in aliases and set(cases) == {"PASSED"}}


def _with_lists(task: Task, fail_to_pass: set[str], passing: set[str]) -> Task:
    files = set(task.test_files)
    if RUNNERS[task.parser].files is PYTHON:
        files |= {test.partition("::")[0] for test in passing if "::" in test}
    return replace(
        task,
        fail_to_pass=tuple(sorted(fail_to_pass)),
        pass_to_pass=tuple(sorted(passing - fail_to_pass)),
        test_files=tuple(sorted(files)),
    )


def _why_none_passed(gold: Trial) -> str:
    if gold.cut_off:
        return f"with the gold patch, {gold.cut_off}"
    if gold.build_failed:
        return "the build step fails with the gold patch"
    return "no test passes with the gold patch" if gold.seen else "the test command reports no test"


def find_tests(harness: Harness, settings: Labelling) -> Task:
    """The task with its lists, from the first mode in which the gold patch mends a test. Raises NoTests, Outage."""
    task, seconds = harness.task, settings.max_seconds
    networks = [False, True] if settings.network == "when-needed" else [False]
    installs = [False, True] if task.install else [False]
    reason = ""
    for mode in (Mode(install=install, network=network) for network in networks for install in installs):
        gold = harness.run_gold(mode, seconds)
        if gold.broken or not gold.applied:
            raise NoTests(gold.broken or "the gold patch does not fit")
        if mode.network and shows_network_trouble(gold.test_log) and not _passed(gold, task):
            raise Outage("network", "the gold patch passes no test, and its log shows that a host could not be reached")
        passing = set() if gold.cut_off else _passed(gold, task)
        if not passing:
            reason = reason or _why_none_passed(gold)
            continue
        mended = passing - _passed(harness.run_patiently([], mode, seconds), task)
        if mended:
            # A second run leaves out the tests that vary, and those whose names hold a time or an address.
            passing &= _passed(harness.run_gold(mode, seconds), task)
        if mended & passing:
            return _with_lists(task, mended & passing, passing)
        reason = "every test that the gold patch passes also passes without a fix"
    raise NoTests(f"the row lists no fail-to-pass test, and {reason}")


def with_found_tests(task: Task, control: Control) -> Task:
    """The task with the lists that its controls found. A task that has lists of its own is given back as it is."""
    if task.fail_to_pass or not control.found:
        return task
    return _with_lists(task, set(control.found), set(control.expected))
