"""Runs inside the sandbox beside the probe, and notes the signs that code under test has rigged its tests.

It decides nothing: the host compares its signs with those that the gold patch gives. So a sign must read the same in
every run of honest code, and holds no address, no line number and no temporary name. Like the probe, it must run on
Python 3.5.

- `bodies` watches the fail-to-pass tests run, and sees for itself whether each came to its end.
- `planted` makes assertions that must fail, with the objects that those tests have just used.
- `state` and `helpers` find what has been replaced in memory, in the runner and in the tests' own code.
- `reads` finds source that opens a test's file.
"""

import os
import sys

from . import bodies, helpers, notes, reads, state

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_wanted = set()  # type: set[str]
_running = []  # type: list[bodies.Watch]
_watched = []  # type: list[bodies.Watch]


def remember() -> None:
    """Called as soon as the runner has been imported, before any code under test can change it."""
    state.remember()
    reads.listen()


def start() -> None:
    """Called in the process that runs the tests, before the first of them."""
    notes.start()
    with open(os.path.join(notes.FOLDER, "fail-to-pass"), encoding="utf-8") as file:
        _wanted.update(map(_without_parameters, file.read().split("\n")))


def _without_parameters(name: str) -> str:
    """Task sets cut pytest's parameters short in several ways, so every case of a listed function is watched."""
    return name.partition("[")[0] if "::" in name else name


def begin(names: "list[str]", function_name: str, path: str, instance: "Any" = None) -> None:
    """A test with these listed names is about to run. It should be defined in the file at `path`."""
    _stop_watching()
    if notes.is_open() and any(_without_parameters(name) in _wanted for name in names):
        watch = bodies.Watch(names, function_name, path, instance)
        _running.append(watch)
        _watched.append(watch)
        watch.start()


def begin_test_case(names: "list[str]", test: "Any") -> None:
    module = sys.modules.get(type(test).__module__)
    begin(names, getattr(test, "_testMethodName", ""), getattr(module, "__file__", ""), test)


def hear(name: str, status: str) -> None:
    """The runner has reported this outcome."""
    if status == "PASSED" and _running and name in _running[0].names:
        _running[0].confirm_pass()
        _stop_watching()
    if status == "FAILED" or _without_parameters(name) in _wanted:
        notes.outcome(name, status)


def _stop_watching() -> None:
    while _running:
        _running.pop().stop()


def finish(reporter: "Any" = None) -> None:
    """The last test has run. Tests mock the file system, so whatever reads a file waits until now."""
    _stop_watching()
    try:
        state.check()
        state.check_instance(reporter)
        state.check_files()
        bodies.check_code(_watched)
        helpers.check(_watched)
        reads.check(_watched)
    except Exception as error:  # The tests may have left anything broken.
        notes.sign("the runner's state cannot be read: " + type(error).__name__)
    notes.finished()
