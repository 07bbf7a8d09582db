"""Runs the user's test command on the candidates of `swerm rerank`."""

import logging
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from swerm.labelers.checks import passes
from swerm.recipe import Labelling, Sandboxes
from swerm.sandboxes import open_engine
from swerm.sources import load_tasks
from swerm.support.parallel import let_ctrl_c_interrupt
from swerm.support.progress import Progress
from swerm.verifiers.reranking import Candidate

logger = logging.getLogger(__name__)

Job = tuple[str, str]
"""A task's id and a patch."""


@dataclass(frozen=True)
class Testing:
    tasks: str
    """Where the task rows are, which name the images."""
    command: str
    """A shell command, or a folder with a script for each task."""
    sandbox: Sandboxes
    settings: Labelling

    def command_for(self, task: str) -> str:
        # Path.is_dir raises for a command that is too long to be a file's name.
        if os.path.isdir(self.command):  # noqa: PTH112
            return Path(self.command, f"{task}.sh").read_text("utf-8-sig")
        return self.command


def run_tests(candidates: dict[str, list[Candidate]], testing: Testing) -> dict[Job, bool]:
    """Whether the command passes, for each distinct patch of the tasks that have a choice."""
    known = load_tasks(testing.tasks, candidates.__contains__).tasks
    lacking = sorted(candidates.keys() - known.keys())
    if lacking:
        logger.warning(
            f"{len(lacking):,} tasks, such as {lacking[0]}, are not in {testing.tasks}. They are chosen without tests."
        )
    with_a_choice = [name for name in known if len(candidates[name]) > 1]
    distinct = {(name, one.patch) for name in with_a_choice for one in candidates[name] if one.patch is not None}
    jobs = sorted(distinct, key=lambda job: (known[job[0]].image, job))

    def test(job: Job) -> bool:
        name, patch = job
        return passes(engine, known[name], testing.command_for(name), patch, testing.settings.max_seconds)

    progress = Progress("Testing", len(jobs))
    pool = ThreadPoolExecutor(testing.settings.workers)
    passed = {}
    with open_engine(testing.sandbox, testing.settings.workers) as engine:
        let_ctrl_c_interrupt()
        try:
            for job, result in zip(jobs, pool.map(test, jobs), strict=True):
                passed[job] = result
                progress.advance()
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
    return passed
