"""Runs a user's own test command on a patch. Nothing of the task's hidden tests or gold patch takes part."""

from contextlib import nullcontext
from dataclasses import replace

from swerm.diffs import BadDiff, parse_diff
from swerm.errors import Outage
from swerm.labelers.harness import Harness
from swerm.labelers.hiding import hiding_script
from swerm.labelers.runners import RUNNERS
from swerm.labelers.trial import Mode
from swerm.records import Task
from swerm.sandboxes.base import Engine


def passes(engine: Engine, task: Task, command: str, patch: str, seconds: float) -> bool:
    """Whether the command exits with 0. Raises Outage."""
    parser = task.parser if task.parser in RUNNERS else "pytest"
    task = replace(
        task, command=hiding_script(task) + command, parser=parser, gold_patch="", test_patch="", test_files=()
    )
    try:
        changes = parse_diff(patch, task.workdir)
    except BadDiff:
        return False
    with engine.images.lease(task.image) as digest:
        harness = Harness(task, engine, digest, nullcontext())
        trial = harness.run(harness.screen(changes).changes, Mode(install=True, probe=False), seconds)
    if trial.broken:
        raise Outage("image", f"{trial.broken}")
    return bool(changes) and trial.exit_code == "0"
