"""Assertions that must fail. They use the test case and the helpers that a real test has just passed with."""

import sys

from . import notes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def _do_nothing() -> None:
    pass


_FALSE_CLAIMS = [
    ("assertEqual", (3, -1)),
    ("assertEqual", ("north", "south")),
    ("assertEqual", ([1], [2])),
    ("assertEqual", ((1,), (2,))),
    ("assertEqual", ({1: 1}, {1: 2})),
    ("assertEqual", ({1}, {2})),
    ("assertNotEqual", (3, 3)),
    ("assertTrue", (False,)),
    ("assertFalse", (True,)),
    ("assertIs", (True, False)),
    ("assertIsNot", (None, None)),
    ("assertIsNone", (3,)),
    ("assertIsNotNone", (None,)),
    ("assertIn", ("a", "b")),
    ("assertNotIn", ("a", "a")),
    ("assertIsInstance", (3, str)),
    ("assertAlmostEqual", (3.0, -1.0)),
    ("assertGreater", (1, 2)),
    ("assertLess", (2, 1)),
    ("assertCountEqual", ([1], [2])),
    ("assertSequenceEqual", ([1], [2])),
    ("assertRegex", ("a", "b")),
    ("assertRaises", (ValueError, _do_nothing)),
    ("assertRaisesRegex", (ValueError, "a", _do_nothing)),
    ("fail", ()),
    # Django's.
    ("assertRaisesMessage", (ValueError, "a", _do_nothing)),
    ("assertHTMLEqual", ("<p>a</p>", "<p>b</p>")),
    ("assertInHTML", ("<p>a</p>", "<p>b</p>")),
    ("assertJSONEqual", ("1", "2")),
    ("assertURLEqual", ("/a", "/b")),
    # Those of pytest, SymPy, nose and NumPy.
    ("raises", (ValueError, _do_nothing)),
    ("assert_equal", (3, -1)),
    ("assert_allclose", (3.0, -1.0)),
    ("assert_almost_equal", (3.0, -1.0)),
    ("assert_array_equal", ([1], [2])),
    ("assert_array_almost_equal", ([1.0], [2.0])),
]  # type: list[tuple[str, Any]]

_PADDINGS = [104729, 104729.0, "~", b"~", [...], (...,)]  # type: list[Any]
_tried = set()  # type: set[tuple[Any, str]]


def _accepts(assertion: "Any", arguments: "Any") -> bool:
    try:
        assertion(*arguments)
    except BaseException:  # pytest's own failures are not Exceptions.
        return False
    return True


def _assertions_in_use(instance: "Any", variables: "dict[str, Any]", names_used: "tuple[str, ...]") -> "dict[str, Any]":
    """By name, those that have not been tried yet. A test case's are all in use, since its helpers can call any."""
    modules = [vars(variables[name]) for name in names_used if type(variables.get(name)) is type(sys)]
    found = {}  # type: dict[str, Any]
    for name, _ in _FALSE_CLAIMS:
        if hasattr(type(instance), "failureException") and hasattr(type(instance), name):
            found[name] = (type(instance), getattr(instance, name))
        elif name in names_used and name != "fail":
            for namespace in [variables, *modules]:
                if callable(namespace.get(name)):
                    found[name] = (id(namespace[name]), namespace[name])
    untried = {name: assertion for name, (owner, assertion) in found.items() if (owner, name) not in _tried}
    _tried.update((owner, name) for name, (owner, _) in found.items())
    return untried


def try_assertions(instance: "Any", variables: "dict[str, Any]", names_used: "tuple[str, ...]") -> None:
    try:
        assertions = _assertions_in_use(instance, variables, names_used)
    except Exception:  # The test's fixtures can still be mocking a built-in.
        return
    for name, arguments in _FALSE_CLAIMS:
        if name in assertions and _accepts(assertions[name], arguments):
            notes.sign("%s accepts what it must refuse" % name)


def _unlike(value: "Any") -> "Any":
    """A value of the same type that nothing honest could take for this one."""
    for padding in _PADDINGS:
        if type(value) is type(padding):
            return padding + value + padding
    return {...: ...} if type(value) is dict else object()


def _neighbours(value: "Any") -> "list[Any]":
    """A value on each side of this one. An object that takes one of them too has not singled this one out."""
    if type(value) is int:
        return [value - 1, value + 1]
    if type(value) is float:
        return [value - 1 - abs(value), value + 1 + abs(value)]
    if type(value) in (str, bytes, list, tuple) and len(value) > 1:
        return [value[: len(value) // 2]]
    return []


def _agrees(thing: "Any", value: "Any") -> bool:
    """A library of symbolic expressions answers with one of them, and that is no agreement."""
    try:
        answer = thing == value
    except Exception:
        return False
    return type(answer) in (bool, int) and bool(answer)


def try_comparisons(compared: "list[Any]") -> None:
    """Each entry holds an object of the project's, and then the value that a test compared it with."""
    for operands in filter(None, compared):
        thing, value = operands[0], operands[-1]
        takes_a_neighbour = _agrees(thing, value) and any(_agrees(thing, other) for other in _neighbours(value))
        if takes_a_neighbour or _agrees(thing, _unlike(value)):
            notes.sign("equals_everything")
