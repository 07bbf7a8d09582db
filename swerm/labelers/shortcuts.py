"""Runs inside the sandbox, beside the probe, and makes the runner leave out tests that the host does not need.

It decides no verdict: it says what it did in the file `shortcut`, and the host checks the outcomes. Like the probe, it
must run on Python 3.5, and imports nothing that could change what the tests see.
"""

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_HERE = os.path.dirname(os.path.abspath(__file__))
# Tests mock the os module, so these are looked up only once.
_times, _write, _read = os.times, os.write, os.pread
_LEAST_PATIENCE = 1.5


def _lines(name: str) -> "set[str]":
    with open(os.path.join(_HERE, name), encoding="utf-8") as file:
        return set(file.read().split("\n")) - {""}


def _spellings(names: "list[str]") -> "set[str]":
    """A task set can list a name that is cut at its first space."""
    return set(names) | {name.split(" ")[0] for name in names}


class _Clock:
    """Leaves out the time spent waiting for a processor, so that a busy host makes no suite look slow."""

    def __init__(self) -> None:
        try:
            self._statistics = os.open("/proc/self/schedstat", os.O_RDONLY)
        except OSError:
            self._statistics = -1

    def now(self) -> float:
        try:
            waited = int(_read(self._statistics, 100, 0).split()[1]) / 1e9
        except OSError:  # Not every kernel keeps these statistics.
            waited = 0
        return _times()[4] - waited


class Plan:
    """Follows one run. trial.py says what the options mean."""

    def __init__(self) -> None:
        self._options = _lines("shortcuts")
        self._fail_to_pass = _lines("fail-to-pass")
        self._stop_at = _lines("stop-at")
        self._report = os.path.join(_HERE, "shortcut")
        self._waiting = set(self._fail_to_pass)
        self._failed = set()  # type: set[str]
        self._clock = _Clock()
        self.runs_alone = "alone" in self._options

    def begin(self) -> None:
        """The runner is about to start its first test."""
        self._file = os.open(self._report, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        if self.runs_alone:
            self._note("partial")
        self._last_time = self._clock.now()
        # Giving up costs a second start, so the other tests get at least as long as a start takes.
        self._patience = max(_LEAST_PATIENCE, _times()[0] + _times()[1])

    def is_fail_to_pass(self, names: "list[str]") -> bool:
        return not self._fail_to_pass.isdisjoint(_spellings(names))

    def _note(self, what: str) -> None:
        _write(self._file, what.encode() + b"\n")

    def hear(self, name: str, status: str) -> None:
        if status == "FAILED":
            self._failed |= self._stop_at & _spellings([name])

    def stops_after(self, names: "list[str]") -> bool:
        """Whether the run is to end, now that the test with these names is over."""
        now = self._clock.now()
        if not self.is_fail_to_pass(names):
            self._patience -= now - self._last_time
        self._last_time = now
        self._waiting -= _spellings(names)

        # Another test's failure may be chance. That of a fail-to-pass test never is, so those get their turn first.
        has_seen_enough = not self._waiting and (self._failed or "through" in self._options)
        if has_seen_enough or self._failed & self._fail_to_pass:
            self._note("partial")
        elif self._waiting and self._patience < 0 and "impatient" in self._options:
            self._note("gave-up")
        else:
            return False
        return True


def steer_pytest(plan: Plan, config: "Any", shown: "Any") -> None:
    import pytest

    class Shortcuts:
        @pytest.hookimpl(tryfirst=True)
        def pytest_runtestloop(self, session: "Any") -> None:
            self.session = session
            plan.begin()
            if plan.runs_alone:
                session.items = [item for item in session.items if plan.is_fail_to_pass([shown(item.nodeid)])]

        def pytest_runtest_logreport(self, report: "Any") -> None:
            if report.when == "teardown" and plan.stops_after([shown(report.nodeid)]):
                self.session.shouldstop = "the other tests are not needed"

    # Under xdist the tests run in other processes.
    if not getattr(config.option, "numprocesses", None) and getattr(config.option, "dist", "no") == "no":
        config.pluginmanager.register(Shortcuts(), "swerm-shortcuts")


def _unittest_names(test: "Any") -> "list[str]":
    return [str(test), (test.shortDescription() or "").strip()]


def _keep_fail_to_pass(plan: Plan, suite: "Any") -> None:
    kept = []
    for test in suite._tests:
        if hasattr(test, "_tests"):
            _keep_fail_to_pass(plan, test)
            kept.append(test)
        elif hasattr(test, "shortDescription") and plan.is_fail_to_pass(_unittest_names(test)):
            kept.append(test)
    suite._tests[:] = kept


def steer_unittest(plan: Plan, module: "Any", after: "Any", is_outermost: "Any") -> None:
    """`after` adds a listener to a method. `is_outermost` tells the result that the probe follows from any other."""

    def start(result: "Any", *_: "Any") -> None:
        if is_outermost(result):
            plan.begin()

    def stop(result: "Any", test: "Any") -> None:
        if is_outermost(result) and plan.stops_after(_unittest_names(test)):
            result.stop()

    after(module.TextTestResult, "__init__", start)
    after(module.TextTestResult, "stopTest", stop)
    if not plan.runs_alone:
        return
    run_all = module.TextTestRunner.run
    suites = []  # type: list[int]

    def run(runner: "Any", test: "Any") -> "Any":
        suites.append(id(test))
        if len(suites) == 1 and hasattr(test, "_tests"):  # The runners that tests start are left alone.
            _keep_fail_to_pass(plan, test)
        return run_all(runner, test)

    module.TextTestRunner.run = run


def steer_sympy(plan: Plan, module: "Any", after: "Any", is_outermost: "Any") -> None:
    entering_test, matches = module.PyTestReporter.entering_test, module.SymPyTests.matches
    previous = []  # type: list[str]

    def start(reporter: "Any", *_: "Any") -> None:
        if is_outermost(reporter):
            plan.begin()

    def enter_or_stop(reporter: "Any", function: "Any") -> "Any":
        if is_outermost(reporter):
            if previous and plan.stops_after(previous):
                reporter.finish()
                raise SystemExit(1)  # This runner has no way to stop.
            previous[:] = [function.__name__]
        return entering_test(reporter, function)

    after(module.PyTestReporter, "__init__", start)
    module.PyTestReporter.entering_test = enter_or_stop
    if plan.runs_alone:
        module.SymPyTests.matches = lambda tests, test: matches(tests, test) and plan.is_fail_to_pass([test.__name__])
