"""Grades many patches, grouped by image."""

import queue
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from typing import TypeVar

from swerm.errors import Outage
from swerm.labelers.grader import Grader
from swerm.parallel import let_ctrl_c_interrupt
from swerm.records import Task, Verdict

T = TypeVar("T")


def grade_all(
    grader: Grader, work: Mapping[Task, Sequence[T]], patch_of: Callable[[T], str]
) -> Iterator[tuple[T, Verdict]]:
    """Yields each item with its verdict, as it ends.

    Twice as many tasks are open as there are workers, so that the next images are pulled, and the next sandboxes
    started, while tests run.
    """
    workers = grader.settings.workers
    tasks, patches = ThreadPoolExecutor(2 * workers), ThreadPoolExecutor(2 * workers)
    done: queue.SimpleQueue[Future[tuple[T, Verdict]] | Future[None]] = queue.SimpleQueue()

    def one_task(task: Task) -> None:
        with grader.working_on(task, len(work[task])):
            with suppress(Outage):  # Each of the task's patches reports it.
                grader.control(task)
            futures = [patches.submit(lambda item: (item, grader.grade(task, patch_of(item))), i) for i in work[task]]
            for future in futures:
                future.add_done_callback(done.put)
            wait(futures)

    let_ctrl_c_interrupt()
    try:
        for task in sorted(work, key=lambda task: task.image):
            tasks.submit(one_task, task).add_done_callback(done.put)
        for _ in range(len(work) + sum(map(len, work.values()))):
            if (result := done.get().result()) is not None:
                yield result
    finally:
        # Closing the engine ends the work that is under way, so there is nothing to wait for.
        tasks.shutdown(wait=False, cancel_futures=True)
        patches.shutdown(wait=False)
