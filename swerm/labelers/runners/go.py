"""`go test`, with -v or -json."""

import json
import re
import shlex
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from swerm.labelers.runners.base import Cases, Runner, plain_lines
from swerm.labelers.runners.languages import GO

# A test's own output can come first on the line, if it does not end its line.
_RESULT = re.compile(r"--- (PASS|FAIL|SKIP): (.+) \([^()]+\)$")
_STATUSES = {"pass": "PASSED", "fail": "FAILED", "skip": "SKIPPED"}
_HIDING = Path(__file__).with_suffix(".sh").read_text()


def _functions(tests: Collection[str]) -> list[str]:
    """What follows a slash is a subtest."""
    return sorted({test.partition("/")[0] for test in tests})


class GoTest(Runner):
    files = GO

    def read_log(self, log: str) -> Cases:
        cases = []
        for line in plain_lines(log):
            result = _RESULT.search(line)
            if line.startswith('{"Time"'):
                with suppress(ValueError, KeyError, TypeError):  # Most events are no test's result.
                    event = json.loads(line)
                    cases.append((str(event["Test"]), _STATUSES[event["Action"]]))
            elif result:
                cases.append((result[2], _STATUSES[result[1].lower()]))
        return cases

    def only(self, command: str, tests: Collection[str]) -> str | None:
        """A filter on the command line would override the one in GOFLAGS."""
        functions = _functions(tests)
        if "-run" in command or not functions or not all(map(str.isidentifier, functions)):
            return None
        option = shlex.quote(f" -run=^({'|'.join(functions)})$")
        return f'export GOFLAGS="$(go env GOFLAGS)"{option}\n{command}'

    def hiding_script(self, tests: Collection[str]) -> str:
        """Whole files go, since Go refuses a file with an import that nothing uses."""
        pattern = "|".join(filter(str.isidentifier, _functions(tests)))
        return _HIDING + shlex.join(["hide_tests", pattern]) if pattern else ""
