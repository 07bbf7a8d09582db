"""The witness's file. Each line is a kind of note, a space, and its text."""

import os
from os import getpid, write  # Tests mock `os`, so these are not looked up later.

FOLDER = os.path.dirname(os.path.abspath(__file__))
_KINDS = {"PASSED": "good", "FAILED": "bad"}
_file_by_process = {}  # type: dict[int, int]
_signs = set()  # type: set[str]


def start() -> None:
    _file_by_process[getpid()] = os.open(os.path.join(FOLDER, "notes"), os.O_WRONLY | os.O_APPEND | os.O_CREAT)


def is_open() -> bool:
    """False in a forked child, whose tests are repeats that decide nothing."""
    return getpid() in _file_by_process


def _note(kind: str, text: str) -> None:
    if is_open():
        line = kind + " " + text.replace("\n", " ") + "\n"
        write(_file_by_process[getpid()], line.encode("utf-8", "replace"))


def sign(text: str) -> None:
    if text not in _signs:
        _signs.add(text)
        _note("sign", text)


def outcome(name: str, status: str) -> None:
    """A second record of an outcome, which the host holds against the probe's."""
    if status in _KINDS:
        _note(_KINDS[status], name)


def finished() -> None:
    _note("finished", "")
