"""SymPy's own runner, `bin/test`."""

import re

from swerm.labelers.runners.base import Cases
from swerm.labelers.runners.unittest import Unittest

_CASE = re.compile(r"^ *(test_\S+) (?:.* )?(ok|F|E)(?: +\[(?:OK|FAIL)\])? *$", re.M)
_STATUSES = {"ok": "PASSED", "F": "FAILED", "E": "ERROR"}


class Sympy(Unittest):
    """The probe that watches unittest watches this runner too."""

    def read_log(self, log: str) -> Cases:
        return [(name, _STATUSES[status]) for name, status in _CASE.findall(log)]
