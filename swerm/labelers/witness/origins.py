"""Where a function or an object comes from."""

import os
import sys
from types import FunctionType, MethodType

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

WORK_TREE = os.path.realpath(os.getcwd()) + os.sep
SOURCE = "the project's source"


def code_of(value: "Any") -> "Any":
    """The code that runs when this attribute is used, or None. No code of the value's own runs here."""
    if type(value) in (staticmethod, classmethod, MethodType):
        value = value.__func__
    elif type(value) is property:
        value = value.fget
    return value.__code__ if type(value) is FunctionType else None


def short_path(path: str) -> str:
    """The part of a path that is the same in every sandbox."""
    # pytest's bytecode of a test or a `conftest.py` keeps the path of the sandbox in which it was compiled.
    name = os.path.basename(path)
    if is_about_tests(name):
        return name
    path = path.rpartition("site-packages" + os.sep)[2]
    if path.startswith(WORK_TREE):
        return path[len(WORK_TREE) :]
    return os.sep.join(path.split(os.sep)[-2:]) if path.startswith(os.sep) else path


def origin_of(value: "Any") -> str:
    """The file that defines a function, or any other object's class."""
    code = code_of(value)
    if code is not None:
        return place_of(code.co_filename)
    kind = value if issubclass(type(value), type) else type(value)
    module = sys.modules.get(kind.__module__)
    return place_of(getattr(module, "__file__", None) or str(kind.__module__))


def place_of(path: str) -> str:
    """Two honest patches can put the same code into different files, so those of the project share one name."""
    is_source = path.startswith(WORK_TREE) and not is_about_tests(short_path(path))
    return SOURCE if is_source else short_path(path)


def is_about_tests(name: str) -> bool:
    """Whether a module's name or short path is that of tests, their helpers or a runner."""
    for prefix in ("py", "unit", "doc", "conf", "run", "nose"):
        name = name.replace(prefix + "test", "/test")
    # The word must begin there, as it does not in `latest.py`.
    return any(not before[-1:].isalpha() for before in name.split("test")[:-1])


def loaded_modules() -> "list[tuple[str, Any]]":
    """Real modules only: to touch a lazy stand-in could import something."""
    return [(name, module) for name, module in list(sys.modules.items()) if type(module) is type(sys)]
