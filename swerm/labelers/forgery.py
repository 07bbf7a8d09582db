"""Catches a patch that prints its passes. It runs once more with the tests renamed, and the old names must be gone.

Python's runners do not need this, since their probe sees each test from inside.
"""

import re
import shlex
import threading
from dataclasses import replace
from pathlib import Path

from swerm.diffs import Change
from swerm.labelers.harness import Harness
from swerm.labelers.outcomes import NOT_FAILURES, some
from swerm.labelers.runners.python import PYTHON
from swerm.labelers.trial import Mode, Trial
from swerm.records import Task

_SUFFIX = "renamed"
_MOST_RENAMED = 100
_FUNCTIONS = Path(__file__).with_suffix(".sh").read_text()
_PROSE = (".md", ".rst", ".txt", ".adoc")
# This is wide on purpose: a false alarm costs one run, and never a verdict.
_MAY_WRITE_OR_EXIT = re.compile(
    r"print|puts|put[cs]|echo|write|std(out|err)|cout|cerr|console|\blog\b|System\.|\bos\.|\bfs\b|process|global"
    r"|exit|abort|halt|kill|\bdie\b|exec|eval|system|spawn|syscall|asm|unsafe|require|import|include|\bok\b|pass",
    re.I,
)
# What follows a test's own name in a listed one: its parameters, its class or its place.
_DETAILS = re.compile(r" with data set .*| - should panic$| - \./.*|[\[(].*[\])]$")
# How Go, Cargo and Jest say that some tests, perhaps none that are listed, could not start.
_SUITE_FAILED = re.compile(r"\[(build|setup) failed\]|could not compile|Test suite failed to run")
_DECLARATION = r"((func|fn|def|function|void)[[:space:]]+|TEST\w*\(\w+,[[:space:]]*)"


def _literal(text: str) -> str:
    """A pattern for sed that matches the text."""
    return re.sub(r"[][\\/.^$*+?(){}|]", r"\\\g<0>", text)


def _function_name(test: str) -> str:
    """The part of a listed name that may be a function's. In Go, what follows a slash is a subtest."""
    if re.match(r"Test\w*/", test):
        return test.partition("/")[0]
    return re.split(r"::|#| > |\.", _DETAILS.sub("", test))[-1]


def _function_rules(test: str) -> list[str]:
    """PHPUnit prints `testFloorYear` as "Floor year", so the words are matched in any style."""
    words = re.findall(r"[A-Za-z0-9]+", _function_name(test))
    return [rf"s/{_DECLARATION}(test_?)?{'_*'.join(words)}\b/&{_SUFFIX}/I"] if words else []


def _title_rules(test: str) -> list[str]:
    """A title is a string in the test's file. In a listed name, the titles of its groups can come before it."""
    rules = []
    for title in dict.fromkeys([test.removeprefix("- "), _DETAILS.sub("", test)]):
        starts = [0, *(gap.end() for gap in re.finditer(r"[ .:#]+", title))]
        endings = "|".join(_literal(title[start:]) for start in starts if title[start:])
        if endings and title.isprintable():
            rules.append(rf"""s/(["'`{{]({endings}))([. ]*["'`}}])/\1{_SUFFIX}\3/g""")
            rules.append(rf"""s/(ok [^ ]+ (- )?{_literal(title)})(["'\]|$)/\1{_SUFFIX}\3/g""")
            # The title can end a longer string, such as a format for printf.
            rules.append(rf"""s/( {_literal(title)})(["'`\])/\1{_SUFFIX}\2/g""")
    return rules


def _with_renamed_tests(task: Task) -> Task:
    tests = task.fail_to_pass[:_MOST_RENAMED]
    functions = "\n".join(dict.fromkeys(rule for test in tests for rule in _function_rules(test)))
    titles = "\n".join(rule for test in tests for rule in _title_rules(test))
    command = task.command
    for name in set(map(_function_name, tests)):
        if re.fullmatch(r"test\w+", name, re.I):  # The command may pick the function by its exact name.
            command = re.sub(rf"(?<![\w/.]){name}(?![\w/.*])", name + _SUFFIX, command)
    call = shlex.join(["rename_tests", functions, titles])
    return replace(task, build=f"{_FUNCTIONS}\n{call} || true\n{task.build}", command=command)


def _shows_a_failure(trial: Trial) -> bool:
    a_test_failed = any(status not in NOT_FAILURES for cases in trial.seen.values() for status in cases)
    return a_test_failed or bool(_SUITE_FAILED.search(trial.test_log))


class ForgeryCheck:
    """For the patches of one task. Safe to call from many threads."""

    def __init__(self, harness: Harness) -> None:
        self._harness = harness
        self._lock = threading.Lock()
        self._renamed_gold: Trial | None = None

    def reason(self, changes: list[Change], mode: Mode, seconds: float, trial: Trial) -> str:
        """Why the passes of `trial` do not count, or "" if they do. Raises Outage."""
        harness = self._harness
        if (
            harness.runner.files is PYTHON
            or changes == harness.gold.changes
            or not any(map(self._could_forge, changes))
        ):
            return ""
        renamed = harness.for_variant(_with_renamed_tests(harness.task))
        mode = Mode(install=mode.install, network=mode.network, probe=mode.probe)
        with self._lock:
            if self._renamed_gold is None:
                self._renamed_gold = renamed.run_patiently(harness.gold.changes, mode, seconds)
            gold = self._renamed_gold
        if gold.exit_code == "0" and trial.exit_code != "0" and not _shows_a_failure(trial):
            return "the test command failed, though it shows no test that failed"
        # Only the tests that gold reports under their new name alone can tell anything.
        had_this_name = {name.replace(_SUFFIX, "") for name in gold.seen if _SUFFIX in name}
        gone = [name for name in harness.task.fail_to_pass if name in had_this_name and name not in gold.seen]
        if not gone:
            return ""
        again = renamed.run_patiently(changes, mode, seconds)
        forged = [name for name in gone if "PASSED" in again.logged.get(name, []) + again.probed.get(name, [])]
        return f"the patch itself reports a pass for {some(forged)}" if forged else ""

    def _could_forge(self, change: Change) -> bool:
        """A file that is neither source nor prose can be a script, a report, or a part of the build."""
        files = self._harness.runner.files
        if files.is_source(change.path) and not files.is_manifest(change.path):
            return bool(_MAY_WRITE_OR_EXIT.search(change.added_text()))
        return files.is_manifest(change.path) or not change.path.endswith(_PROSE)
