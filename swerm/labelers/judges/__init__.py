"""Rules for a verdict. Each kind of judge is one module, and one line of JUDGES."""

from swerm.labelers.grader import Grader
from swerm.labelers.judges.base import Judge
from swerm.labelers.judges.final_state import FinalState
from swerm.labelers.judges.listed_tests import ListedTests
from swerm.records import Task

# By `Task.judge`, which the task's source sets.
JUDGES: dict[str, type[Judge]] = {
    "listed tests": ListedTests,
    "final state": FinalState,
}


class Judges:
    """One judge of each kind, which share a grader's store, engine and workers."""

    def __init__(self, grader: Grader) -> None:
        self._by_name = {name: kind(grader) for name, kind in JUDGES.items()}

    def of(self, task: Task) -> Judge:
        return self._by_name[task.judge]
