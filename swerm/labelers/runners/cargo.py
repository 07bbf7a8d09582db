"""`cargo test`."""

import re

from swerm.labelers.runners.base import Cases, Runner, plain_lines
from swerm.labelers.runners.languages import RUST

_START = re.compile(r"test (.+?) \.\.\. ?(.*)")
_STATUSES = {"ok": "PASSED", "FAILED": "FAILED", "ignored": "SKIPPED"}
_DOCTEST_LINE = re.compile(r" \(line \d+\)")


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
