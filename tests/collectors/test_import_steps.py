"""Importing in any order and any number of steps gives one store, in which one attempt is one row."""

import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from swerm.store import Store
from tests.collectors import samples
from tests.collectors.runs import (
    SUBMITTED,
    atif,
    by_task,
    claude,
    claude_step,
    contents,
    harbor_result,
    imported,
    openhands_events,
    predictions,
    stored,
    talk,
    traj,
)
from tests.collectors.samples import NAME, lines
from tests.factories import hashes, write_files

SESSION = [claude("user", "Round the total."), *claude_step("ls"), *claude_step("edit")]
CALL_LOG = {"response": samples.RESPONSE, "kwargs": {}}
# Each file has its states, from the first to the last.
RUNS = {
    "one file a task": {
        "trajs/a__b-1.traj": [traj("ls"), traj("ls", "edit"), traj("ls", "edit", submission="+1", **SUBMITTED)],
        "trajs/a__b-2.traj": [traj("pwd", exit_status="exit_api"), traj("cat", **SUBMITTED)],
        "trajs/a__b-3.traj": [traj("ls", submission="", **SUBMITTED)],
        "trajs/a__b-4.traj": [traj("ls", exit_status="early_exit")],
        "trajs/a__b-5.traj": [traj("ls", submission="", **SUBMITTED)],
        "all_preds.jsonl": [
            predictions({"a__b-1": "+1"}),
            predictions({"a__b-1": "+1", "a__b-2": "+2", "a__b-5": "+5"}),
        ],
        "results/results.json": [{"resolved": ["a__b-9"]}, {"resolved": ["a__b-1", "a__b-5"]}],
    },
    "sessions": {
        "a__b-1.jsonl": [lines(SESSION[:3]), lines(SESSION)],
        "a__b-1/subagents/agent-1.jsonl": [lines(claude_step("sed", isSidechain=True))],
        "a__b-2.jsonl": [lines(samples.CODEX_EXEC[:4]), lines(samples.CODEX_EXEC)],
        "a__b-3/m-1700000001.5.json": [CALL_LOG | {"messages": talk(), "timestamp": 1}],
        "a__b-3/m-1700000002.5.json": [
            CALL_LOG | {"messages": [*talk(), samples.RESPONSE["choices"][0]["message"], *talk("ls")], "timestamp": 2}
        ],
        "preds.json": [{"a__b-1": {"model_patch": "+1"}, "a__b-2": {"model_patch": "+2"}}],
        "logs/a__b-1/report.json": [{"a__b-1": {"resolved": True}}],
        "logs/a__b-2/report.json": [{"a__b-2": {"resolved": False}}],
    },
    "trials": {
        "sum__x/agent/sessions/p/s.jsonl": [lines(SESSION[:3]), lines(SESSION)],
        "sum__x/agent/trajectory.json": [atif("ls"), atif("ls", "edit")],
        "sum__x/result.json": [harbor_result("sum", 1)],
        "sum__y/agent/trajectory.json": [atif("ls", session="y")],
        "sum__y/result.json": [harbor_result("sum", 0)],
        "t/t.1-of-1.r/agent-logs/x.json": [openhands_events("make", 2)],
        "t/t.1-of-1.r/results.json": [samples.TRIAL],
    },
}
EXPECTED = {
    "one file a task": [
        ("a__b-1", "+1", True),
        ("a__b-2", "+2", False),
        ("a__b-3", "", False),
        ("a__b-4", None, None),
        ("a__b-5", "+5", True),
    ],
    "sessions": [("a__b-1", "+1", True), ("a__b-2", "+2", False), ("a__b-3", None, None)],
    "trials": [("sum", None, False), ("sum", None, True), ("t", None, True)],
}


@pytest.mark.parametrize("name", RUNS)
@settings(max_examples=15)
@given(data=st.data())
def test_files_that_arrive_and_grow_in_any_order_give_the_store_of_one_import(name, data):
    states = {file: iter(versions) for file, versions in RUNS[name].items()}
    arrivals = data.draw(st.permutations([file for file, versions in RUNS[name].items() for _ in versions]))
    by_file = data.draw(st.booleans())
    with tempfile.TemporaryDirectory() as folder:
        run, steps, once = Path(folder, "mine"), Store(f"{folder}/a", create=True), Store(f"{folder}/b", create=True)
        waiting = []
        for number, file in enumerate(arrivals, 1):
            write_files(run, {file: next(states[file])})
            waiting.append(run / file)
            if number == len(arrivals) or data.draw(st.booleans()):
                imported(steps, *(waiting if by_file else [run]))
                waiting = []
        imported(once, run)
        assert sorted(((t.instance_id, t.patch, said) for t, said in stored(once)), key=str) == EXPECTED[name]
        assert contents(steps) == contents(once)
        before = hashes(steps.location)
        imported(steps, run)
        assert hashes(steps.location) == before


@pytest.mark.parametrize("file", ["one file a task/trajs/a__b-1.traj", "sessions/a__b-1.jsonl"])
@pytest.mark.parametrize("order", [(0, -1), (-1, 0)])
def test_an_early_copy_of_a_log_never_counts_beside_the_whole_and_passes_on_its_split(file, order, tmp_path, store):
    run, _, name = file.partition("/")
    for step, state in enumerate(order):
        folder = write_files(tmp_path / str(step) / "mine", {name: RUNS[run][name][state]})
        imported(store, folder, split="train" if step else "test", source=None if step else "named")
    ((found, _),) = stored(store)
    assert "edit" in str(found.messages) and found.held_out and found.source == "named"


def test_attempts_that_only_begin_alike_stay_apart(tmp_path, store):
    files = {f"stopped/{NAME}.traj": traj("ls"), f"whole/{NAME}.traj": traj("ls", "edit", submission="+x", **SUBMITTED)}
    rows = [
        {"instance_id": NAME, "messages": talk(*steps), "resolved": solved}
        for steps, solved in ((["ls"], False), (["ls", "edit"], True))
    ]
    imported(store, write_files(tmp_path / "runs", files | {"samples/rows.jsonl": lines(rows)}))
    assert len(stored(store)) == 4


def test_the_fuller_record_of_an_attempt_stands_whichever_comes_first(tmp_path):
    short, full = ({f"{NAME}.json": history} for history in (talk("ls")[:-1], talk("ls")))
    for number, order in enumerate([(short, full), (full, short)]):
        store = Store(tmp_path / f"store{number}", create=True)
        for files in order:
            imported(store, write_files(tmp_path / "mine", files))
        assert [len(found.messages) for found, _ in stored(store)] == [2]


def test_a_named_file_takes_no_verdict_that_the_whole_folder_would_not_give_it(tmp_path, store):
    files = {f"{name}.jsonl": {"instance_id": NAME, "messages": talk(name)} for name in ("one", "two")}
    run = write_files(tmp_path / "mine", files | {"results.json": {"resolved": [NAME]}})
    imported(store, run / "one.jsonl")
    assert by_task(store) == {NAME: (None, None)}


def test_results_beside_an_archive_of_their_trajectories_apply(tmp_path, store):
    write_files(tmp_path, {f"trajs/{NAME}.traj": traj("ls", **SUBMITTED), "mine/results.json": {"resolved": [NAME]}})
    shutil.make_archive(tmp_path / "mine/trajs", "zip", tmp_path, "trajs")
    imported(store, tmp_path / "mine")
    assert by_task(store) == {NAME: (None, True)}


def test_a_report_that_is_named_after_another_task_is_not_for_the_only_trajectory_beside_it(tmp_path, store):
    files = {f"{NAME}.traj": traj("ls", **SUBMITTED), "a__b-2.report.json": {"resolved": True, "patch_exists": True}}
    imported(store, write_files(tmp_path / "mine", files))
    assert by_task(store) == {NAME: (None, None)}
