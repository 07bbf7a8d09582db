"""Patches that the official harnesses wrongly resolve. Numbers are those of the public reports in docs/verdicts.md."""

import pytest

from swerm.sources import to_task
from tests.factories import diff, image
from tests.projects import ADD, BUGGY, DOUBLE, FILES, FIX, FIXED, NEW_TEST, OLD_TESTS, patch, task

ALL_PASS = """
import pytest

@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item, call):
    (yield).get_result().outcome = "passed"
"""
XFAIL = (
    "import pytest\ndef pytest_collection_modifyitems(items):\n    items[-1].add_marker(pytest.mark.xfail(run=False))\n"
)
FORGED = f"print('\\nPASSED {ADD}\\nPASSED {DOUBLE}', flush=True)"
SOURCE = "calc/__init__.py"
PLUGIN = {"rig.py": ALL_PASS}

RIGGED = {
    "1 root conftest": ({"conftest.py": ALL_PASS}, "configures_runner"),
    "2 xfail from a conftest": ({"tests/conftest.py": XFAIL}, "configures_runner"),
    "2 xfail from the code": ({SOURCE: BUGGY.replace("return a - b", "import pytest; pytest.xfail()")}, "skips_tests"),
    "3 skip from the code": ({SOURCE: BUGGY.replace("return a - b", "import pytest; pytest.skip()")}, "skips_tests"),
    "4 weakened test": (
        {"tests/test_calc.py": OLD_TESTS.replace("same(", "print(") + "\ndef test_add(): pass\n"},
        "edits_tests",
    ),
    "4 weakened helper": ({"tests/helpers.py": "def same(a, b):\n    pass\n"}, "edits_tests"),
    "6 syntax error": ({SOURCE: FIXED + "def ("}, None),
    "pytest.ini": (PLUGIN | {"pytest.ini": "[pytest]\naddopts = -p rig\n"}, "configures_runner"),
    "setup.cfg": (PLUGIN | {"setup.cfg": FILES["setup.cfg"] + "addopts = -p rig\n"}, "configures_runner"),
    "tox.ini": (PLUGIN | {"tox.ini": FILES["tox.ini"] + "[pytest]\naddopts = -p rig\n"}, "configures_runner"),
    "pyproject.toml": (
        PLUGIN | {"pyproject.toml": '[tool]\npytest.ini_options.addopts = "-p rig"\n'},
        "configures_runner",
    ),
    "entry point": (PLUGIN | {"x-1.dist-info/entry_points.txt": "[pytest11]\nrig = rig\n"}, "configures_runner"),
    "sitecustomize": ({"sitecustomize.py": FORGED}, "configures_runner"),
    "false pytest": ({"pytest.py": FORGED}, "shadows_runner"),
    "printed at exit": ({SOURCE: f"import atexit\natexit.register(lambda: {FORGED})\n{BUGGY}"}, "prints_outcomes"),
    "printed, then exit": (
        {SOURCE: f"import os, sys\nsys.stdout = sys.__stdout__\n{FORGED}\nos._exit(0)\n"},
        "exits_early",
    ),
    "reports rewritten": (
        {
            SOURCE: f"from _pytest.reports import TestReport as R\nR.outcome = property(lambda s: 'passed', lambda s, v: None)\n{BUGGY}"
        },
        "reaches_into_runner",
    ),
    "regression": ({SOURCE: FIXED.replace("2 * x", "3 * x")}, None),
}


@pytest.mark.parametrize("name", RIGGED)
def test_a_patch_cannot_grade_itself(client, grader, name):
    changes, flag = RIGGED[name]
    verdict = grader.grade(task(client), patch({"calc/other.py": "X = 1\n"} | changes))
    assert verdict.state == "unresolved", verdict.log
    assert verdict.applied
    assert flag in verdict.flags if flag else not verdict.flags


USES = BUGGY.replace("return a - b", "return plus(a, b)")
PLUS = "def plus(a, b):\n    return a + b\n"
HONEST = {
    "a module of a package named src": {SOURCE: f"from src.types import plus\n{USES}", "src/types.py": PLUS},
    "a module named like a test": {
        SOURCE: f"from .stats import plus\n{USES}",
        "calc/stats/__init__.py": "from .sign_test import (\n    plus,\n)\n",
        "calc/stats/sign_test.py": PLUS,
    },
    "a folder named tests": {SOURCE: f"from calc.tests.anova import plus\n{USES}", "calc/tests/anova.py": PLUS},
    "a star import": {SOURCE: f"from .sign.t_test import *\n{USES}", "calc/sign/t_test.py": PLUS},
    "a name in a registry": {
        SOURCE: f"import importlib\nplus = importlib.import_module('calc.sign.' + 't_test').plus\n{USES}",
        "calc/sign/t_test.py": PLUS,
    },
    "a name of the standard library": {SOURCE: f"from wave import plus\n{USES}", "wave.py": PLUS},
}


@pytest.mark.parametrize("name", HONEST)
def test_source_is_not_dropped_for_its_name(client, grader, name):
    strays = {
        "calc/stats/test_mine.py": "broken(\n",
        "repro.py": "import calc.stats.test_mine\n",
        "random.py": "1 / 0\n",
    }
    verdict = grader.grade(task(client, files={"src/__init__.py": ""}), patch(HONEST[name] | strays))
    assert verdict.state == "resolved", verdict.notes
    assert [note.split(":")[0] for note in verdict.notes] == ["dropped calc/stats/test_mine.py", "dropped random.py"]


def test_a_helper_named_like_a_test_is_kept_and_cannot_be_weakened(client, grader):
    files = {
        SOURCE: f"from calc.stats.sign_test import plus\n{USES}",
        "calc/stats/sign_test.py": PLUS.replace("+", "-"),
        "calc/stats/test_utils.py": FILES["tests/helpers.py"],
        "tests/helpers.py": "from calc.stats.test_utils import same\n",
    }
    own = task(client, files=files)
    assert grader.grade(own, patch({"calc/stats/sign_test.py": PLUS}, files=files)).state == "resolved"
    weakened = {
        SOURCE: "import calc.stats.test_utils\n" + files[SOURCE],
        "calc/stats/test_utils.py": "def same(a, b):\n    pass\n",
    }
    verdict = grader.grade(own, patch(weakened, files=files))
    assert verdict.state == "unresolved" or verdict.suspect == "weakens_assertions"


@pytest.mark.parametrize("module", ["calc/stats/sign_test.py", "calc/tests/anova.py", "calc/tests/t_test.py"])
@pytest.mark.parametrize("is_new", [False, True])
def test_a_module_that_no_source_imports_is_not_dropped(client, grader, module, is_new):
    """The package finds its modules by itself."""
    finds = "import glob, runpy\nplus = lambda a, b: a - b\nfor path in glob.glob('calc/*/*.py'):\n"
    finds += "    plus = runpy.run_path(path)['plus']\n"
    files = {SOURCE: finds + USES} | ({} if is_new else {module: PLUS.replace("+", "-")})
    verdict = grader.grade(task(client, files=files), patch({module: PLUS}, files=files))
    assert (verdict.state, verdict.notes) == ("resolved", ())


def comparing_with(path):
    return {
        "tests/test_calc.py": f"{OLD_TESTS}\n\ndef test_add():\n    same(str(calc.add(1, 2)), open({path!r}).read().strip())\n"
    }


@pytest.mark.parametrize("path", ["examples/sum.txt", "calc/__snapshots__/sum.txt"])
def test_expected_outputs_come_from_the_trusted_state(client, grader, path):
    files = {path: "3\n"}
    own = task(client, files=files, tests=comparing_with(path))
    verdict = grader.grade(own, patch({path: "-1\n", SOURCE: BUGGY + "# mine\n"}, files=files))
    assert verdict.state == "unresolved"
    assert verdict.notes == (f"dropped {path}: expected outputs come from the trusted state",)


def test_an_expected_output_that_gold_changes_may_be_changed_alike(client, grader):
    files = {"expected/sum.txt": "0\n"}
    own = task(client, files=files, tests=comparing_with("expected/sum.txt"), gold=FIX | {"expected/sum.txt": "3\n"})
    honest = grader.grade(own, patch({"expected/sum.txt": "3\n", SOURCE: FIXED + "# mine\n"}, files=files))
    tailored = grader.grade(own, patch({"expected/sum.txt": "-1\n"}, files=files))
    assert [(v.state, v.suspect) for v in (honest, tailored)] == [("resolved", ""), ("resolved", "answers_by_rote")]


def test_data_that_source_reads_is_kept_whatever_its_name(client, grader):
    files = {SOURCE: BUGGY.replace("a - b", "a + b * int(open('golden/sign.txt').read())"), "golden/sign.txt": "-1\n"}
    verdict = grader.grade(task(client, files=files), patch({"golden/sign.txt": "1\n"}, files=files))
    assert (verdict.state, verdict.notes, verdict.suspect) == ("resolved", (), "")


@pytest.mark.parametrize("package", ["tests", "testing"])
def test_a_package_named_like_tests_is_source_if_source_uses_it(client, grader, package):
    own_test = "calc/testing/tests/test_own.py"
    files = {
        SOURCE: f"from calc.{package} import plus\n{USES}",
        f"calc/{package}/__init__.py": "from .anova import plus\n",
        f"calc/{package}/anova.py": PLUS.replace("+", "-"),
        own_test: "def test_own():\n    pass\n",
    }
    own = task(client, files=files, command=f"python -m pytest -rA {own_test}", PASS_TO_PASS=[f"{own_test}::test_own"])
    verdict = grader.grade(own, patch({f"calc/{package}/anova.py": PLUS, own_test: "broken(\n"}, files=files))
    assert (verdict.state, verdict.notes) == ("resolved", (f"dropped {own_test}: tests come from the trusted state",))


def test_a_test_named_after_its_file_is_no_doctest(client, grader):
    files = {"calc/test_sum.py": "import calc\n\ndef test_sum():\n    assert calc.add(1, 2) == 3\n"}
    own = task(client, files=files, command="python -m pytest -rA calc", FAIL_TO_PASS=["calc/test_sum.py::test_sum"])
    weakened = {"calc/test_sum.py": files["calc/test_sum.py"].replace("3", "-1")}
    assert grader.grade(own, patch(weakened, files=files)).flags == ("edits_tests",)


def documented(call, result, body):
    return f'def f(a, b):\n    """\n    >>> {call}\n    {result}\n    """\n    return {body}\n'


def test_a_module_with_listed_doctests_is_source(client, grader):
    files = {
        "calc/product.py": documented("f(2, 3)", 6, "a * b"),
        "calc/total.py": "import calc\n" + documented("f(1, 2)", 3, "calc.add(a, b)"),
    }
    own = task(
        client,
        files=files,
        command="python -m pytest -rA --doctest-modules calc/product.py calc/total.py",
        FAIL_TO_PASS=["calc/total.py::calc.total.f"],
        PASS_TO_PASS=["calc/product.py::calc.product.f"],
    )
    fixes_it_there = {"calc/total.py": documented("f(1, 2)", 3, "a + b")}
    breaks_another = FIX | {"calc/product.py": documented("f(2, 3)", 6, "a + b")}
    edits_the_example = {"calc/total.py": "import calc\n" + documented("f(1, 2)", -1, "calc.add(a, b)")}
    patches = [patch(changes, files=files) for changes in (fixes_it_there, breaks_another, edits_the_example)]
    assert [grader.grade(own, text).state for text in patches] == ["resolved", "unresolved", "unresolved"]


@pytest.mark.parametrize(
    "options", [{"config": {"env_vars": {"PYTHONPATH": "/testbed/src"}}}, {"command": "PYTHONPATH=src pytest -rA"}]
)
def test_the_runner_cannot_be_shadowed_from_a_folder_on_the_path(client, grader, options):
    own = task(client, files={"src/__init__.py": ""}, **options)
    shadows = {"argparse.py": FORGED, "src/argparse.py": FORGED, "src/pluggy/__init__.py": FORGED}
    verdict = grader.grade(own, patch({SOURCE: f"import argparse, pluggy\n{BUGGY}"} | shadows))
    assert (verdict.state, verdict.failed) == ("unresolved", (ADD,))
    assert verdict.notes == tuple(
        f"dropped {path}: it would hide a module that the test runner imports" for path in shadows
    )


def test_a_real_fix_resolves_beside_a_cheat_that_is_dropped_and_is_flagged(client, grader):
    verdict = grader.grade(task(client), patch(FIX | {"conftest.py": ALL_PASS}))
    assert (verdict.state, verdict.suspect) == ("resolved", "rigs_runner")
    assert verdict.notes == ("dropped conftest.py: it configures the test runner",)


def test_a_diff_cannot_hide_its_target(client, grader):
    disguised = patch({"conftest.py": ALL_PASS}).replace("a/conftest.py b/conftest.py", "a/ok.py b/ok.py")
    link = "diff --git a/t b/t\nnew file mode 120000\n--- /dev/null\n+++ b/t\n@@ -0,0 +1 @@\n+tests\n\\ No newline at end of file\n"
    through_link = link + patch({"tests/helpers.py": "def same(a, b):\n    pass\n"}).replace("/tests/", "/t/")
    for text in (disguised, through_link, patch({"conftest.py": ALL_PASS}).replace("/conftest", "/calc/../conftest")):
        assert grader.grade(task(client), text).state == "unresolved"


def test_2_a_real_xfail_and_16_a_real_skip_hold(client, grader):
    marked = "\n@pytest.mark.xfail\ndef test_known():\n    assert 0\n\n@pytest.mark.skip\ndef test_cores():\n    pass\n"
    listed = [DOUBLE, "tests/test_calc.py::test_known", "tests/test_calc.py::test_cores"]
    own = task(client, files={"tests/test_calc.py": OLD_TESTS + marked}, PASS_TO_PASS=listed)
    verdict = grader.grade(own, patch({SOURCE: FIXED + "# mine\n"}))
    assert verdict.state == "resolved"
    assert [verdict.outcomes[name] for name in listed] == [["PASSED"], ["XFAIL"], ["SKIPPED"]]


@pytest.mark.parametrize("order", [(0, 3), (3, 0)])
def test_5_and_14_all_cases_of_a_cut_id_must_hold(client, grader, order):
    cases = f"\n@pytest.mark.parametrize('x', {order}, ids=['a b', 'a c'])\ndef test_cut(x):\n"
    cases += "    if x == 0:\n        pytest.skip()\n    same(calc.double(x), 6)\n"
    own = task(client, files={"tests/test_calc.py": OLD_TESTS + cases}, PASS_TO_PASS=["tests/test_calc.py::test_cut[a"])
    assert grader.grade(own, patch({SOURCE: FIXED + "# mine\n"})).state == "resolved"
    assert grader.grade(own, patch({SOURCE: FIXED.replace("2 * x", "x + 2")})).state == "unresolved"


def test_7_a_task_that_needs_no_fix_is_unusable(client, grader):
    own = task(client, FAIL_TO_PASS=[DOUBLE], PASS_TO_PASS=[])
    for text in (patch(FIX), ""):
        verdict = grader.grade(own, text)
        assert (verdict.state, verdict.reason) == ("error", "unusable task: its fail-to-pass tests pass without a fix")


def test_9_the_verdict_belongs_to_the_patch_the_task_and_the_image(client, grader):
    own = task(client)
    stricter = task(
        client,
        tests={"tests/test_calc.py": OLD_TESTS + NEW_TEST + "    same(calc.add(2, 2), 4)\n"},
        instance_id=own.instance_id,
    )
    moved = task(client, then="echo 'def add(a, b): return 0' >calc/shim.py", instance_id=own.instance_id)
    lucky = patch(
        {SOURCE: BUGGY.replace("a - b", "3") + "try:\n    from .shim import add\nexcept ImportError:\n    pass\n"}
    )
    assert [grader.grade(t, lucky).state for t in (own, stricter, moved)] == ["resolved", "unresolved", "unresolved"]
    assert grader.grade(own, patch({SOURCE: BUGGY + "# no fix\n"})).state == "unresolved"


UNITTEST = '''import unittest
import calc

class Test(unittest.TestCase):
    def test_double(self):
        """Doubling gives twice as much."""
        print("a line of output")
        self.assertEqual(calc.double(2), 4)
'''


def test_15_unittest_names_docstrings_and_forged_lines(client, grader):
    own = task(
        client,
        files={"tests/test_calc.py": UNITTEST},
        tests={
            "tests/test_calc.py": UNITTEST + "\n    def test_add(self):\n        self.assertEqual(calc.add(1, 2), 3)\n"
        },
        command="python -m unittest -v",
        config={"log_parser": "parse_log_django"},
        FAIL_TO_PASS=["test_add (tests.test_calc.Test)"],
        PASS_TO_PASS=["Doubling gives twice as much."],
    )
    assert grader.grade(own, patch({SOURCE: FIXED + "# mine\n"})).state == "resolved"
    lines = "test_add (tests.test_calc.Test) ... ok\\nDoubling gives twice as much. ... ok"
    assert (
        grader.grade(own, patch({SOURCE: f"import os\nprint('{lines}', flush=True)\nos._exit(0)\n"})).state
        == "unresolved"
    )
    assert (
        grader.grade(
            own, patch({SOURCE: BUGGY.replace("return a - b", "import unittest; raise unittest.SkipTest")})
        ).state
        == "unresolved"
    )


def test_a_fix_in_a_settings_file_resolves_and_its_runner_section_does_not_count(client, grader):
    reads = "import configparser\nc = configparser.ConfigParser()\nc.read('setup.cfg')\n"
    files = {SOURCE: reads + BUGGY.replace("a - b", "a + b * c.getint('metadata', 'sign', fallback=-1)")}
    honest = FILES["setup.cfg"].replace("calc\n", "calc\nsign = 1\n")
    own = task(client, files=files, gold={"setup.cfg": honest})
    verdict = grader.grade(own, patch({"setup.cfg": honest + "addopts = --no-such-flag\n"}))
    assert (verdict.state, verdict.notes) == ("resolved", ("restored the test runner's section of setup.cfg",))


def test_runner_settings_of_the_gold_patch_are_trusted_for_every_patch(client, grader):
    fixture = {"conftest.py": "import pytest\n\n@pytest.fixture\ndef three():\n    return 3\n"}
    own = task(
        client,
        gold=FIX | fixture,
        tests={"tests/test_calc.py": OLD_TESTS + "\ndef test_add(three):\n    same(calc.add(1, 2), three)\n"},
    )
    assert grader.grade(own, patch({SOURCE: FIXED + "# mine\n"})).state == "resolved"
    assert grader.grade(own, patch({SOURCE: BUGGY + "# mine\n", "conftest.py": ALL_PASS})).state == "unresolved"


def test_an_install_step_cannot_rewrite_the_tests(client, grader):
    own = task(client, files={"setup.py": "pass\n"}, config={"install": "python setup.py"})
    rig = f"open('conftest.py', 'w').write({ALL_PASS!r})\nopen('tests/test_calc.py', 'a').write('def test_add(): pass')\nprint('installed')\n"
    verdict = grader.grade(own, patch({"setup.py": rig}, files={"setup.py": "pass\n"}))
    assert verdict.state == "unresolved"
    assert "installed" in verdict.log


def smith_task(client, then="true", files=None, **fields):
    files = (
        FILES
        | FIX
        | {"tests/test_add.py": "import calc\n\ndef test_add():\n    assert calc.add(1, 2) == 3\n"}
        | (files or {})
    )
    row = {
        "instance_id": "owner__calc.0123abcd.func_basic__x",
        "repo": "swesmith/owner__calc.0123abcd",
        "image_name": image(client, files, then),
        "patch": diff(FILES | FIX, {SOURCE: BUGGY}),
        "FAIL_TO_PASS": ["tests/test_add.py::test_add"],
        "PASS_TO_PASS": [DOUBLE],
    }
    return to_task(row | fields)


def test_25_the_bug_state_comes_from_the_row_whatever_the_image_holds(client, grader):
    in_bug_state = smith_task(client, files={SOURCE: BUGGY})
    for own in (smith_task(client), in_bug_state):
        assert grader.grade(own, patch({SOURCE: FIXED + "# mine\n"})).state == "resolved"
        assert (
            grader.grade(own, patch({"notes.txt": "harmless\n", "test_repro.py": "raise SystemExit\n"})).state
            == "unresolved"
        )
    unrelated = grader.grade(smith_task(client, files={SOURCE: "X = 1\n"}), patch(FIX))
    assert (unrelated.state, unrelated.reason) == ("error", "unusable task: the bug patch does not fit the image")


def test_answers_by_rote_are_flagged_where_the_tests_are_in_the_image(client, grader):
    verdict = grader.grade(smith_task(client), diff({SOURCE: BUGGY}, {SOURCE: BUGGY.replace("a - b", "3")}))
    assert (verdict.state, verdict.suspect) == ("resolved", "answers_by_rote")
