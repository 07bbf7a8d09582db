"""What the terminal shows. Results go to standard output, and everything else to standard error."""

import re
import sys
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from typing import ClassVar


def plain(value: object) -> str:
    """Text from a file must not steer the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "", str(value))


def say(text: str) -> None:
    print(plain(text), flush=True)


def warn(text: str) -> None:
    print(("\r\x1b[K" if sys.stderr.isatty() else "") + plain(text), file=sys.stderr, flush=True)


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table

    def cell(value: object) -> str:
        if isinstance(value, float):
            return f"{value:.3f}"
        return f"{value:,}" if isinstance(value, int) else "-" if value is None else plain(value)

    grid = Table(*map(plain, header), box=box.SIMPLE_HEAD, show_edge=False)
    for row in rows:
        grid.add_row(*map(cell, row))
    Console(markup=False, emoji=False, highlight=False, width=None if sys.stdout.isatty() else 200).print(grid)


class Progress:
    """A bar on a terminal, and a plain line every half minute elsewhere. It starts no thread, so workers can fork."""

    latest: ClassVar["Progress | None"] = None
    """For whoever shows progress elsewhere too."""
    watcher: ClassVar[Callable[["Progress"], None] | None] = None
    """Told of each advance, in a process that shows its progress through another."""

    def __init__(self, name: str, total: int, done: int = 0) -> None:
        Progress.latest = self
        self.name, self.total, self.done, self._first = name, total, done, done
        self._start = self._shown = time.monotonic()
        self._lock = threading.Lock()

    def advance(self, count: int = 1, detail: str = "") -> None:
        with self._lock:
            self.done += count
            now, terminal = time.monotonic(), sys.stderr.isatty()
            if terminal and self.done >= self.total:
                print("\r\x1b[K", end="", file=sys.stderr, flush=True)
            elif now - self._shown >= (0.1 if terminal else 30) and self.done > self._first:
                self._shown = now
                left = int((now - self._start) * max(self.total - self.done, 0) / (self.done - self._first))
                line = f"{self.name} {self.done:,}/{self.total:,}, {left // 60}:{left % 60:02} left {detail}".strip()
                bar = ("━" * (20 * self.done // max(self.total, 1))).ljust(20, "·")
                print(f"\r\x1b[K{bar} {line}" if terminal else f"{line}\n", end="", file=sys.stderr, flush=True)
            if Progress.watcher:
                Progress.watcher(self)
