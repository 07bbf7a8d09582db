"""Runs a function over many items, with a bounded number in flight."""

import multiprocessing
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from typing import Any, TypeVar

from swerm.errors import UserError

T = TypeVar("T")
R = TypeVar("R")

PROCESSES_A_CORE = 4

_inherited: Callable[[Any], Any]


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def let_ctrl_c_interrupt() -> None:
    """Call before a long wait. Importing polars makes the system resume a wait after Ctrl-C, unseen by Python."""
    if threading.current_thread() is threading.main_thread():
        signal.siginterrupt(signal.SIGINT, True)


def _end_with_parent() -> None:
    """A worker that outlived a killed command would wait for ever, and hold the command's locks."""

    def watch() -> None:
        parent = multiprocessing.parent_process()
        assert parent is not None
        parent.join()
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _call_inherited(item: Any) -> Any:
    return _inherited(item)


def ordered_map(function: Callable[[T], R], items: Iterable[T], workers: int, *, fork: bool = False) -> Iterator[R]:
    """Like `map`, in threads. With `fork`, in processes where that is safe: on Linux, with no other thread alive.

    A function that may be forked must not use polars, whose threads do not survive a fork.
    """
    global _inherited
    if workers < 1:
        raise UserError(f"The number of workers must be 1 or more, not {workers}.")
    pool: ProcessPoolExecutor | ThreadPoolExecutor
    if fork and workers > 1 and threading.active_count() == 1 and sys.platform == "linux":
        _inherited, function = function, _call_inherited
        workers = min(workers, PROCESSES_A_CORE * cores())  # They are all forked at once.
        pool = ProcessPoolExecutor(workers, multiprocessing.get_context("fork"), initializer=_end_with_parent)
    else:
        pool = ThreadPoolExecutor(workers)
    let_ctrl_c_interrupt()
    pending: deque[Future[R]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > 2 * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def by_size(items: Iterable[T], size: Callable[[T], int], limit: int) -> Iterator[list[T]]:
    """Groups items in order. A group ends with the item that brings its size to `limit`."""
    group: list[T] = []
    total = 0
    for item in items:
        group.append(item)
        total += size(item)
        if total >= limit:
            yield group
            group, total = [], 0
    if group:
        yield group
