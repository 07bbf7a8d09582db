"""`cargo test`."""

import re
import shlex
from collections.abc import Collection
from pathlib import Path

from swerm.labelers.runners.base import Cases, Runner, plain_lines
from swerm.labelers.runners.languages import RUST

_START = re.compile(r"test (.+?) \.\.\. ?(.*)")
_STATUSES = {"ok": "PASSED", "FAILED": "FAILED", "ignored": "SKIPPED"}
_DOCTEST_LINE = re.compile(r" \(line \d+\)")
_HIDING = Path(__file__).with_suffix(".sh").read_text()


class Cargo(Runner):
    files = RUST

    def read_log(self, log: str) -> Cases:
        """Where output is not captured, a test's own comes between its name and its result.

        A doctest's name loses its line number, which any patch to the file can move.
        """
        cases, waiting = [], None
        for line in map(str.strip, plain_lines(log)):
            start = _START.match(line)
            if start:
                waiting, line = _DOCTEST_LINE.sub("", start[1]), start[2]
            result = line.partition(",")[0]  # The reason for ignoring a test follows a comma.
            if waiting and result in _STATUSES:
                cases.append((waiting, _STATUSES[result]))
                waiting = None
        return cases

    def listed_name(self, test: str) -> str:
        return test.removesuffix(" - should panic")

    def hiding_script(self, tests: Collection[str]) -> str:
        """A doctest stays, since it is the documentation of the code."""
        functions = {self.listed_name(test).rpartition("::")[2] for test in tests}
        pattern = "|".join(sorted(filter(str.isidentifier, functions)))
        return _HIDING + shlex.join(["hide_tests", pattern]) if pattern else ""
