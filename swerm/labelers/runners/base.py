"""What every test runner offers."""

import re
from collections.abc import Collection, Iterable
from typing import Protocol

from swerm.labelers.runners.files import Files
from swerm.records import Outcomes, Task

Cases = Iterable[tuple[str, str]]
"""Pairs of a test's name and its status: PASSED, FAILED, ERROR, SKIPPED or XFAIL."""

_ESCAPE_CODE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_LONGEST_LINE = 2000


def plain_lines(log: str) -> list[str]:
    """The lines of a log, without colours. They are cut far beyond any test's name, which keeps patterns quick."""
    return [line[:_LONGEST_LINE].rstrip() for line in _ESCAPE_CODE.sub("", log).split("\n")]


def failures_last(cases: Cases) -> Cases:
    """The last case decides whether a name that several cases share has failed."""
    return sorted(cases, key=lambda case: case[1] in ("FAILED", "ERROR"))


class Runner(Protocol):
    """A runner subclasses this, and needs only `files` and `read_log`.

    Code under test can print anything into the log. So a runner that can report through a file has a probe, which
    makes it do so. A test that the probe reports for the gold patch counts only if the probe reports it again.
    """

    files: Files

    def read_log(self, log: str) -> Cases:
        """The outcomes in what the test command printed."""

    def listed_name(self, test: str) -> str:
        """The name under which task sets list this test. Their parsers can cut a name short."""
        return test

    def other_names(self, test: str) -> set[str]:
        """Every name besides its own under which a task may list this test."""
        return {self.listed_name(test)} - {test}

    def lacks(self) -> str:
        """What must be installed before this runner can read anything, if something must."""
        return ""

    def probe_files(self, task: Task) -> dict[str, bytes]:
        """Files for $SWERM_IO. `probe/before.sh` is sourced before the test command, and `probe/after.sh` after it.

        Together they leave the runner's own report in the file $SWERM_IO/outcomes.
        """
        return {}

    def read_probe(self, report: str) -> Cases:
        """The outcomes in the file that the probe left."""
        return ()

    def only(self, command: str, tests: Collection[str]) -> str | None:
        """A command that runs these listed tests and fewer of the others, or None if there is none."""
        return None

    def hiding_script(self, tests: Collection[str]) -> str:
        """A script that takes these listed tests out of the repository, where their names do not give their files."""
        return ""

    def from_log(self, log: str) -> Outcomes:
        return self._by_name(self.read_log(log))

    def from_probe(self, report: str) -> Outcomes:
        return self._by_name(self.read_probe(report))

    def _by_name(self, cases: Cases) -> Outcomes:
        outcomes: Outcomes = {}
        for test, status in cases:
            for name in {test, *self.other_names(test)}:
                outcomes.setdefault(name, []).append(status)
        return outcomes
