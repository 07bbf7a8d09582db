"""Hands patches and scripts to a sandbox, in the form that the functions of functions.sh take."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from swerm.diffs import Change
from swerm.records import Task
from swerm.sandboxes.base import ACTIVATE

FUNCTIONS = ACTIVATE + Path(__file__).with_name("functions.sh").read_text()
# Without a network, pip must build with what the image has. It takes 0 in a PIP_NO_ variable of this kind to mean
# that the feature is off, so the second setting turns build isolation off.
OFFLINE_PIP = "export PIP_NO_INDEX=1 PIP_NO_BUILD_ISOLATION=0 PIP_RETRIES=0\n"


def printable(path: str) -> str:
    """A path as it is shown in a note: on one line, and with escapes for whatever cannot be printed or stored."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in path)


def path_list(paths: Iterable[str]) -> bytes:
    """Each path with its original bytes, and a NUL after it."""
    return "".join(f"{path}\0" for path in paths).encode(errors="surrogateescape")


def patch_files(name: str, changes: list[Change]) -> dict[str, bytes]:
    """The whole patch, then each file and each hunk alone, for when the whole does not fit."""
    if not changes:
        return {}
    # Git takes a diff with no lines of context only if it is told so.
    edits = [hunk for change in changes if change.old and change.new for hunk in change.hunks]
    no_context = bool(edits) and not any(line[0] == " " for hunk in edits for line in hunk.lines)
    texts = {
        "whole": "".join(change.text() for change in changes),
        "flags": "--unidiff-zero" if no_context else "",
    }
    for number, change in enumerate(changes, 1):
        texts[f"{number}"] = change.text()
        texts[f"{number}.name"] = printable(change.path)
        if change.hunks and change.old == change.new:
            first = replace(change, hunks=change.hunks[:1])
            texts[f"{number}.head"] = first.text().removesuffix(change.hunks[0].text())
            texts |= {f"{number}.hunk{at:06}": hunk.text() for at, hunk in enumerate(change.hunks)}
    files = {f"{name}/{file}": text.encode() for file, text in texts.items()}
    files[f"{name}/paths"] = path_list(change.path for change in changes)
    return files


def sourced(script: str) -> bytes:
    """In a subshell, bash 5.2 never returns from a sourced file that ends in `a; b`. So each ends in a builtin."""
    return f"{script}\n:\n".encode(errors="surrogateescape")


def install_script(task: Task, network: bool) -> bytes:
    """The task's install step, to be sourced in a subshell. Its status is that of the step's last command."""
    return f"{'' if network else OFFLINE_PIP}{task.install}\nreturn\n".encode()
