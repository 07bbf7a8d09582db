"""What the terminal shows. Results go to standard output, and everything else to standard error."""

import logging
import re
import sys
from collections.abc import Iterable, Sequence


def plain(value: object) -> str:
    """Text from a file must not steer the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "", str(value))


def say(text: str) -> None:
    print(plain(text), flush=True)


def warn(text: str) -> None:
    clear_progress_bar = "\r\x1b[K" if sys.stderr.isatty() else ""
    print(clear_progress_bar + plain(text), file=sys.stderr, flush=True)


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table

    def cell(value: object) -> str:
        if isinstance(value, float):
            return f"{value:.3f}"
        if isinstance(value, int):
            return f"{value:,}"
        return "-" if value is None else plain(value)

    grid = Table(*map(plain, header), box=box.SIMPLE_HEAD, show_edge=False)
    for row in rows:
        grid.add_row(*map(cell, row))
    Console(markup=False, emoji=False, highlight=False, width=None if sys.stdout.isatty() else 200).print(grid)


class _Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        show = warn if record.levelno >= logging.WARNING else say
        show(record.getMessage())


def show_notices() -> None:
    """Prints what lower code logs in the middle of long work. A program that only imports swerm sets up its own."""
    logger = logging.getLogger("swerm")
    if not logger.handlers:
        logger.addHandler(_Notices())
        logger.setLevel(logging.INFO)
        logger.propagate = False
