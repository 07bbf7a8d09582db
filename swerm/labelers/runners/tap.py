"""TAP, the Test Anything Protocol. It is read from new `.tap` files, or else from the log."""

import re

from swerm.labelers.runners.base import Cases, Runner, plain_lines
from swerm.labelers.runners.languages import ANY
from swerm.labelers.runners.report_files import gathering_probe
from swerm.records import Task

_RESULT = re.compile(r"\s*(ok|not ok)(?: +(\d+))?(?: +(.*))?")
_DIRECTIVE = re.compile(r"(?:^|\s)#\s*(skip|todo|time=).*", re.I)


def _status(result: str, directive: str) -> str:
    if result == "not ok":
        return "XFAIL" if directive == "todo" else "FAILED"
    return "SKIPPED" if directive == "skip" else "PASSED"


class Tap(Runner):
    files = ANY

    def read_log(self, log: str) -> Cases:
        """A test is named by its description, or by its number if it has none."""
        cases = []
        for found in filter(None, map(_RESULT.fullmatch, plain_lines(log))):
            result, number, description = found.groups("")
            description = description.removeprefix("- ")
            directive = _DIRECTIVE.search(description)
            kind = directive[1].lower() if directive else ""
            name = _DIRECTIVE.sub("", description).strip() or number
            if name:
                cases.append((name, _status(result, kind)))
            if kind in ("skip", "todo"):  # swebench takes a directive for a part of the name.
                cases.append((description, _status(result, "")))
        return cases

    def other_names(self, test: str) -> set[str]:
        """swebench keeps the dash that most runners put before a name. Runners escape `#` in names."""
        return {f"- {test}", test.replace("\\#", "#")} - {test}

    def probe_files(self, task: Task) -> dict[str, bytes]:
        return gathering_probe(task, ".tap", "^(not )?ok")

    def read_probe(self, report: str) -> Cases:
        return self.read_log(report)
