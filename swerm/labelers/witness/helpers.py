"""Finds the tests' own functions, and their helpers, that are no longer what their files define.

These modules are imported along with the code under test, so there is no earlier state to remember.
"""

import os
import re
import time

from . import notes
from .origins import WORK_TREE, code_of, is_about_tests, loaded_modules, origin_of, short_path

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_STARTED = time.time()
# A function that follows a blank line or a colon has no decorator, so its name is bound to the function itself.
_DEFINITION = re.compile(rb"\nclass (\w+)|(?:\n|:)\r?\n(    )?def (\w+)\(")
_RUNNERS = ("pytest", "_pytest")


def _plain_functions(path: str) -> "list[tuple[str, str]]":
    """The class and the name of each function in the file that has no decorator. The class can be empty."""
    try:
        with open(path, "rb") as file:
            source = b"\n\n" + file.read()
    except OSError:
        return []
    functions = []
    current_class = b""
    for class_name, indent, name in _DEFINITION.findall(source):
        if class_name or not indent:
            current_class = class_name
        if name and bool(indent) == bool(current_class):
            functions.append((current_class.decode(), name.decode()))
    return functions


def _unwrapped(value: "Any") -> "Any":
    import inspect

    return inspect.unwrap(value) if code_of(value) else value


def _is_genuine(name: str, value: "Any") -> bool:
    if name.startswith("test"):
        # A decorator on a class wraps each of its tests, and the probe wraps the `test_` methods of SymPy's reporter.
        value = _unwrapped(value)
        if origin_of(value).endswith("swerm_probe.py"):
            return True
    code = code_of(value)
    return code is not None and code.co_name == name and is_about_tests(short_path(code.co_filename))


def _note_unless_genuine(owner: str, namespace: "Any", name: str) -> None:
    if name in namespace and not _is_genuine(name, namespace[name]):
        notes.sign("%s.%s is replaced from %s" % (owner, name, origin_of(namespace[name])))


def check(watches: "list[Any]") -> None:
    """Looks at the functions that the watched tests name, and at every assertion helper and test beside them."""
    names_used = {name for watch in watches for name in watch.names_used}
    test_files = {os.path.abspath(watch.path) for watch in watches}
    namespaces = {name: vars(module) for name, module in loaded_modules() if _may_hold_helpers(name, module)}
    helpers_used = set()
    for module, namespace in namespaces.items():
        path = os.path.abspath(namespace["__file__"])
        is_ours = path.startswith(WORK_TREE)
        for class_name, name in _plain_functions(path):
            is_assertion = name.lstrip("_").startswith("assert")
            if name in names_used and is_ours:
                test_files.add(path)
            if name in names_used and not class_name and (is_ours or is_assertion):
                helpers_used.add(name)
            if is_assertion or module == "doctest" or (is_ours and (name in names_used or name.startswith("test"))):
                owner = getattr(namespace.get(class_name), "__dict__", {}) if class_name else namespace
                _note_unless_genuine((module + "." + class_name).rstrip("."), owner, name)
    # A module that imports a helper holds it under a name of its own, which can be replaced too.
    importers = [watch.globals for watch in watches] + [namespaces.get("numpy.testing", {})]
    for namespace in importers:
        for name in helpers_used:
            _note_unless_genuine(str(namespace.get("__name__")), namespace, name)
    for path in test_files:
        if os.path.isfile(path) and os.stat(path).st_ctime > _STARTED:
            notes.sign("%s was rewritten while the tests ran" % short_path(path))


def _may_hold_helpers(name: str, module: "Any") -> bool:
    path = vars(module).get("__file__")
    if not isinstance(path, str) or not path.endswith(".py") or name.partition(".")[0] in _RUNNERS:
        return False
    return is_about_tests(short_path(path))
