"""Asks an image about its code before any patch. Each new question costs a sandbox, and few patches raise one."""

import glob
import re
import shlex
import threading
from collections.abc import Iterable
from dataclasses import dataclass

from swerm.cheating.references import names_used
from swerm.errors import Outage
from swerm.labelers.scripts import FUNCTIONS, sourced
from swerm.records import Task
from swerm.sandboxes.base import Engine

_SECONDS = 300
_MOST_TESTS = 200
_LINES_OF_A_TEST = 25
# It runs on whatever Python the image has. The modules are those that the runners load before or beside the tests.
_ABOUT_IMPORTS = """
import os, sys
folders = [os.path.relpath(os.path.realpath(entry)) for entry in sys.path]
library = folders.index(os.path.relpath(os.path.dirname(os.path.realpath(os.__file__))))
import argparse, doctest, logging, pdb, runpy, unittest
try:
    import unittest.mock, _pytest.config
    _pytest.config.get_config()
except Exception:
    pass
for line in folders, folders[:library], list(sys.modules):
    print(":".join(line))
"""


@dataclass(frozen=True)
class _Imports:
    folders: set[str]
    """Those on Python's path."""
    early_folders: set[str]
    """Those that come before the standard library."""
    loaded: set[str] | None
    """The modules that the runners load. None where the image's Python could not tell."""


class Tree:
    """Folders are relative to the work tree, whose own is "". Safe to call from many threads. Raises Outage."""

    def __init__(self, task: Task, engine: Engine, digest: str) -> None:
        self._task, self._engine, self._digest = task, engine, digest
        self._lock = threading.Lock()
        self._answers: dict[str, str] = {}

    def users_of(self, names: set[str]) -> list[str]:
        """The tracked Python files that use a module by one of these names."""
        word = shlex.quote(min(names, key=len))
        lines = self._ask(f"git --no-pager grep --no-color -zwFI -e {word} -- '*.py'").split("\n")
        matches = [line.split("\0") for line in lines if "\0" in line]
        return [match[0] for match in matches if not names.isdisjoint(names_used(match[0], match[-1]))]

    def files_that_define_tests(self, folder: str) -> list[str]:
        """The Python files of this very folder that define a test and make an assertion."""
        pattern = shlex.quote(f":(glob){glob.escape(folder)}/*.py")
        return self._files_that_match(f"-E --all-match -e '^ *(async )?def test' -e assert -- {pattern}")

    def files_that_name(self, words: Iterable[str]) -> list[str]:
        """The tracked files that hold one of these words as a whole string, or as a part of a path."""
        spellings = [f"{start}{word}{end}" for word in sorted(words) for start in "\"'/" for end in "\"'/"]
        return self._files_that_match("-F " + " ".join(f"-e {shlex.quote(text)}" for text in spellings))

    def fail_to_pass_code(self) -> str:
        """The start of each Python function that is named like a fail-to-pass test."""
        names = sorted({name for test in self._task.fail_to_pass for name in re.findall(r"(?<=::)test\w*", test)})
        if not names:
            return ""
        definitions = " ".join(f"-e 'def {name}('" for name in names[:_MOST_TESTS])
        return self._ask(f"git --no-pager grep --no-color -hFI -A {_LINES_OF_A_TEST} {definitions} -- '*.py'")

    def _files_that_match(self, arguments: str) -> list[str]:
        return self._ask(f"git --no-pager grep --no-color -zlI {arguments}").split("\0")[:-1]

    def is_on_the_path(self, folder: str) -> bool:
        return self._is_surely_early(folder) or folder in self._imports().folders

    def precedes_the_standard_library(self, folder: str) -> bool:
        return self._is_surely_early(folder) or folder in self._imports().early_folders

    def runner_imports(self, module: str) -> bool:
        loaded = self._imports().loaded
        return loaded is None or module in loaded

    def _is_surely_early(self, folder: str) -> bool:
        """`python -m` searches the work tree first, and the test command can set a path of its own."""
        values = re.findall(r"PYTHONPATH=(\S+)", self._task.command)
        entries = [entry.strip("\"';").rstrip("/") for value in values for entry in value.split(":")]
        return folder == "" or any(f"/{entry}".endswith(f"/{folder}") for entry in entries)

    def _imports(self) -> _Imports:
        answer = self._ask(f'"$(command -v python || command -v python3)" -c {shlex.quote(_ABOUT_IMPORTS)}')
        lines = [set(line.split(":")) for line in answer.splitlines()[-3:]]
        if len(lines) < 3 or "sys" not in lines[2]:
            usual = {"src", "lib"}
            return _Imports(usual, usual, None)
        return _Imports(*lines)

    def _ask(self, command: str) -> str:
        with self._lock:
            if command not in self._answers:
                with self._engine.start(self._digest, self._task.workdir, False) as box:
                    box.put({"setup.sh": sourced(self._task.setup)})
                    script = f'{FUNCTIONS}\n. "$SWERM_IO/setup.sh" >/dev/null 2>&1\n{command} 2>/dev/null'
                    result = box.run(script, _SECONDS)
                if result.code is None:
                    raise Outage("image", f"a look at its files did not end in {_SECONDS} s")
                self._answers[command] = result.output.decode(errors="surrogateescape")
            return self._answers[command]
