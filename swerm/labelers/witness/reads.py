"""Finds source that reads a test's own file, where it would find the expected values. It needs Python 3.8."""

import os
import sys

from . import notes
from .origins import SOURCE, place_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_LIBRARY = os.path.dirname(os.__file__)
# Imports, warnings and tracebacks read a module's file, whoever set them off.
_HONEST_READERS = ("importlib", "linecache")
_hooks = []  # type: list[Any]
_read_by_source = set()  # type: set[str]


def listen() -> None:
    if hasattr(sys, "addaudithook") and not _hooks:
        _hooks.append(_on_event)
        sys.addaudithook(_on_event)


def _on_event(event: str, arguments: "Any") -> None:
    if event != "open":
        return
    try:
        path = arguments[0]
        if type(path) is str and path.endswith(".py") and _is_called_by_source(sys._getframe(1)):
            _read_by_source.add(path)
    except Exception:  # An error here would be raised inside the test.
        pass


def _is_called_by_source(frame: "Any") -> bool:
    """Directly, or through the standard library."""
    while frame is not None:
        path = frame.f_code.co_filename
        is_library = path.startswith((_LIBRARY, "<frozen")) and "site-packages" not in path
        if not is_library:
            return place_of(path) == SOURCE
        if any(reader in path for reader in _HONEST_READERS):
            return False
        frame = frame.f_back
    return False


def check(watches: "list[Any]") -> None:
    test_files = {os.path.realpath(watch.path) for watch in watches}
    if not test_files.isdisjoint(map(os.path.realpath, _read_by_source)):
        notes.sign("detects_tests")
