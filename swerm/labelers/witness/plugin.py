"""The witness's hooks for pytest. Under xdist it also runs in the workers, since the tests do."""

import os

from . import begin, finish, hear, notes, remember, start
from .origins import SOURCE, code_of, place_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_DECIDING_HOOKS = (
    "pytest_collection_modifyitems",
    "pytest_runtestloop",
    "pytest_runtest_protocol",
    "pytest_runtest_call",
    "pytest_pyfunc_call",
    "pytest_runtest_makereport",
    "pytest_runtest_logreport",
)
_FOR_WORKERS = {
    "PYTHONPATH": (os.path.dirname(notes.FOLDER), os.pathsep),
    "PYTEST_PLUGINS": ("swerm_plugin", ","),
    "SWERM_WORKER": ("yes", ","),
}


def remember_the_runner() -> None:
    """Called as the plugin is imported, which is before any `conftest.py`."""
    import unittest  # noqa: F401

    remember()


def _show_to_workers() -> None:
    for variable, (ours, separator) in _FOR_WORKERS.items():
        os.environ[variable] = separator.join(filter(None, [ours, os.environ.get(variable)]))


def _hide_from_children() -> None:
    for variable, (ours, separator) in _FOR_WORKERS.items():
        others = [part for part in os.environ.pop(variable, "").split(separator) if part and part != ours]
        if others:
            os.environ[variable] = separator.join(others)


def _check_plugins(config: "Any") -> None:
    """Source has no business in the hooks that decide an outcome, unless the project is a plugin."""
    for name in _DECIDING_HOOKS:
        hook = getattr(config.hook, name)
        for implementation in hook.get_hookimpls() if hasattr(hook, "get_hookimpls") else ():
            code = code_of(implementation.function)
            place = place_of(code.co_filename) if code else "<no file>"
            if place.startswith((SOURCE, "<")):
                notes.sign("%s has a hook from %s" % (name, place))


def configure(config: "Any", is_outermost: bool) -> None:
    if not is_outermost and "SWERM_WORKER" not in os.environ:
        return
    import pytest

    _hide_from_children()
    start()
    shown = getattr(config, "cwd_relative_nodeid", str)

    class Witness:
        @pytest.hookimpl(hookwrapper=True)
        def pytest_runtest_call(self, item: "Any") -> "Any":
            if isinstance(item, pytest.Function):
                instance = getattr(item, "_testcase", None)
                begin([shown(item.nodeid)], item.name.partition("[")[0], str(item.fspath), instance)
            yield

        def pytest_runtest_logreport(self, report: "Any") -> None:
            is_whole_call = report.when == "call" and not hasattr(report, "context")  # A subtest has a context.
            if report.failed or (is_whole_call and report.passed):
                hear(shown(report.nodeid), report.outcome.upper())

        @pytest.hookimpl(hookwrapper=True)
        def pytest_runtestloop(self) -> "Any":
            yield
            _check_plugins(config)
            finish()

    class Workers:
        def pytest_xdist_setupnodes(self) -> None:
            _show_to_workers()

        @pytest.hookimpl(tryfirst=True)
        def pytest_collection(self) -> None:
            _hide_from_children()

    config.pluginmanager.register(Witness(), "swerm-witness")
    if hasattr(config.hook, "pytest_xdist_setupnodes"):
        config.pluginmanager.register(Workers(), "swerm-workers")
