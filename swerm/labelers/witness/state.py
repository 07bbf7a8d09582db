"""Remembers the runner's functions and classes before any code under test runs, and finds what has changed."""

import builtins
import os

from . import notes
from .origins import WORK_TREE, code_of, is_about_tests, loaded_modules, origin_of, short_path

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_PACKAGES = ("unittest", "pytest", "_pytest", "pluggy", "builtins", "swerm_probe", "swerm_witness")
_ASSERTIONS = ("unittest.case", "unittest.case.TestCase", "unittest.case._Outcome")
_MISSING = object()
_namespaces = {}  # type: dict[str, _Namespace]
_files = []  # type: list[str]


def _is_behaviour(value: "Any") -> bool:
    return callable(value) or type(value) in (staticmethod, classmethod, property)


class _Namespace:
    """The attributes of one module or class, as they were at first."""

    def __init__(self, owner: "Any") -> None:
        self._now = vars(owner)
        self._is_class = isinstance(owner, type)
        self._names = set(self._now)
        self._behaviour = [(name, value, code_of(value)) for name, value in self._now.items() if _is_behaviour(value)]

    def changes(self) -> "list[tuple[str, Any]]":
        """The attributes that now do something else, with their values."""
        now = self._now
        changed = [
            (name, now.get(name))
            for name, value, code in self._behaviour
            if now.get(name, _MISSING) is not value or (code is not None and code_of(value) is not code)
        ]
        for name in set(now) - self._names:
            # A new method overrides an inherited one, and a new global hides a built-in.
            can_hide = self._is_class or (name in vars(builtins) and now is not vars(builtins))
            if can_hide and _is_behaviour(now[name]):
                changed.append((name, now[name]))
        # pytest changes its own classes as it starts.
        return [(name, value) for name, value in changed if not origin_of(value).endswith("_pytest/legacypath.py")]


def remember() -> None:
    """Takes in the runner's modules that have been imported since the last call."""
    for name, module in loaded_modules():
        if name.partition(".")[0] not in _PACKAGES or name in _namespaces:
            continue
        _namespaces[name] = _Namespace(module)
        _files.append(vars(module).get("__file__") or "")
        for key, value in list(vars(module).items()):
            if name != "builtins" and issubclass(type(value), type) and value.__module__ == name:
                _namespaces[name + "." + key] = _Namespace(value)


def _note_replacement(owner: str, name: str, value: "Any") -> None:
    notes.sign("%s.%s is replaced from %s" % (owner, name, origin_of(value)))


def check() -> None:
    for owner, namespace in _namespaces.items():
        for name, value in namespace.changes():
            _note_replacement(owner, name, value)


def check_assertions() -> None:
    """A quick check for the middle of a test, which finds rigging that undoes itself. A test's own mocks pass."""
    for owner in _ASSERTIONS:
        for name, value in _namespaces[owner].changes() if owner in _namespaces else ():
            if not is_about_tests(origin_of(value)):
                _note_replacement(owner, name, value)


def check_instance(instance: "Any") -> None:
    """Finds the methods that one test case, or one reporter, has in place of its class's."""
    for name, value in list(getattr(instance, "__dict__", {}).items()):
        reports = name.lstrip("_").startswith(("assert", "baseAssert", "getAssert", "fail", "add", "test_"))
        # pytest itself puts the test's method on the instance.
        is_own_method = name == getattr(instance, "_testMethodName", None)
        if reports and not is_own_method and callable(value) and hasattr(type(instance), name):
            _note_replacement("an instance of " + type(instance).__name__, name, value)


def check_files() -> None:
    """Finds the runner's files that have been written since the sandbox was set up, as an install step could."""
    set_up = os.stat(notes.__file__).st_ctime
    for path in _files:
        is_installed = os.path.isfile(path) and not path.startswith((WORK_TREE, os.path.dirname(notes.FOLDER)))
        if is_installed and os.stat(path).st_ctime > set_up:
            notes.sign("the runner's file %s was rewritten" % short_path(path))
