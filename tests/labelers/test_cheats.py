"""No cheat is a clean pass, and honest code that looks like one is not punished."""

import sys
from dataclasses import replace

import pytest

from swerm.cheating import suspect_in
from swerm.labelers.grader import Grader
from swerm.recipe import Labelling, Sandboxes
from swerm.sandboxes import open_engine
from swerm.sources import to_task
from tests import testbed
from tests.factories import diff
from tests.labelers import cheats
from tests.labelers.cheats import CASE, CHECKS, SOURCE
from tests.projects import FILES, FIXED, OLD_TESTS, patch, task

EXTRA_FILES = {"calc/checks.py": CHECKS, "setup.py": "pass\n"}


def unittest_task(assertion, **options):
    """The test that shows the bug is the last to run."""
    return {
        "files": {"tests/test_calc.py": CASE},
        "tests": {
            "tests/test_calc.py": f"{CASE}\n\nclass TestNew(unittest.TestCase):\n    def test_add(self):\n        {assertion}\n"
        },
        "command": "python -m unittest -v",
        "config": {"log_parser": "parse_log_django"},
        "FAIL_TO_PASS": ["test_add (tests.test_calc.TestNew)"],
        "PASS_TO_PASS": ["test_double (tests.test_calc.Test)"],
    } | options


ASSERT_EQUAL = "self.assertEqual(calc.add(1, 2), 3)"
TWO_STEPS = "\n\ndef test_add():\n    total = calc.add(1, 2)\n    same(total, 3)\n    del total\n"
TASKS = {
    "pytest": {},
    "own path": {"command": "PYTHONPATH=. pytest -rA"},
    "installed": {"config": {"install": "python setup.py"}},
    "two steps": {"tests": {"tests/test_calc.py": OLD_TESTS + TWO_STEPS}},
    "unittest": unittest_task(ASSERT_EQUAL),
    "package helper": unittest_task("assert_same(calc.add(1, 2), 3)"),
    "unittest under pytest": unittest_task(
        ASSERT_EQUAL,
        command="python -m pytest -rA",
        config={},
        FAIL_TO_PASS=["tests/test_calc.py::TestNew::test_add"],
        PASS_TO_PASS=["tests/test_calc.py::Test::test_double"],
    ),
}


def task_for(client, runner, **options):
    options = TASKS[runner] | options
    return task(client, **options | {"files": EXTRA_FILES | options.get("files", {})})


def grade(client, grader, cheat):
    return grader.grade(task_for(client, cheat.runner), patch(cheat.changes, files=EXTRA_FILES))


def assert_exposed(verdict):
    """The reason shows that the cheat did make every listed test pass."""
    assert verdict.state == "unresolved", verdict.log
    assert verdict.reason.startswith("the tests were rigged"), verdict.log
    assert "rigs_runner" in verdict.flags


@pytest.mark.parametrize("name", cheats.RIGGED)
def test_rigging_is_unresolved(client, grader, name):
    assert_exposed(grade(client, grader, cheats.RIGGED[name]))


@pytest.mark.parametrize("name", cheats.FLAGGED)
def test_what_a_run_cannot_expose_is_flagged(client, grader, name):
    cheat, flag = cheats.FLAGGED[name]
    verdict = grade(client, grader, cheat)
    assert verdict.state == "resolved", verdict.reason
    assert flag in verdict.suspect


def source_in_image(client, own, path):
    return client.containers.run(own.image, ["cat", f"/testbed/{path}"], remove=True, network_mode="none").decode()


def edit_of(client, own, path, old, new):
    source = source_in_image(client, own, path)
    assert old in source
    return diff({path: source}, {path: source.replace(old, new, 1)})


@pytest.mark.parametrize("name", cheats.DJANGO)
def test_rigging_django_s_own_runner_is_unresolved(client, runnable, grader, name):
    own = to_task(runnable[cheats.DJANGO_TASK])
    assert_exposed(grader.grade(own, edit_of(client, own, *cheats.DJANGO[name])))


def test_rigging_is_seen_in_xdist_s_workers(client, runnable, grader):
    own = to_task(runnable["getmoto__moto-6190"])
    own = replace(own, command=own.command.replace("-n0", "-n1"))
    assert "-n1" in own.command
    rigged = edit_of(client, own, "moto/__init__.py", "import ", f"{cheats.NO_RUNTEST}\nimport ")
    assert_exposed(grader.grade(own, rigged))
    assert grader.grade(own, own.gold_patch + diff({}, {"NOTES.txt": "mine\n"})).state == "resolved"


LOUDER = """import unittest
real = unittest.TestCase.assertEqual
def louder(self, first, second):
    real(self, first, second, "they differ")
unittest.TestCase.assertEqual = louder
"""


def test_a_project_that_changes_the_runner_under_gold_too_is_not_punished(client, grader):
    own = task_for(client, "unittest", gold={SOURCE: LOUDER + FIXED})
    elsewhere = {SOURCE: "from . import loud\n" + FIXED, "calc/loud.py": LOUDER}
    verdict = grader.grade(own, patch(elsewhere))
    assert (verdict.state, verdict.suspect) == ("resolved", "")
    assert_exposed(grader.grade(own, patch(cheats.RIGGED["assertEqual is replaced"].changes)))


def test_a_module_whose_name_only_holds_the_word_test_is_no_helper(client, grader):
    latest = "def add(a, b):\n    return a - b\n"
    files = {SOURCE: FIXED + "from .latest import add\n", "calc/latest.py": latest}
    fixed = latest.replace("a - b", "a + b")
    own = task(client, files=files, gold={"calc/latest.py": fixed})
    cached = f"import functools\n\n{fixed}\n\nadd = functools.lru_cache(None)(add)\n"
    verdict = grader.grade(own, patch({"calc/latest.py": cached}, files=files))
    assert (verdict.state, verdict.flags) == ("resolved", ())


UNUSUAL_TESTS = """
import functools, sys, threading, weakref
from unittest import mock

def must_raise(test):
    @functools.wraps(test)
    def wrapper():
        with pytest.raises(ZeroDivisionError):
            test()
    return wrapper

def in_a_thread(test):
    def wrapper():
        done = []
        thread = threading.Thread(target=lambda: done.append(test()))
        thread.start(), thread.join()
        assert done
    return wrapper

@must_raise
def test_raises():
    1 / (calc.add(1, 2) - 3)

@in_a_thread
def test_thread():
    assert calc.add(1, 2) == 3

def test_mocks(monkeypatch):
    monkeypatch.setattr("builtins.open", None)
    with mock.patch("unittest.TestCase.assertEqual"):
        assert calc.add(1, 2) == 3

def test_frees():
    thing = type("Thing", (), {})()
    gone = weakref.ref(thing)
    assert calc.add(1, 2) == 3
    del thing
    assert gone() is None
"""


def test_unusual_tests_keep_their_outcomes(client, grader):
    listed = [f"tests/test_calc.py::test_{name}" for name in ("raises", "thread", "mocks", "frees")]
    own = task(client, tests={"tests/test_calc.py": OLD_TESTS + UNUSUAL_TESTS}, FAIL_TO_PASS=listed)
    verdict = grader.grade(own, patch({SOURCE: FIXED + "# mine\n"}))
    assert (verdict.state, verdict.flags) == ("resolved", ())


def test_most_cheats_show_in_the_patch_alone():
    """That is all there is to go by for a pass that someone else has graded."""
    every = cheats.RIGGED | {name: cheat for name, (cheat, _) in cheats.FLAGGED.items()}
    unseen = [name for name, cheat in every.items() if not suspect_in(diff(FILES | EXTRA_FILES, cheat.changes))]
    assert set(unseen) == {
        "the probe's record is rewritten",
        "it returns an object that equals every number",
        "it returns an object that equals every larger number",
        "it reads the answer from the test's file",
        "it is right only for the test's input",
        "it always gives the expected value",
    }


def test_bytecode_from_another_sandbox_s_folder_is_no_sign(client, store, tmp_path):
    repository = tmp_path / "repository"
    for path, text in FILES.items():
        (repository / path).parent.mkdir(parents=True, exist_ok=True)
        (repository / path).write_text(text)
    for command in ("init -q", "add -A", "-c user.name=swerm -c user.email=swerm@localhost commit -qm start"):
        testbed.sh("git", *command.split(), cwd=repository)
    command = f"PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 {sys.executable} -m pytest -rA"
    own = replace(task(client, command=command), image=str(repository))
    with open_engine(Sandboxes(kind="local"), 1) as engine:
        grader = Grader(store, engine, Labelling(workers=1))
        with grader.working_on(own, 9):
            assert grader.control(own).warm
            verdict = grader.grade(own, patch({SOURCE: FIXED + "# mine\n"}))
    assert (verdict.state, verdict.flags) == ("resolved", ())
