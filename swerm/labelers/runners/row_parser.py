"""A parser that comes with a task's row, as in SWE-bench-Live. It is a stranger's code, and runs only in the sandbox.

The row's command leaves the text to parse in $SWERM_IO/printed.
"""

import json
from contextlib import suppress
from pathlib import Path

from swerm.labelers.runners.base import Cases, Runner
from swerm.labelers.runners.languages import ANY
from swerm.records import Task

_STATUSES = {"pass": "PASSED", "fail": "FAILED", "error": "ERROR", "skip": "SKIPPED"}
_SCRIPT = Path(__file__).with_suffix(".sh").read_bytes()


class RowParser(Runner):
    files = ANY

    def read_log(self, log: str) -> Cases:
        return ()

    def probe_files(self, task: Task) -> dict[str, bytes]:
        return {"probe/parser.py": task.parser_source.encode(), "probe/after.sh": _SCRIPT}

    def read_probe(self, report: str) -> Cases:
        """As in the official harness, a status need only contain its word."""
        with suppress(ValueError, AttributeError, RecursionError):
            for name, said in json.loads(report).items():
                known = (status for word, status in _STATUSES.items() if word in said.lower())
                yield name, next(known, "ERROR")
