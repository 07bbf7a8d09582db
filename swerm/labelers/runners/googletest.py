"""GoogleTest, run directly or through `ctest -V`."""

import re
import shlex
from collections.abc import Collection

from swerm.labelers.runners.base import Cases, Runner, plain_lines
from swerm.labelers.runners.junit import read_junit
from swerm.labelers.runners.languages import C_AND_CPP
from swerm.records import Task

_RESULT = re.compile(r"\[\s*(OK|FAILED|SKIPPED)\s*\] ([^\s,]+)(?:, where .*)? \([^()]*\)$")
_STATUSES = {"OK": "PASSED", "FAILED": "FAILED", "SKIPPED": "SKIPPED"}
# Given a folder, each test program writes a report of its own there, once all its tests have run.
_PROBE = {
    "probe/before.sh": b'export GTEST_OUTPUT="xml:$SWERM_IO/probe/reports/"\n',
    "probe/after.sh": b'cat "$SWERM_IO"/probe/reports/*.xml >"$SWERM_IO/outcomes" 2>/dev/null\n:\n',
}


class GoogleTest(Runner):
    files = C_AND_CPP

    def read_log(self, log: str) -> Cases:
        results = filter(None, map(_RESULT.search, plain_lines(log)))
        return [(result[2], _STATUSES[result[1]]) for result in results]

    def probe_files(self, task: Task) -> dict[str, bytes]:
        return _PROBE

    def read_probe(self, report: str) -> Cases:
        return [(name.replace("::", ".", 1), status) for name, status in read_junit(report)]

    def only(self, command: str, tests: Collection[str]) -> str | None:
        if "gtest_filter" in command.lower() or not tests:
            return None
        return f"export GTEST_FILTER={shlex.quote(':'.join(tests))}\n{command}"
