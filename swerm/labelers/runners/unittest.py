"""unittest, and Django's runner, which is built on it."""

from swerm.labelers.runners.base import Cases, Runner
from swerm.labelers.runners.python import PYTHON, STARTUP_PROBE, read_records, tests_to_witness
from swerm.records import Task

_STATUSES = {"ok": "PASSED", "OK": "PASSED", "FAIL": "FAILED", "ERROR": "ERROR", "expected failure": "XFAIL"}


class Unittest(Runner):
    files = PYTHON

    def read_log(self, log: str) -> Cases:
        """`name ... ok`, where the name is a docstring's first line if there is one. Output can come between."""
        waiting = None
        for line in map(str.strip, log.split("\n")):
            name, dots, rest = line.rpartition(" ... ")
            if dots and (rest.strip() in _STATUSES or rest.startswith("skipped")):
                yield name, _STATUSES.get(rest.strip(), "SKIPPED")
                waiting = None
            elif dots or line.endswith(" ..."):
                waiting = line.split(" ...")[0]
            elif waiting and line in _STATUSES:
                yield waiting, _STATUSES[line]
                waiting = None

    def probe_files(self, task: Task) -> dict[str, bytes]:
        return STARTUP_PROBE | tests_to_witness(task)

    def read_probe(self, report: str) -> Cases:
        return read_records(report)
