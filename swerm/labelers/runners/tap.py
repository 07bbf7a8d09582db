"""TAP, the Test Anything Protocol. It is read from new `.tap` files, or else from the log."""

import re
from collections.abc import Iterator

from swerm.labelers.runners.base import Cases, Runner, plain_lines
from swerm.labelers.runners.languages import ANY
from swerm.labelers.runners.report_files import gathering_probe
from swerm.records import Task

_RESULT = re.compile(r"\s*(ok|not ok)(?: +(\d+))?(?: +(.*))?")
_RESULT_AFTER_OUTPUT = re.compile(r"[^#]*?(not ok|ok) +(\d+)(?: +(.*))?")
_DIRECTIVE = re.compile(r"(?:^|\s)#\s*(skip|todo|time=).*", re.I)


def _status(result: str, directive: str) -> str:
    if result == "not ok":
        return "XFAIL" if directive == "todo" else "FAILED"
    return "SKIPPED" if directive == "skip" else "PASSED"


def _results(log: str) -> Iterator[re.Match[str]]:
    """Code that prints and does not end its line pushes a result along. Such a result must bear the next number."""
    next_number = "1"
    for line in plain_lines(log):
        found = _RESULT.fullmatch(line)
        if not found and "ok " in line:
            found = _RESULT_AFTER_OUTPUT.fullmatch(line)
            if found and found[2] not in ("1", next_number):
                continue
        if found:
            next_number = str(int(found[2] or next_number) + 1)
            yield found


class Tap(Runner):
    files = ANY

    def read_log(self, log: str) -> Cases:
        """A test is named by its description, or by its number if it has none."""
        cases = []
        for found in _results(log):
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
