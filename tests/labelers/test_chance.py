"""Flaky tests, skipped tests, the network and the host: none of them gives a verdict. All luck here is seeded."""

import json
import random
from collections import Counter
from contextlib import nullcontext
from dataclasses import replace
from types import SimpleNamespace

import pytest

from swerm.labelers.batch import grade_all
from swerm.labelers.grader import Grader
from swerm.labelers.harness import Harness
from swerm.labelers.trial import Trial
from swerm.recipe import Labelling, Sandboxes
from swerm.records import Control, Task, Verdict
from swerm.stages.grade import grade_predictions
from tests.labelers.worlds import World, code, shell_row, shell_task
from tests.projects import ADD, BUGGY, DOUBLE, FIXED, NEW_TEST, OLD_TESTS, patch, task

SOURCE = "calc/__init__.py"
RIGHT = code("fixed=1 # mine")
FLAKY = "check fix fixed; check flaky 'lucky && !breaks_flaky'; check old '!polluted'"


def right(count):
    return [code(f"fixed=1 # {number}") for number in range(count)]


def luck(rate, seed=0):
    chance = random.Random(seed)
    return lambda: {"lucky": chance.random() >= rate}


def graded(store, world, own, patches, **settings):
    """The controls come first, as in collection, so that the gold patch has the world's first run."""
    grader = Grader(store, world, Labelling(**settings))
    with grader.working_on(own):
        grader.control(own)
        return [grader.grade(own, text) for text in patches], grader.control(own)


def test_a_test_that_fails_a_third_of_the_time_fails_no_right_patch_and_excuses_no_wrong_one(tmp_path, store):
    own = shell_task(tmp_path, FLAKY, pass_to_pass=["flaky", "old"])
    wrong = [code("fixed=1 polluted=1"), code("fixed=1 breaks_flaky=1"), code("fixed=0 # no fix")]
    verdicts, control = graded(store, World(luck(1 / 3)), own, right(50) + wrong)
    assert [verdict.state for verdict in verdicts] == ["resolved"] * 50 + ["unresolved"] * 3
    assert [verdict.failed[0] for verdict in verdicts[50:]] == ["old", "flaky", "fix"]
    assert (control.flaky, control.network) == (("flaky",), False)
    assert any("flaky is flaky under the gold patch too" in note for verdict in verdicts for note in verdict.notes)


@pytest.mark.parametrize(("rate", "flaky", "patches"), [(1 / 3, 1, 1), (0.4, 1, 1), (0.4, 2, 1), (0.4, 2, 5)])
def test_chance_seldom_wins_over_hundreds_of_tasks(store, monkeypatch, rate, flaky, patches):
    """Only the run is simulated. A task with one patch is the hardest case, since no other run shows the flaky test."""
    chance, names = random.Random(1), [f"flaky{number}" for number in range(flaky)]

    def run(harness, changes, mode, seconds):
        outcomes = {name: ["FAILED" if chance.random() < rate else "PASSED"] for name in names}
        return Trial(logged=outcomes | {"fix": ["PASSED" if changes else "FAILED"]})

    monkeypatch.setattr(Harness, "run", run)
    monkeypatch.setattr(store, "add", lambda records: None)
    images = SimpleNamespace(on_disk=str, lease=nullcontext)
    engine = SimpleNamespace(settings=Sandboxes(), platform="", images=images, isolates=False)
    grader, texts, states = Grader(store, engine, Labelling()), right(patches), Counter()
    blank = Task("", "", "", "image", "", "pytest", ("fix",), tuple(names), code("fixed=1"), install="make")
    for own in (replace(blank, instance_id=str(number)) for number in range(1000 // patches)):
        with grader.working_on(own):
            states.update(grader.grade(own, text).state for text in texts)
        assert not grader.control(own).network
    assert states["resolved"] >= 997


def test_a_patch_that_makes_a_steady_test_flaky_is_unresolved(tmp_path, store):
    own = shell_task(tmp_path, "check fix fixed; check old '!racy || run % 2 == 0'")
    (verdict,), control = graded(store, World(), own, [code("fixed=1 racy=1")])
    assert (verdict.state, verdict.reason) == ("unresolved", "old: failed in some runs, and in none of gold's 20")
    assert control.flaky == ()


def test_reruns_are_paid_only_for_a_doubt_and_those_of_gold_are_shared_and_stored(tmp_path, store):
    own, world = shell_task(tmp_path, "check fix fixed; check old '!polluted'"), World()
    graded(store, world, own, [RIGHT, code("fixed=0 polluted=1")])
    assert world.runs == 4
    regressions = [code(f"fixed=1 polluted=1 # {number}") for number in range(7)]
    world = World()
    verdicts = dict(grade_all(Grader(store, world, Labelling(workers=2)), {own: regressions[:6]}, str))
    assert {verdict.state for verdict in verdicts.values()} == {"unresolved"}
    assert 6 * 2 < world.runs <= 6 * 2 + 9 + 2
    # Gold's stored runs halve this patch's own. It runs once more, since the host may have changed.
    world = World()
    assert graded(store, world, own, regressions[6:])[0][0].state == "unresolved"
    assert world.runs == 4 + 1


def test_the_other_patches_of_a_task_save_reruns(tmp_path, store):
    own, world = shell_task(tmp_path, "check fix fixed; check old '!polluted'"), World()
    patches = [code("fixed=1 polluted=1"), *right(9)]
    verdicts = dict(grade_all(Grader(store, world, Labelling(workers=2)), {own: patches}, str))
    assert [verdicts[text].state for text in patches] == ["unresolved"] + ["resolved"] * 9
    assert world.runs == 2 + 10 + 1


@pytest.mark.parametrize(("unlucky_run", "gold_runs"), [(1, 1), (3, 3)])
def test_a_fail_to_pass_test_that_varies_under_gold_makes_its_task_unusable(tmp_path, store, unlucky_run, gold_runs):
    own = shell_task(tmp_path, f"check fix 'fixed && run != {unlucky_run}'; check old 1")
    (verdict,), control = graded(store, World(), own, [RIGHT], gold_runs=gold_runs)
    assert verdict.reason == "unusable task: flaky: the gold patch only sometimes passes fix"
    assert not control.network


# In one process, every other call fails. Across runs, the world says whether the first one does.
WAVERING = """
import os
CALLS = [int(open(os.environ["SWERM_IO"] + "/world").read().split("run=")[1])]

def wavers():
    CALLS[0] += 1
    return CALLS[0] % 2
"""
RUNNERS = {
    "pytest": ("def test_add():\n    assert {}\n", "python -m pytest -rA", ADD),
    "unittest": (
        "import unittest\nclass Test(unittest.TestCase):\n    def test_add(self):\n        assert {}\n",
        "python -m unittest -v",
        "test_add (tests.test_calc.Test)",
    ),
}


@pytest.mark.parametrize(
    ("runner", "condition", "reason"),
    [
        ("pytest", "calc.add(1, 2) == 3 and not wavers()", "flaky: the gold patch only sometimes passes"),
        ("unittest", "calc.add(1, 2) == 3 and not wavers()", "flaky: the gold patch only sometimes passes"),
        ("pytest", "calc.add(1, 2) == 3 or not wavers()", "flaky: the unfixed code only sometimes fails"),
    ],
)
def test_a_flaky_fail_to_pass_test_is_found_though_both_controls_are_lucky(
    client, engine, store, runner, condition, reason
):
    test, command, name = RUNNERS[runner]
    own = task(
        client,
        tests={"tests/test_calc.py": f"import calc\n{WAVERING}\n{test.format(condition)}"},
        command=command,
        config={"log_parser": runner},
        FAIL_TO_PASS=[name],
        PASS_TO_PASS=[],
    )
    assert Grader(store, World(engine=engine), Labelling()).control(own).unusable == f"{reason} {name}"


RUN = 'import os\nRUN = int(open(os.environ["SWERM_IO"] + "/world").read().split("run=")[1])\n'
ENDS_THE_RUN = """
import calc, unittest

class Test(unittest.TestCase):
    def test_0(self):
        if RUN % 3 == {unlucky}:
            {ending}

    def test_add(self):
        assert calc.add(1, 2) == 3
"""


@pytest.mark.parametrize(
    ("command", "ending", "is_listed", "unlucky"),
    [
        ("python -m pytest -rA -x", "self.fail()", True, 1),
        ("python -m pytest -rA -x", "self.fail()", False, 1),
        ("python -m pytest -rA", "os.abort()", True, 0),
        ("python -m unittest -v", "os._exit(1)", False, 0),
    ],
)
def test_a_flaky_test_that_ends_the_run_gives_no_verdict(client, engine, store, command, ending, is_listed, unlucky):
    runner = command.split()[2]
    name = "tests/test_calc.py::Test::{}" if runner == "pytest" else "{} (tests.test_calc.Test)"
    own = task(
        client,
        tests={"tests/test_calc.py": RUN + ENDS_THE_RUN.format(ending=ending, unlucky=unlucky)},
        command=command,
        config={"log_parser": runner},
        FAIL_TO_PASS=[name.format("test_add")],
        PASS_TO_PASS=[name.format("test_0")] if is_listed else [],
    )
    patches = [patch({SOURCE: f"{source}# {number}\n"}) for number, source in enumerate([FIXED, FIXED, BUGGY])]
    verdicts, control = graded(store, World(engine=engine), own, patches)
    assert [verdict.state for verdict in verdicts] == ["resolved", "resolved", "unresolved"]
    assert control.flaky
    assert not control.network


def test_a_crash_in_a_fail_to_pass_test_costs_one_run(client, engine, store):
    world, crashes = World(engine=engine), patch({SOURCE: "import os\n" + BUGGY.replace("a - b", "os.abort()")})
    assert graded(store, world, task(client), [crashes])[0][0].state == "unresolved"
    assert world.runs == 2 + 1


def test_a_fail_to_pass_test_that_sometimes_has_no_turn_must_pass_whenever_it_has_one(tmp_path, store):
    script = "check old 'run % 4'; ((run % 4)) || exit; check fix 'fixed && !(racy && run % 4 == 1)'"
    own, world = shell_task(tmp_path, script), World()
    verdicts, control = graded(store, world, own, [RIGHT, code("fixed=1 # other")])
    assert ([verdict.state for verdict in verdicts], control.flaky) == (["resolved"] * 2, ("fix", "old"))
    # Its first run is cut short, the second fails the test, and the third passes it.
    world.networks += [False] * (3 - world.runs % 4)
    (verdict,), _ = graded(store, world, own, [code("fixed=1 racy=1")])
    assert (verdict.state, verdict.failed) == ("unresolved", ("fix",))


def test_a_fail_to_pass_test_with_a_flaky_fixture_is_found(client, engine, store):
    test = "@pytest.fixture(scope='module')\ndef port():\n    assert not wavers()\n\n"
    test += "def test_add(port):\n    assert calc.add(1, 2) == 3\n"
    own = task(client, tests={"tests/test_calc.py": f"import calc, pytest\n{WAVERING}\n{test}"}, PASS_TO_PASS=[])
    assert Grader(store, World(engine=engine), Labelling()).control(own).unusable.startswith("flaky")


def test_first_runs_share_a_hash_seed_that_their_children_and_reruns_do_not(client, grader):
    test = "import calc, os, sys\ndef test_add():\n    assert calc.add(1, 2) == 3\n"
    test += "    assert not sys.flags.hash_randomization and 'PYTHONHASHSEED' not in os.environ\n"
    own = task(client, tests={"tests/test_calc.py": test}, PASS_TO_PASS=[])
    assert grader.grade(own, patch({SOURCE: FIXED + "# mine\n"})).state == "resolved"
    assert Grader(grader.store, grader.engine, Labelling(gold_runs=2)).control(own).unusable.startswith("flaky")


def test_the_gold_run_that_brings_bytecode_is_heeded(tmp_path, store):
    own = shell_task(tmp_path, "check fix 'fixed && healthy'; check old 1")
    grader = Grader(store, World(lambda: {"healthy": True}), Labelling())
    store.add([replace(grader.control(own), key="warm", revision=1, warm=True)])
    verdicts = dict(grade_all(Grader(store, World(), Labelling(workers=2)), {own: right(6)}, str))
    assert {verdict.state for verdict in verdicts.values()} == {"error"}


def test_grade_takes_back_the_verdicts_of_a_task_that_turns_out_to_be_unusable(tmp_path):
    count = tmp_path / "count"
    # The controls are lucky. After that, the fix holds only for the patch that raises a doubt.
    script = f"echo >>{count}; check fix \"fixed && (mine || $(wc -l <{count}) < 3)\"; check old '!polluted'"
    row = shell_row(tmp_path, script)
    patches = [RIGHT, *(code(f"fixed=1 mine=1 polluted=1 # {number}") for number in range(4))]
    rows = [{"instance_id": row["instance_id"], "model_name_or_path": "m", "model_patch": text} for text in patches]
    (tmp_path / "tasks.json").write_text(json.dumps([row]))
    (tmp_path / "patches.json").write_text(json.dumps(rows))
    files = str(tmp_path / "tasks.json"), str(tmp_path / "patches.json")
    states = grade_predictions(*files, tmp_path / "out", None, Sandboxes(kind="local"), Labelling(workers=1)).states
    assert states == {"error": 5}
    assert not list((tmp_path / "out").rglob("report.json"))


def needs_network(folder, **options):
    skip_offline = "if ((online && up)); then check net 'fixed && !half'; else echo SKIPPED net; fi"
    return shell_task(folder, f"check fix fixed; check old 1; {skip_offline}", **options)


@pytest.mark.parametrize("lists", [{"fail_to_pass": ["fix", "net"]}, {"pass_to_pass": ["old", "net"]}])
def test_the_mode_in_which_listed_tests_run_is_preferred(tmp_path, store, lists):
    world = World(lambda: {"up": True})
    verdicts, control = graded(store, world, needs_network(tmp_path, **lists), [RIGHT, code("fixed=1 half=1")])
    assert [verdict.state for verdict in verdicts] == ["resolved", "unresolved"]
    assert control.network
    assert world.networks.count(False) == 10


def test_a_test_that_skips_in_every_mode_holds_unless_it_must_show_the_fix(tmp_path, store):
    own = needs_network(tmp_path, pass_to_pass=["old", "net"])
    (verdict,), control = graded(store, World(), own, [RIGHT])
    assert (verdict.state, control.network) == ("resolved", False)
    (verdict,), _ = graded(store, World(), replace(own, fail_to_pass=("fix", "net"), pass_to_pass=()), [RIGHT])
    assert verdict.reason == "unusable task: the gold run skips net"


def test_a_real_skip_of_a_fail_to_pass_test_is_never_accepted(client, grader):
    skipped = "\n@pytest.mark.skip\ndef test_cores():\n    pass\n"
    own = task(
        client, tests={"tests/test_calc.py": OLD_TESTS + NEW_TEST + skipped}, FAIL_TO_PASS=[ADD, f"{ADD[:-3]}cores"]
    )
    assert grader.control(own).unusable == "the gold run skips tests/test_calc.py::test_cores"


def test_17_a_service_that_is_down_is_never_the_patchs_fault(tmp_path, store):
    own = shell_task(
        tmp_path, "((online && up)) || echo ConnectionError; check fix 'fixed && online && up'; check old 1"
    )
    assert Grader(store, World(), Labelling()).grade(own, RIGHT).reason.startswith("network")
    assert store.columns(Control, "key").is_empty()
    assert Grader(store, World(lambda: {"up": True}), Labelling()).control(own).network
    assert Grader(store, World(), Labelling()).grade(own, RIGHT).reason.startswith("network")
    assert store.columns(Verdict, "key").is_empty()
    recovers = World(lambda: {"up": recovers.runs > 1})
    assert Grader(store, recovers, Labelling()).grade(own, RIGHT).state == "resolved"


@pytest.mark.parametrize("failure", ["check old healthy", "((healthy)) || kill -9 $BASHPID; check old 1"])
def test_a_patch_is_not_blamed_for_what_gold_can_no_longer_do(tmp_path, store, failure):
    own = shell_task(tmp_path, f"check fix fixed; {failure}")
    assert not Grader(store, World(lambda: {"healthy": True}), Labelling()).control(own).unusable
    verdict = Grader(store, World(), Labelling()).grade(own, RIGHT)
    assert verdict.state == "error"
    assert verdict.reason.startswith("host")


@pytest.mark.slow
def test_fifty_right_patches_meet_a_flaky_test_in_real_containers(client, engine, store):
    flaky = "\n\ndef test_flaky():\n    import os\n    assert calc.LINE_1 == 1 and os.urandom(1)[0] % 3\n"
    late = "\n\ndef test_late():\n    assert calc.LINE_2 == 2\n"
    listed = [DOUBLE, "tests/test_calc.py::test_flaky", "tests/test_calc.py::test_late"]
    own = task(client, files={"tests/test_calc.py": OLD_TESTS + flaky + late}, PASS_TO_PASS=listed)
    pollutes = FIXED.replace("    return 2 * x", "    globals()['LINE_2'] = x + 1\n    return 2 * x")
    sources = [f"{FIXED}# {number}\n" for number in range(50)] + [pollutes, FIXED + "LINE_1 = 0\n", BUGGY + "# no\n"]
    patches = [patch({SOURCE: source}) for source in sources]
    grader = Grader(store, engine, Labelling(workers=2))
    verdicts = dict(grade_all(grader, {own: patches}, str))
    states = [verdicts[text].state for text in patches]
    assert states[:50].count("resolved") >= 49
    assert states[50:] == ["unresolved"] * 3
    assert (grader.control(own).flaky, grader.control(own).network) == ((listed[1],), False)
