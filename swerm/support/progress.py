"""Shows how far long work has come: a bar on a terminal, and a plain line every half minute elsewhere."""

import sys
import threading
import time
from collections.abc import Callable
from typing import ClassVar

from tqdm import tqdm

LINE_SECONDS = 30


class _Bar(tqdm):  # type: ignore[misc]
    monitor_interval = 0  # The monitor is a thread, and a process with threads cannot safely fork workers.


_Bar.set_lock(threading.RLock())


class Progress:
    """Safe to advance from many threads."""

    latest: ClassVar["Progress | None"] = None
    """The one that began last. A flow shows it in Prefect's UI."""
    watcher: ClassVar[Callable[["Progress"], None] | None] = None
    """Is told of each advance. A flow's worker process uses it to report to its parent."""

    def __init__(self, name: str, total: int, done: int = 0) -> None:
        Progress.latest = self
        self.name = name
        self.total = total
        self.done = done
        self._done_before = done
        self._started = self._last_line = time.monotonic()
        self._lock = threading.Lock()
        self._bar = None
        if sys.stderr.isatty():
            self._bar = _Bar(desc=name, total=total, initial=done, unit="", leave=False, position=0, delay=0.1)

    def advance(self, count: int = 1, detail: str = "") -> None:
        with self._lock:
            self.done += count
            if self._bar is None:
                self._print_line_if_due(detail)
            else:
                self._bar.set_postfix_str(detail, refresh=False)
                self._bar.update(count)
                if self.done >= self.total:
                    self._bar.close()
            if Progress.watcher:
                Progress.watcher(self)

    def _print_line_if_due(self, detail: str) -> None:
        now = time.monotonic()
        if now - self._last_line < LINE_SECONDS:
            return
        self._last_line = now
        line = _Bar.format_meter(
            self.done,
            self.total,
            now - self._started,
            ncols=0,
            prefix=self.name,
            unit="",
            postfix=detail,
            initial=self._done_before,
        )
        print(line, file=sys.stderr, flush=True)
