"""Grades many patches, grouped by image."""

import queue
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from typing import TypeVar

from swerm.errors import Outage
from swerm.labelers.grader import Grader
from swerm.records import Task, Verdict
from swerm.support.parallel import let_ctrl_c_interrupt

T = TypeVar("T")


def grade_all(
    grader: Grader, work: Mapping[Task, Sequence[T]], patch_of: Callable[[T], str]
) -> Iterator[tuple[T, Verdict]]:
    """Yields each item with its verdict, as it ends.

    Twice as many tasks are open as there are workers, so that the next images are pulled, and the next sandboxes
    started, while tests run. A patch whose first run leaves a doubt waits for the task's other patches, since their
    runs can save it some reruns. So does a pass that needed no gold run, since another patch may bring one about.
    """
    workers = grader.settings.workers
    tasks, patches = ThreadPoolExecutor(2 * workers), ThreadPoolExecutor(2 * workers)
    done: queue.SimpleQueue[Future[tuple[T, Verdict] | None] | Future[None]] = queue.SimpleQueue()

    def grade_if_final(task: Task, item: T) -> tuple[T, Verdict] | None:
        verdict = grader.grade_if_final(task, patch_of(item))
        return None if verdict is None else (item, verdict)

    def grade(task: Task, item: T) -> tuple[T, Verdict]:
        return item, grader.grade(task, patch_of(item))

    def run_all(step: Callable[[Task, T], tuple[T, Verdict] | None], task: Task, items: Sequence[T]) -> list[T]:
        """Returns the items that got no verdict."""
        futures = [patches.submit(step, task, item) for item in items]
        for future in futures:
            future.add_done_callback(done.put)
        wait(futures)
        return [item for item, future in zip(items, futures, strict=True) if future.result() is None]

    def one_task(task: Task) -> None:
        with grader.working_on(task, len(work[task])):
            with suppress(Outage):  # Each of the task's patches reports it.
                grader.prepare(task)
            undecided = run_all(grade_if_final, task, work[task])
            # If gold has run by now, the first runs that came before it are judged before any doubt is settled.
            undecided = run_all(grade_if_final, task, undecided)
            run_all(grade, task, undecided)

    let_ctrl_c_interrupt()
    try:
        for task in sorted(work, key=lambda task: task.image):
            tasks.submit(one_task, task).add_done_callback(done.put)
        left = sum(map(len, work.values()))
        while left:
            result = done.get().result()
            if result is not None:
                left -= 1
                yield result
    finally:
        # Closing the engine ends the work that is under way, so there is nothing to wait for.
        tasks.shutdown(wait=False, cancel_futures=True)
        patches.shutdown(wait=False)
