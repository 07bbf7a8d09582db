"""Maven. It prints no test that passes, so outcomes come from the reports of its Surefire plugin."""

import re

from swerm.labelers.runners.base import Cases, plain_lines
from swerm.labelers.runners.junit import JUnitXml
from swerm.labelers.runners.languages import JAVA

_TRACED_CALL = re.compile(r"\++ .*-Dtest=(\S+)")
_STATUSES = {"BUILD SUCCESS": "PASSED", "BUILD FAILURE": "FAILED"}


class Maven(JUnitXml):
    files = JAVA

    def read_log(self, log: str) -> Cases:
        """As swebench does: where the shell traces its calls, each `-Dtest=NAME` has the outcome of its build."""
        waiting = []
        for line in plain_lines(log):
            call = _TRACED_CALL.match(line)
            ending = " ".join(line.split()[-2:])
            if call:
                waiting.append(call[1].strip("'"))
            elif waiting and ending in _STATUSES:
                yield waiting.pop(0), _STATUSES[ending]

    def other_names(self, test: str) -> set[str]:
        """The forms that `-Dtest` takes: a class or one of its methods, with or without the package."""
        qualified, joined, case = test.partition("::")
        if not joined:
            return set()
        method = re.split(r"[\[({]", case)[0]
        classes = {qualified, qualified.rpartition(".")[2]}
        return super().other_names(test) | classes | {f"{name}#{method}" for name in classes}
