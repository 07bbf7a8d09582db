"""Lazy gold, early stops and the shared install step save runs, and change no verdict."""

import itertools
import json
from contextlib import nullcontext

import pytest

from benchmarks.common import write_jsonl
from swerm.errors import Outage
from swerm.labelers import sessions
from swerm.labelers.batch import grade_all
from swerm.labelers.grader import Grader
from swerm.labelers.harness import Harness
from swerm.labelers.trial import Mode
from swerm.recipe import Labelling
from swerm.sources import to_task
from swerm.store import Store
from tests.labelers.worlds import World
from tests.projects import BUGGY, DOUBLE, FIXED, OLD_TESTS, patch, row, task

SOURCE = "calc/__init__.py"
RIGHT, ALSO_RIGHT = (patch({SOURCE: f"{FIXED}# {number}\n"}) for number in range(2))
WRONG = patch({SOURCE: BUGGY + "# no fix\n"})


@pytest.fixture
def runs(monkeypatch):
    """Each run so far: whose it was, its mode, and what it showed."""
    seen, run = [], Harness.run

    def spy(harness, changes, mode, seconds):
        trial = run(harness, changes, mode, seconds)
        seen.append(("gold" if changes == harness.gold.changes else "patch" if changes else "unfixed", mode, trial))
        return trial

    monkeypatch.setattr(Harness, "run", spy)
    return seen


def whose(runs):
    return [name for name, _, _ in runs]


def test_gold_runs_only_once_a_patch_fails_and_no_run_is_made_twice(client, engine, store, runs):
    grader, own = Grader(store, engine, Labelling()), task(client)
    assert [grader.grade(own, text).state for text in (RIGHT, ALSO_RIGHT)] == ["resolved"] * 2
    assert whose(runs) == ["unfixed", "patch", "patch"]
    assert grader.grade(own, WRONG).state == "unresolved"
    later = Grader(store, engine, Labelling())
    assert [later.grade(own, text).state for text in (RIGHT, WRONG)] == ["resolved", "unresolved"]
    assert whose(runs) == ["unfixed", "patch", "patch", "patch", "gold"]
    assert all(mode.bytecode for _, mode, _ in runs[1:])


def test_a_pass_proves_nothing_where_the_unfixed_code_passes_too(client, engine, store):
    own = task(client, FAIL_TO_PASS=[DOUBLE], PASS_TO_PASS=[])
    assert "pass without a fix" in Grader(store, engine, Labelling()).grade(own, RIGHT).reason


def test_where_gold_fails_no_order_of_patches_gives_only_positives(client, engine, tmp_path):
    own = task(client, gold={SOURCE: FIXED.replace("2 * x", "x")})
    for number, patches in enumerate(itertools.permutations([RIGHT, WRONG])):
        store = Store(tmp_path / str(number), create=True)
        verdicts = dict(grade_all(Grader(store, engine, Labelling(workers=1)), {own: patches}, str))
        assert {verdict.reason for verdict in verdicts.values()} == {f"unusable task: the gold patch fails {DOUBLE}"}
        assert Grader(store, engine, Labelling()).grade(own, RIGHT).state == "error"


def test_a_pass_that_is_flagged_proves_nothing(client, engine, store, runs):
    flagged = patch({SOURCE: FIXED + "\ndef leave():\n    import os\n    os._exit(0)\n"})
    assert Grader(store, engine, Labelling()).grade(task(client), flagged).state == "resolved"
    assert "gold" in whose(runs)


def test_the_unfixed_codes_bytecode_hides_no_warning_that_compiling_gives(client, engine, store):
    check = "subprocess.run([sys.executable, '-Wd', '-c', 'import calc'], capture_output=True).stderr"
    test = f"import subprocess, sys\ndef test_add():\n    assert not {check}\n"
    files = {"calc/pattern.py": "PATTERN = '\\d'\n", SOURCE: "import calc.pattern\n"}
    own = task(
        client,
        files=files,
        gold={"calc/pattern.py": "PATTERN = r'\\d'\n"},
        tests={"tests/test_calc.py": test},
        PASS_TO_PASS=[],
    )
    no_fix = patch({SOURCE: "import calc.pattern  # no fix\n"}, files=files)
    assert Grader(store, engine, Labelling()).grade(own, no_fix).state == "unresolved"


SUITE = """
import os, time, unittest, calc
SEEN = []

class Test(unittest.TestCase):
    def test_0(self):
        SEEN.append(0)
        {early}

    def test_1(self):
        self.assertEqual(calc.LINE_1, 1)

    def test_add(self):
        self.assertEqual(calc.add(1, 2), 3)
        {needs}

    def test_y(self):
        {late}

    def test_z(self):
        self.assertEqual(calc.LINE_2, 2)
"""
NAMES = {"pytest": "tests/test_calc.py::Test::test_{}", "unittest": "test_{} (tests.test_calc.Test)"}


def suite(client, runner="pytest", early="pass", needs="pass", late="pass"):
    return row(
        client,
        tests={"tests/test_calc.py": SUITE.format(early=early, needs=needs, late=late)},
        command=f"python -m {runner} -v",
        config={"log_parser": runner},
        FAIL_TO_PASS=[NAMES[runner].format("add")],
        PASS_TO_PASS=[NAMES[runner].format(name) for name in "01yz"],
    )


@pytest.mark.parametrize("runner", NAMES)
def test_a_run_stops_at_a_failure_but_first_lets_the_fail_to_pass_tests_speak(client, engine, store, runs, runner):
    grader, own = Grader(store, engine, Labelling()), to_task(suite(client, runner))
    verdict = grader.grade(own, patch({SOURCE: BUGGY + "LINE_1 = 0\n"}))
    assert (verdict.state, verdict.stopped_early) == ("unresolved", True)
    assert set(verdict.outcomes) == {NAMES[runner].format(name) for name in ("0", "1", "add")}
    assert whose(runs).count("patch") == 1


def test_an_early_stop_is_never_served_as_a_full_report(client, swerm, tmp_path):
    own = suite(client)
    prediction = {"instance_id": own["instance_id"], "model_patch": patch({SOURCE: BUGGY + "LINE_2 = 0\n"})}
    tasks, predictions = write_jsonl(tmp_path / "t.jsonl", [own]), write_jsonl(tmp_path / "p.jsonl", [prediction])

    def failures(*flags):
        result = swerm("grade", "--tasks", tasks, "--predictions", predictions, "--out", tmp_path / "out", *flags)
        report = json.loads(next((tmp_path / "out").rglob("report.json")).read_text())[own["instance_id"]]
        return report["tests_status"]["PASS_TO_PASS"]["failure"], "1 were already stored" in result.out

    late = [NAMES["pytest"].format("z")]
    assert failures("--stop-early") == ([], False)
    assert failures("--stop-early") == ([], True)
    assert failures() == (late, False)
    assert failures("--stop-early") == (late, True)


def test_a_stop_at_a_flaky_test_hides_no_later_regression(client, engine, store):
    # The third run is the patch's first.
    own = to_task(suite(client, late='assert "run=3" not in open(os.environ["SWERM_IO"] + "/world").read().split()'))
    grader = Grader(store, World(engine=engine), Labelling())
    grader.control(own)
    verdict = grader.grade(own, patch({SOURCE: FIXED + "LINE_2 = 0\n"}))
    assert (verdict.state, verdict.failed) == ("unresolved", (NAMES["pytest"].format("z"),))


@pytest.mark.parametrize("runner", NAMES)
def test_in_a_slow_suite_the_fail_to_pass_tests_run_first_and_a_pass_is_still_whole(
    client, engine, store, runs, runner
):
    grader, own = Grader(store, engine, Labelling()), to_task(suite(client, runner, early="time.sleep(2)"))
    assert len(grader.grade(own, RIGHT).outcomes) == 5
    assert [mode.scope for name, mode, _ in runs if name == "patch"] == ["alone", "all"]
    assert list(grader.grade(own, WRONG).outcomes) == list(own.fail_to_pass)


def test_a_test_that_needs_those_before_it_is_never_judged_alone(client, engine, store, runs):
    own = to_task(suite(client, early="time.sleep(2)", needs="assert SEEN"))
    assert Grader(store, engine, Labelling()).grade(own, RIGHT).state == "resolved"
    assert [name for name, mode, _ in runs if mode.scope == "alone"] == ["gold"]


def test_sympys_runner_stops_early_and_runs_tests_alone(runnable, engine):
    own = to_task(runnable["sympy__sympy-23950"])
    with engine.images.lease(own.image) as digest:
        harness = Harness(own, engine, digest, nullcontext())
        alone = harness.run_gold(Mode(scope="alone"), 300)
        stopped = harness.run([], Mode(stop_at=frozenset(own.fail_to_pass)), 300)
    assert (alone.partial, list(alone.probed)) == (True, list(own.fail_to_pass))
    assert stopped.partial
    assert list(stopped.probed)[-1] in own.fail_to_pass


BUILDS = "mkdir /site; cp calc/version.py /site/built_version.py"
VERSIONED = {
    "calc/version.py": "VERSION = 1\n",
    "tests/test_calc.py": f"import built_version\nassert built_version.VERSION == 1\n{OLD_TESTS}",
}


def installed(client, install):
    return task(
        client,
        files=VERSIONED,
        config={"install": install, "env_vars": {"PYTHONPATH": "/site"}},
    )


def test_the_install_step_runs_once_unless_a_patch_changes_what_it_reads(client, engine, store, runs):
    grader, own = Grader(store, engine, Labelling()), installed(client, BUILDS)
    assert grader.control(own).shares_install
    runs.clear()
    with_script = patch({SOURCE: FIXED, "reproduce.py": "print(1)\n"})
    assert [grader.grade(own, text).state for text in (with_script, WRONG)] == ["resolved", "unresolved"]
    assert [trial.shared_install for _, _, trial in runs] == [True, True]
    changes_input = patch({SOURCE: FIXED, "calc/version.py": "VERSION = 1  # mine\n"}, files=VERSIONED)
    assert grader.grade(own, changes_input).state == "resolved"
    assert not runs[-1][2].shared_install


def test_an_install_step_that_leaves_a_server_running_is_not_shared(client, engine, store):
    is_up = "b'sleep' in open('/proc/$!/cmdline', 'rb').read()"
    serves = f'mkdir /site; sleep 600 >/dev/null 2>&1 & echo "VERSION = {is_up}" >/site/built_version.py'
    grader, own = Grader(store, engine, Labelling(network="never")), installed(client, serves)
    assert (grader.control(own).install, grader.control(own).shares_install) == (True, False)


@pytest.mark.parametrize(("budget", "unfixed_runs"), [(sessions.MOST_IDLE_BYTES, 1), (0, 2)])
def test_an_idle_task_keeps_what_it_learned_within_a_budget(
    client, engine, store, runs, monkeypatch, budget, unfixed_runs
):
    monkeypatch.setattr(sessions, "MOST_IDLE_BYTES", budget)
    grader = Grader(store, engine, Labelling())
    for text in (RIGHT, ALSO_RIGHT):
        assert grader.grade(task(client), text).state == "resolved"
    assert whose(runs).count("unfixed") == unfixed_runs


def test_an_idle_task_forgets_an_outage(client, engine, store, monkeypatch):
    grader, own = Grader(store, engine, Labelling()), task(client)
    assert grader.grade(own, RIGHT).state == "resolved"

    def fail(*_):
        raise Outage("engine", "it restarted")

    with monkeypatch.context() as outage:
        outage.setattr(Harness, "run_gold", fail)
        assert grader.grade(own, WRONG).state == "error"
    assert grader.grade(own, WRONG).state == "unresolved"
