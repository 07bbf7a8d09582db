"""Hands patches to a sandbox, in the form that the functions of functions.sh take."""

from dataclasses import replace
from pathlib import Path

from swerm.diffs import Change
from swerm.sandboxes.base import ACTIVATE

FUNCTIONS = ACTIVATE + Path(__file__).with_name("functions.sh").read_text()


def patch_files(name: str, changes: list[Change]) -> dict[str, bytes]:
    """The whole patch, then each file and each hunk alone, for when the whole does not fit."""
    if not changes:
        return {}
    edits = [hunk for change in changes if change.old and change.new for hunk in change.hunks]
    no_context = bool(edits) and not any(line[0] == " " for hunk in edits for line in hunk.lines)
    files = {
        "whole": "".join(change.text() for change in changes),
        "paths": "".join(f"{change.path}\n" for change in changes),
        "flags": "--unidiff-zero" if no_context else "",
    }
    for number, change in enumerate(changes, 1):
        files[f"{number}"] = change.text()
        if change.hunks and change.old == change.new:
            first = replace(change, hunks=change.hunks[:1])
            files[f"{number}.head"] = first.text().removesuffix(change.hunks[0].text())
            files |= {f"{number}.hunk{at:06}": hunk.text() for at, hunk in enumerate(change.hunks)}
    return {f"{name}/{file}": text.encode() for file, text in files.items()}


def sourced(script: str) -> bytes:
    """In a subshell, bash 5.2 never returns from a sourced file that ends in `a; b`. So each ends in a builtin."""
    return f"{script}\n:\n".encode()
