"""A probe that gathers the report files that a test command writes, wherever in the project it writes them."""

import re
import shlex
from pathlib import Path

from swerm.records import Task

_FUNCTIONS = Path(__file__).with_suffix(".sh").read_text()


def gathering_probe(task: Task, ending: str, content: str) -> dict[str, bytes]:
    """Gathers the files with this ending in which the pattern `content` is found.

    Outside the project, only those that the command names by an absolute path are looked at.
    """
    named = re.findall(rf"(?<![\w.}}])/[\w./-]+{re.escape(ending)}\b", task.command)
    call = shlex.join(["gather_reports", f"*{ending}", content, *dict.fromkeys(named)])
    return {
        "probe/before.sh": f"{_FUNCTIONS}\nmark_the_time\n:\n".encode(),
        "probe/after.sh": f"{call}\n:\n".encode(),
    }
