"""Hides the tests that show a task's bug, where the image holds them, as SWE-smith's do."""

import shlex

from swerm.labelers.runners import RUNNERS
from swerm.records import Task


def hiding_script(task: Task) -> str:
    """Runs in the repository. A file that it only cuts tests out of is left whole below $SWERM_IO/whole."""
    steps = [f"rm -f -- {shlex.join(task.hidden_files)}" if task.hidden_files else ""]
    if task.bug_patch and task.parser in RUNNERS:
        steps.append(RUNNERS[task.parser].hiding_script(task.fail_to_pass))
    return "\n".join(steps) + "\n"
