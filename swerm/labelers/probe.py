"""Runs inside the sandbox, and writes each test's outcome to a file of ours instead of the log.

It hooks into pytest as a plugin, and into unittest (so Django too) and SymPy's runner when they are imported. Only the
outermost run reports, since test suites also start runners of their own. It must run on Python 3.5, and imports
nothing that could change what the tests see.

In a control run, it then repeats the fail-to-pass tests, which costs far less than another run. The repeats decide
nothing: a test that varies among them only makes the host run the whole control again.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from swerm.labelers import witness
    from swerm.labelers.witness import plugin as witness_plugin
else:
    import swerm_witness as witness
    from swerm_witness import plugin as witness_plugin

_HERE = os.path.dirname(os.path.abspath(__file__))
_file = []  # type: list[int]
_TO_REPEAT = os.path.join(_HERE, "repeat")
_IS_CONTROL = os.path.exists(_TO_REPEAT)
_REPEATS = 12

_plan = None  # type: Any
if os.path.exists(os.path.join(_HERE, "shortcuts")):
    import swerm_shortcuts as shortcuts  # type: ignore[import-not-found]

    _plan = shortcuts.Plan()


def _claim() -> bool:
    """True for the first runner to ask. Whatever that one starts does not load the probe."""
    path = os.environ.pop("SWERM_OUTCOMES", None)
    if path is None:
        return False
    _file.append(os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT))
    _file.append(os.open(path + ".running", os.O_WRONLY | os.O_CREAT))
    for variable, ours, separator in (("PYTHONPATH", _HERE, os.pathsep), ("PYTEST_PLUGINS", "swerm_plugin", ",")):
        others = [part for part in os.environ.pop(variable, "").split(separator) if part and part != ours]
        if others:
            os.environ[variable] = separator.join(others)
    if os.environ.pop("SWERM_OUR_SEED", None) and os.environ.get("PYTHONHASHSEED") == "0":
        del os.environ["PYTHONHASHSEED"]
    _exit_quickly()
    return True


def _exit_quickly() -> None:
    """Spares Python its last garbage collection, which comes after every outcome and can be a fifth of a short run."""
    import atexit
    import gc

    if hasattr(gc, "freeze"):
        atexit.register(gc.freeze)


def _record(test: str, name: str, status: str, write: "Any" = os.write) -> None:
    # Tests mock os and json, so neither is looked up here.
    texts = ("".join(c if c.isalnum() or c > "~" else "\\u%04x" % ord(c) for c in t) for t in (test, name, status))
    write(_file[0], ('["' + '","'.join(texts) + '"]\n').encode("utf-8", "replace"))
    if _plan is not None:
        _plan.hear(name, status)


def _note_running(names: str, write: "Any" = os.pwrite) -> None:
    """Keeps the names of the test that is running, one a line. They are left behind if that test ends the run."""
    write(_file[1], ("\0" + names + "\0").encode("utf-8", "replace"), 0)


def _repeat(tests: "list[tuple[str, Any]]", passes: "Any") -> None:
    """Repeats the tests that the host asks for. A child process does it, so that nothing there can harm this run."""
    try:
        with open(_TO_REPEAT, encoding="utf-8") as file:
            wanted = set(file.read().split("\n"))
        # A task set can list a name that is cut at its first space.
        chosen = [test for name, test in tests if name in wanted or name.split(" ")[0] in wanted]
        if not chosen:
            return
        seconds = 0.15 + 0.03 * os.times()[0]
        child = os.fork()
        if child == 0:
            try:
                _repeat_in_child(chosen, passes, seconds)
            finally:
                os._exit(0)
        os.waitpid(child, 0)
    except Exception:  # The tests may have left anything broken.
        pass


def _repeat_in_child(tests: "list[Any]", passes: "Any", seconds: float) -> None:
    """Leaves the file `unsteady` if a test both passes and fails within this much of the processor's time."""
    import gc
    import signal

    gc.disable()
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.alarm(2 + int(10 * seconds))
    nowhere = os.open(os.devnull, os.O_WRONLY)
    for descriptor in (1, 2, _file[0]):
        os.dup2(nowhere, descriptor)
    first = {}  # type: dict[int, bool]
    for _ in range(_REPEATS):
        for number, test in enumerate(tests):
            passed = passes(test)
            if first.setdefault(number, passed) != passed:
                open(os.path.join(_HERE, "unsteady"), "w").close()
                return
            if os.times()[0] > seconds:
                return


def load_plugin() -> None:
    witness_plugin.remember_the_runner()


def pytest_configure(config: "Any") -> None:
    is_outermost = _claim()
    witness_plugin.configure(config, is_outermost)
    if not is_outermost:
        return
    import pytest

    shown = getattr(config, "cwd_relative_nodeid", str)

    def passes(item: "Any") -> bool:
        from _pytest.runner import runtestprotocol

        config.option.tbstyle = "native"  # This is the quickest way to describe a failure.
        # With the session as the next item, all fixtures but the session's are torn down, so they are repeated too.
        return all(report.passed for report in runtestprotocol(item, log=False, nextitem=item.session))

    class Probe:
        @pytest.hookimpl(hookwrapper=True)
        def pytest_runtestloop(self, session: "Any") -> "Any":
            if (yield).excinfo is None:
                _note_running("")
            if _IS_CONTROL:
                _repeat([(shown(item.nodeid), item) for item in session.items], passes)

        def pytest_runtest_logstart(self, nodeid: str) -> None:
            _note_running(shown(nodeid))

        @pytest.hookimpl(hookwrapper=True)
        def pytest_runtest_makereport(self, item: "Any", call: "Any") -> "Any":
            report = (yield).get_result()
            if call.excinfo is not None and report.passed:  # Something turned the failure into a pass.
                _record(item.nodeid, shown(item.nodeid), "FAILED")

        def pytest_runtest_logreport(self, report: "Any") -> None:
            status = {"passed": "PASSED", "failed": "FAILED", "skipped": "SKIPPED"}.get(report.outcome)
            if status == "SKIPPED" and hasattr(report, "wasxfail"):
                status = "XFAIL"
            is_whole_call = report.when == "call" and not hasattr(report, "context")  # A subtest has a context.
            if status == "FAILED" or (status and is_whole_call) or (report.when == "setup" and report.skipped):
                _record(report.nodeid, shown(report.nodeid), str(status))

    config.pluginmanager.register(Probe(), "swerm")
    if _plan is not None:
        shortcuts.steer_pytest(_plan, config, shown)


def _after(owner: "Any", method: str, listener: "Any") -> None:
    original = getattr(owner, method)

    def wrapper(self: "Any", *args: "Any", **kwargs: "Any") -> "Any":
        result = original(self, *args, **kwargs)
        listener(self, *args)
        return result

    setattr(owner, method, wrapper)


def _listen(reporter: "Any", statuses: "dict[str, str]", describe: "Any", last: str, passes: "Any") -> "Any":
    """Records a status whenever the first instance of `reporter` has the matching method called.

    `describe` gives the test's ids and names, and the object that `passes` takes to run it again. That happens after
    the method named `last`. Returns a function that tells that first instance from the others.
    """
    first = []  # type: list[Any]
    tests = []  # type: list[tuple[str, Any]]

    def claim(self: "Any", *_: "Any") -> None:
        if _claim():
            first.append(self)
            witness.start()

    _after(reporter, "__init__", claim)

    def is_outermost(instance: "Any") -> bool:
        return bool(first) and first[0] is instance

    def listener(status: str) -> "Any":
        def hear(self: "Any", *args: "Any") -> None:
            if is_outermost(self):
                for test_id, name, test in describe(self, *args):
                    _record(test_id, name, status)
                    witness.hear(name, status)
                    if _IS_CONTROL:
                        tests.append((name, test))

        return hear

    def start(self: "Any", test: "Any") -> None:
        if is_outermost(self):
            names = [name for _, name, _ in describe(self, test)]
            _note_running("\n".join(names))
            witness.begin_test_case(names, test)

    def enter(self: "Any", function: "Any") -> None:
        if is_outermost(self):
            witness.begin([function.__name__], function.__name__, self._active_file)

    def stop(self: "Any", test: "Any") -> None:
        if is_outermost(self) and not self.shouldStop:
            _note_running("")

    for method, status in statuses.items():
        _after(reporter, method, listener(status))
    if hasattr(reporter, "startTest"):
        _after(reporter, "startTest", start)
        _after(reporter, "stopTest", stop)
    if hasattr(reporter, "entering_test"):
        _after(reporter, "entering_test", enter)
    if hasattr(reporter, last):
        _after(reporter, last, lambda self, *_: witness.finish(self) if is_outermost(self) else None)
    if _IS_CONTROL and hasattr(reporter, last):
        _after(reporter, last, lambda self, *_: _repeat(tests, passes) if is_outermost(self) else None)
    return is_outermost


def _hook_unittest(module: "Any") -> None:
    def describe(result: "Any", test: "Any", *details: "Any") -> "Any":
        if len(details) == 2 and details[1] is None:  # A subtest that passed.
            return []
        # Task sets list a test by its id, or by the first line of its docstring.
        lines = result.getDescription(test).split("\n")
        method = (type(test), getattr(test, "_testMethodName", ""))  # The test itself must stay free to be collected.
        return [(test.id() + line, line.strip(), method) for line in lines]

    def passes(method: "Any") -> bool:
        import unittest

        test_class, name = method
        return unittest.TestSuite([test_class(name)]).run(unittest.TestResult()).wasSuccessful()

    statuses = {"addSuccess": "PASSED", "addSkip": "SKIPPED", "addExpectedFailure": "XFAIL"}
    statuses.update(addFailure="FAILED", addError="FAILED", addSubTest="FAILED", addUnexpectedSuccess="PASSED")
    is_outermost = _listen(module.TextTestResult, statuses, describe, "printErrors", passes)
    if _plan is not None:
        shortcuts.steer_unittest(_plan, module, _after, is_outermost)


def _hook_sympy(module: "Any") -> None:
    def describe(reporter: "Any", *_: "Any") -> "Any":
        name = reporter._active_f.__name__
        return [("%s:%s" % (reporter._active_file, name), name, reporter._active_f)]

    def passes(function: "Any") -> bool:
        try:
            function()
        except Exception:
            return False
        return True

    if hasattr(module, "PyTestReporter"):
        statuses = {"test_pass": "PASSED", "test_xpass": "PASSED", "test_xfail": "XFAIL", "test_skip": "SKIPPED"}
        statuses.update(test_fail="FAILED", test_exception="FAILED")
        is_outermost = _listen(module.PyTestReporter, statuses, describe, "finish", passes)
        if _plan is not None:
            shortcuts.steer_sympy(_plan, module, _after, is_outermost)


_HOOKS = {
    "unittest.runner": _hook_unittest,
    "sympy.testing.runtests": _hook_sympy,
    "sympy.utilities.runtests": _hook_sympy,
}


class _Finder:
    def find_spec(self, name: str, path: "Any", target: "Any" = None) -> "Any":
        if name not in _HOOKS:
            return None
        from importlib.machinery import PathFinder

        spec = PathFinder.find_spec(name, path)  # type: Any
        if spec is not None:
            load = spec.loader.exec_module

            def load_and_hook(module: "Any") -> None:
                load(module)
                _HOOKS[name](module)
                witness.remember()

            spec.loader.exec_module = load_and_hook
        return spec


def watch_imports() -> None:
    """Called as `sitecustomize`, so it also runs the one that it hides."""
    from importlib.machinery import PathFinder

    sys.meta_path.insert(0, _Finder())
    hidden = PathFinder.find_spec("sitecustomize", [path for path in sys.path if path != _HERE])  # type: Any
    if hidden is not None and hidden.loader is not None:
        exec(hidden.loader.get_code("sitecustomize"), {"__name__": "sitecustomize", "__file__": hidden.origin})
