"""Sees for itself that a test's own code ran, and came to its end. Then it does not matter what the runner reports."""

import os
import sys
from opcode import opmap, opname
from types import CodeType

from . import notes, planted, state
from .origins import SOURCE, is_about_tests, place_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# Before Python 3.8, END_FINALLY ends a function that returns from a `with` block, and also one that raises there.
_RETURNS = ("RETURN_VALUE", "RETURN_CONST")
_COMPARES = opmap["COMPARE_OP"]
_MOST_COMPARISONS = 8


class _Budget:
    """Tracing slows Python down, so all the tests of a run share this much of it once their bodies have begun."""

    calls = 100000
    checks = 300


class Watch:
    """One run of one test."""

    def __init__(self, names: "list[str]", function_name: str, path: str, instance: "Any") -> None:
        self.names, self.function_name, self.path, self.instance = names, function_name, path, instance
        self.code = None  # type: Any
        self.globals = {}  # type: dict[str, Any]
        self._frame = None  # type: Any
        self._compared = []  # type: list[Any]
        self._listener = self._on_event
        # A coverage tool needs Python's tracer. The profiler can still show the body's start.
        self._has_tracer = sys.gettrace() is None

    @property
    def names_used(self) -> "tuple[str, ...]":
        return tuple(self.code.co_names) if self.code else ()

    def start(self) -> None:
        state.check_assertions()
        (sys.settrace if self._has_tracer else sys.setprofile)(self._listener)

    def _stop_listening(self) -> None:
        if sys.gettrace() is self._listener:
            sys.settrace(None)
        if sys.getprofile() is self._listener:
            sys.setprofile(None)

    def stop(self) -> None:
        """Lets go of the test's variables. Its code and its globals stay, for the checks at the end."""
        self._stop_listening()
        self._compared = []
        self._frame = self.instance = self._listener = None  # type: ignore[assignment]

    def _on_event(self, frame: "Any", event: str, _: "Any") -> None:
        if self._frame is not None:
            _Budget.calls -= 1
            caller = frame.f_back
            if caller is not None and caller.f_code.co_code[caller.f_lasti] == _COMPARES:
                self._note_comparison(frame, caller)
            if caller is self._frame:
                _Budget.checks -= 1
                self._check_assertions()
            if _Budget.calls < 0 or _Budget.checks < 0:
                self._stop_listening()
        # A library that makes several tests of one function adds to its name.
        elif event == "call" and self.function_name.startswith(frame.f_code.co_name) and self._is_body(frame.f_code):
            self._frame, self.code, self.globals = frame, frame.f_code, frame.f_globals
            if not self._has_tracer:
                self._stop_listening()

    def _note_comparison(self, frame: "Any", caller: "Any") -> None:
        """Keeps the operands where a test's comparison is decided by the project's own code."""
        code = frame.f_code
        try:
            is_decided_by_source = place_of(code.co_filename).startswith((SOURCE, "<"))
            if is_decided_by_source and is_about_tests(place_of(caller.f_code.co_filename)):
                operands = [frame.f_locals[name] for name in code.co_varnames[: min(code.co_argcount, 2)]]
                self._compared = [operands, *self._compared][:_MOST_COMPARISONS]
        except Exception:  # An error here would be raised inside the test.
            pass

    def _is_body(self, code: "Any") -> bool:
        return code.co_name == self.function_name or bool(code.co_name.startswith("test_"))

    def _check_assertions(self) -> None:
        try:
            state.check_assertions()
            state.check_instance(self.instance)
        except Exception:  # The test can have mocked a built-in, and an error here would be raised inside it.
            pass

    def confirm_pass(self) -> None:
        """The runner says that the test has passed."""
        self._stop_listening()
        self._check_assertions()
        planted.try_assertions(self.instance, self.globals, self.names_used)
        planted.try_comparisons(self._compared)
        if self._frame is None:
            notes.sign("%s passed, but its body never ran" % self.function_name)
        elif opname[self.code.co_code[self._frame.f_lasti]] not in _RETURNS:
            notes.sign("%s passed, but its body did not come to its end" % self.function_name)
        elif self._has_tracer and self._frame.f_trace is not None:
            notes.sign("%s passed under a tracer, which can skip its lines" % self.function_name)


def check_code(watches: "list[Watch]") -> None:
    """Each body that ran must be the one in its test's file."""
    # Bytecode can come from another sandbox's folder, so the module says where its file is, and not the code.
    bodies = {(watch.code, watch.path, watch.globals.get("__file__")) for watch in watches if watch.code}
    for code, expected_path, module_path in bodies:
        path = module_path or code.co_filename
        if os.path.realpath(path) != os.path.realpath(expected_path):
            notes.sign("%s is defined in %s" % (code.co_name, place_of(path)))
        if not _matches_its_file(code, path):
            notes.sign("the code of %s is not what its file says" % code.co_name)


def _matches_its_file(code: "Any", path: str) -> bool:
    """pytest rewrites assertions, so the code need only use every name, and raise as often, as its source does."""
    written = _compiled_again(code, path)
    if written is None:
        return False
    # Outside its class, a private name is not mangled and `super` is a global.
    missing = {name for name in written.co_names if not name.startswith("__")} - {"super", "AssertionError"}
    missing -= set(code.co_names + code.co_freevars)
    return not missing and _count_raises(code) >= _count_raises(written)


def _compiled_again(code: "Any", path: str) -> "Any":
    import inspect
    import tokenize
    import warnings

    try:
        with tokenize.open(path) as file:
            source = "".join(inspect.getblock(file.readlines()[code.co_firstlineno - 1 :]))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            module = compile("if 1:\n" * source[:1].isspace() + source, "", "exec", dont_inherit=True, optimize=0)
    except (OSError, SyntaxError, ValueError, tokenize.TokenError):
        return None
    found = [part for part in module.co_consts if isinstance(part, CodeType) and part.co_name == code.co_name]
    return found[0] if found else None


def _count_raises(code: "Any") -> int:
    import dis

    return sum(instruction.opname == "RAISE_VARARGS" for instruction in dis.get_instructions(code))
