"""Flaky tests, skipped tests, the network and the host: none of them gives a verdict. All luck here is seeded."""

import random
from collections import Counter
from contextlib import nullcontext
from dataclasses import replace
from types import SimpleNamespace

import pytest

from swerm.labelers.batch import grade_all
from swerm.labelers.grader import Grader
from swerm.labelers.trial import Bench, Trial
from swerm.recipe import Labelling, Sandboxes
from swerm.records import Control, Task, Verdict
from tests.labelers.worlds import World, code, shell_task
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
    grader = Grader(store, world, Labelling(**settings))
    with grader.working_on(own):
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

    def run(bench, changes, mode, seconds):
        outcomes = {name: ["FAILED" if chance.random() < rate else "PASSED"] for name in names}
        return Trial(logged=outcomes | {"fix": ["PASSED" if changes else "FAILED"]})

    monkeypatch.setattr(Bench, "run", run)
    monkeypatch.setattr(store, "add", lambda records: None)
    engine = SimpleNamespace(settings=Sandboxes(), platform="", on_disk=str, lease=nullcontext)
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
