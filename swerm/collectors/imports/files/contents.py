"""Opens a file of a run. What cannot be read is returned as a value, so that one bad file never stops the rest."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from swerm.collectors.imports.files.results import markdown_report
from swerm.errors import UserError
from swerm.support.files import READ_ERRORS, documents, open_bytes


def head(path: Path, size: int = 2048) -> bytes:
    """The start of a file. It is empty if the file cannot be read, which the reader of the whole file reports."""
    with suppress(*READ_ERRORS), open_bytes(path) as stream:
        return stream.read(size)
    return b""


def items_of(path: Path) -> Iterator[Any]:
    """A file's rows or events, or its one document. What cannot be read is a UserError among them."""
    if path.suffix.lower() == ".md":
        try:
            yield markdown_report(path)
        except OSError as error:
            yield UserError(f"it cannot be read ({error})")
        return
    for value in documents(path):
        yield from value if isinstance(value, list) else [value]
