"""Jest. Task sets list a test by its own title, without those of the `describe` blocks around it."""

import json
import re
from contextlib import suppress
from pathlib import Path

from swerm.labelers.runners.base import Cases, Runner, plain_lines
from swerm.labelers.runners.languages import JAVASCRIPT
from swerm.records import Task

_RESULT = re.compile(r"\s*([✓✕○])\s(.+?)(?:\s\(\d+(?:\.\d+)?\s*m?s\))?")
_MARKS = {"✓": "PASSED", "✕": "FAILED", "○": "SKIPPED"}
_STATUSES = {"passed": "PASSED", "failed": "FAILED"}
_PROBE = {
    "probe/jest.cjs": Path(__file__).with_name("jest.cjs").read_bytes(),
    "probe/before.sh": Path(__file__).with_name("jest.sh").read_bytes(),
    "probe/after.sh": b'cat "$SWERM_IO"/probe/report-*.json >"$SWERM_IO/outcomes" 2>/dev/null\n:\n',
}


class Jest(Runner):
    files = JAVASCRIPT

    def read_log(self, log: str) -> Cases:
        results = filter(None, map(_RESULT.fullmatch, plain_lines(log)))
        return [(result[2].strip(), _MARKS[result[1]]) for result in results]

    def probe_files(self, task: Task) -> dict[str, bytes]:
        return _PROBE

    def read_probe(self, report: str) -> Cases:
        """Each start of Jest leaves one JSON document."""
        cases, rest = [], report.strip()
        with suppress(ValueError, KeyError, TypeError, RecursionError):
            while rest:
                document, end = json.JSONDecoder().raw_decode(rest)
                rest = rest[end:].lstrip()
                for file in document["testResults"]:
                    for test in file["assertionResults"]:
                        cases.append((str(test["title"]).strip(), _STATUSES.get(test["status"], "SKIPPED")))
        return cases
