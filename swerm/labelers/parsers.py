"""Reads test outcomes from logs and from the probe, under the names that the task sets list.

The listed names are the output of each set's own parser, not real test ids, so its quirks are kept.
"""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass

from swerm.records import Outcomes

Cases = Iterator[tuple[str, str]]
"""Pairs of a test's name and its status."""

_STATUS = "PASSED|FAILED|SKIPPED|ERROR|XFAIL"
_COLOUR = re.compile(r"\x1b?\[\d+m|\x1b\[[\d;]*m|[\x01-\x09\x0b-\x1f]")
_STATUS_FIRST = re.compile(rf"^(?:\[gw\d+\] (?:\[ *\d+%\] )?)?({_STATUS})(?:\[.*?\])? +(\S.*?)(?: - .*)?$", re.M)
_STATUS_LAST = re.compile(rf"^(?!{_STATUS}|\[gw)(\S+) +({_STATUS})(?: +[\[(].*)?$", re.M)
_UNITTEST = {"ok": "PASSED", "OK": "PASSED", "FAIL": "FAILED", "ERROR": "ERROR", "expected failure": "XFAIL"}


def _pytest(log: str) -> Cases:
    """Both of pytest's forms: `id STATUS` while it runs verbosely, then `STATUS id` in its summary."""
    log = _COLOUR.sub("", log)
    summary = [(name, status) for status, name in _STATUS_FIRST.findall(log)]
    summarised = {name for name, _ in summary}
    yield from ((name, status) for name, status in _STATUS_LAST.findall(log) if name not in summarised)
    yield from summary


def _unittest(log: str) -> Cases:
    """`name ... ok`, where the name is a docstring's first line if there is one. Output can come before the `ok`."""
    waiting = None
    for line in map(str.strip, log.split("\n")):
        name, dots, rest = line.rpartition(" ... ")
        if dots and (rest.strip() in _UNITTEST or rest.startswith("skipped")):
            yield name, _UNITTEST.get(rest.strip(), "SKIPPED")
            waiting = None
        elif dots or line.endswith(" ..."):
            waiting = line.split(" ...")[0]
        elif waiting and line in _UNITTEST:
            yield waiting, _UNITTEST[line]
            waiting = None


def _sympy(log: str) -> Cases:
    statuses = {"ok": "PASSED", "F": "FAILED", "E": "ERROR"}
    for name, status in re.findall(r"^ *(test_\S+) (?:.* )?(ok|F|E)(?: +\[(?:OK|FAIL)\])? *$", log, re.M):
        yield name, statuses[status]


def _cut(test: str) -> str:
    return test.split()[0]


def _cut_path_option(test: str) -> str:
    return re.sub(r"^([^\[]*\[)/(?!/)[^*]*(/[^/*]*\])$", r"\1\2", _cut(test))


def _cut_mouse_buttons(test: str) -> str:
    return _cut(test.replace("MouseButton.LEFT", "1").replace("MouseButton.RIGHT", "3"))


@dataclass(frozen=True)
class Parser:
    read_log: Callable[[str], Cases]
    listed_name: Callable[[str], str] = str

    @property
    def is_pytest(self) -> bool:
        return self.read_log is _pytest

    def _by_name(self, cases: Iterable[tuple[str, str]]) -> Outcomes:
        outcomes: Outcomes = {}
        for test, status in cases:
            for name in {test, self.listed_name(test)}:
                outcomes.setdefault(name, []).append(status)
        return outcomes

    def from_log(self, log: str) -> Outcomes:
        return self._by_name(self.read_log(log))

    def from_probe(self, records: str) -> Outcomes:
        cases: dict[str, tuple[str, str]] = {}
        for line in records.split("\n"):
            with suppress(ValueError, TypeError):  # A run that was killed can end in half a line.
                test, name, status = map(str, json.loads(line))
                if name.strip() and cases.get(test, ("", "PASSED"))[1] != "FAILED":  # A failure in any phase stands.
                    cases[test] = name, status
        # pytest's summary lists failures last, so a failure decides a name that several cases share.
        return self._by_name(sorted(cases.values(), key=lambda case: self.is_pytest and case[1] == "FAILED"))


_PYTEST = Parser(_pytest, _cut)
_OPTIONS = Parser(_pytest, _cut_path_option)
_V2 = Parser(_pytest, lambda test: _cut(_COLOUR.sub("", test)))
PARSERS = {
    **dict.fromkeys(["pytest", "pytest_verbose", "seaborn", "flask", "xarray", "astroid", "marshmallow"], _PYTEST),
    **dict.fromkeys(["pvlib", "pyvista", "sqlfluff"], _PYTEST),
    **dict.fromkeys(["pytest_options", "requests", "pylint", "pydicom"], _OPTIONS),
    **dict.fromkeys(["pytest_v2", "astropy", "scikit", "sphinx"], _V2),
    **dict.fromkeys(["unittest", "django"], Parser(_unittest)),
    "matplotlib": Parser(_pytest, _cut_mouse_buttons),
    "sympy": Parser(_sympy),
}
