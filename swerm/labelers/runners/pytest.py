"""pytest. Task sets list the output of their own parsers, not real test ids, so those parsers' quirks are kept."""

import re
import shlex
from collections.abc import Callable, Collection

from swerm.labelers.runners.base import Cases, Runner, failures_last
from swerm.labelers.runners.python import PLUGIN_PROBE, PYTHON, read_records, tests_to_witness
from swerm.records import Task

_STATUS = "PASSED|FAILED|SKIPPED|ERROR|XFAIL"
_COLOUR = re.compile(r"\x1b?\[\d+m|\x1b\[[\d;]*m|[\x01-\x09\x0b-\x1f]")
_STATUS_FIRST = re.compile(rf"^(?:\[gw\d+\] (?:\[ *\d+%\] )?)?({_STATUS})(?:\[.*?\])? +(\S.*?)(?: - .*)?$", re.M)
_STATUS_LAST = re.compile(rf"^(?!{_STATUS}|\[gw)(\S+) +({_STATUS})(?: +[\[(].*)?$", re.M)


def cut_at_space(test: str) -> str:
    return test.split()[0]


def cut_without_colour(test: str) -> str:
    return cut_at_space(_COLOUR.sub("", test))


def cut_path_parameter(test: str) -> str:
    """Of a parameter that is an absolute path, only the last part is kept."""
    return re.sub(r"^([^\[]*\[)/(?!/)[^*]*(/[^/*]*\])$", r"\1\2", cut_at_space(test))


def cut_with_numbered_buttons(test: str) -> str:
    return cut_at_space(test.replace("MouseButton.LEFT", "1").replace("MouseButton.RIGHT", "3"))


class Pytest(Runner):
    files = PYTHON

    def __init__(self, cut: Callable[[str], str] = cut_at_space) -> None:
        self._cut = cut

    def listed_name(self, test: str) -> str:
        return self._cut(test)

    def read_log(self, log: str) -> Cases:
        """Both of pytest's forms: `id STATUS` while it runs verbosely, then `STATUS id` in its summary."""
        log = _COLOUR.sub("", log)
        summary = [(name, status) for status, name in _STATUS_FIRST.findall(log)]
        summarised = {name for name, _ in summary}
        yield from ((name, status) for name, status in _STATUS_LAST.findall(log) if name not in summarised)
        yield from summary

    def probe_files(self, task: Task) -> dict[str, bytes]:
        return PLUGIN_PROBE | tests_to_witness(task)

    def read_probe(self, report: str) -> Cases:
        """pytest's summary lists failures last, so a failure decides a name that several cases share."""
        return failures_last(read_records(report))

    def only(self, command: str, tests: Collection[str]) -> str | None:
        """Of the files that end the command, keeps those that hold the tests. A listed name may be no real id."""
        wanted = {shlex.quote(test.partition("::")[0]) for test in tests}
        found = re.fullmatch(r"(.*?)((?: [\w./-]+\.py)+)", command, re.S)
        if found is None:
            return None
        start, named = found[1], found[2].split()
        # The first file may be the value of an option, such as --ignore.
        option_takes_a_value = re.search(r" (--ignore|--deselect|--cov|-c|-p|-k)$", start)
        if option_takes_a_value or not wanted or not wanted < set(named):
            return None
        return " ".join([start, *(file for file in named if file in wanted)])
