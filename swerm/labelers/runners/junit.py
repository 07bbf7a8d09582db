"""JUnit XML, which a runner of nearly any language can write. It is read from new files, or else from the log."""

import re
from html import unescape

from swerm.labelers.runners.base import Cases, Runner, failures_last
from swerm.labelers.runners.languages import ANY
from swerm.labelers.runners.report_files import gathering_probe
from swerm.records import Task

# Reports are read tag by tag, not as documents. Several follow one another, a log has other text between them, and
# runners copy bytes into them that XML forbids.
_TEXT = re.compile(r"<!\[CDATA\[.*?(?:\]\]>|\Z)|<!--.*?(?:-->|\Z)", re.S)
_TAG = re.compile(r"""<(/?)(testcase|failure|error|skipped)((?:\s+[\w:.-]+\s*=\s*(?:"[^"<]*"|'[^'<]*'))*+)\s*(/?)>""")
_ATTRIBUTE = re.compile(r"""([\w:.-]+)\s*=\s*(["'])(.*?)\2""", re.S)
_STATUSES = {"failure": "FAILED", "error": "FAILED", "skipped": "SKIPPED"}
_JOINERS = (".", "#", " ", " > ")


def read_junit(text: str) -> Cases:
    """Gives each case as `classname::name`. One whose end is missing, as after a crash, does not count."""
    cases = []
    name = status = ""
    for closes, tag, attribute_text, is_empty in _TAG.findall(_TEXT.sub("", text)):
        if tag == "testcase" and not closes:
            attributes = {key: unescape(value) for key, _, value in _ATTRIBUTE.findall(attribute_text)}
            name = "::".join(filter(None, [attributes.get("classname"), attributes.get("name")]))
            status = "SKIPPED" if attributes.get("status") in ("notrun", "disabled", "skipped") else "PASSED"
        elif tag in _STATUSES and status != "FAILED":
            status = _STATUSES[tag]
        if tag == "testcase" and (closes or is_empty) and name:
            cases.append((name, status))
            name = ""
    return failures_last(cases)


class JUnitXml(Runner):
    files = ANY

    def read_log(self, log: str) -> Cases:
        return read_junit(log)

    def other_names(self, test: str) -> set[str]:
        """No two tools join a case's class and name alike. Either of the two can hold `::` itself."""
        names = set()
        for group, _, name in (test.partition("::"), test.rpartition("::")):
            if group and name:
                names |= {name, *(f"{group}{joiner}{name}" for joiner in _JOINERS)}
        return names

    def probe_files(self, task: Task) -> dict[str, bytes]:
        return gathering_probe(task, ".xml", "<testcase")

    def read_probe(self, report: str) -> Cases:
        return read_junit(report)
