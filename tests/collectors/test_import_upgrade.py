"""A store that the first release wrote is put right by importing again.

released/ holds that store and a data set built from it. Never write them again: the release made them by importing
`RUNS` one run at a time, `EARLIER` before them, and then the store itself. It then built the data set, after each
row with a patch in `graded` had been given a label of grader 1.
"""

import json
import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from swerm.store import Store, index
from tests.collectors.runs import (
    SUBMITTED,
    atif,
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
from tests.collectors.samples import TRIAL, lines
from tests.factories import hashes, write_files

RELEASED = Path(__file__).with_name("released")
SESSION = [claude("user", "Round the total."), *claude_step("ls"), *claude_step("edit", isSidechain=True)]
CURSOR = [{"role": turn["role"], "message": {"content": turn["content"]}} for turn in talk("ls")]
KEY = "export POSTGRES_PASSWORD=" + "Zq8vR2xLm4Tn7Kp"
EARLIER = {"batch/a__b-1.traj": traj("ls")}
RUNS = {
    "batch/a__b-1.traj": traj("ls", "edit", submission="+1", **SUBMITTED),
    "batch/a__b-2.traj": traj("ls", **SUBMITTED),
    "batch/a__b-3.traj": traj("ls", exit_status="exit_api"),
    "batch/a__b-4.traj": traj(KEY, submission="+4", **SUBMITTED),
    "batch/a__b-5.traj": traj("ls", submission="+5", **SUBMITTED),
    "batch/a__b-6.traj": traj("ls"),
    "batch/a__b-7.traj": traj(exit_status="exit_cost"),
    "batch/all_preds.jsonl": predictions({"a__b-2": "+2"}),
    "batch/results.json": {"resolved": ["a__b-1", "a__b-2"], "no_logs": ["a__b-5"]},
    "trials/sum__x/agent/trajectory.json": atif("ls"),
    "trials/sum__x/agent/mini.trajectory.json": {"messages": talk("ls"), "info": {"exit_status": "Submitted"}},
    "trials/sum__x/agent/sessions/p/s.jsonl": lines(SESSION),
    "trials/sum__x/result.json": harbor_result("sum", 1),
    "trials/t/t.1-of-1.r/agent-logs/x.json": openhands_events("make", 2),
    "trials/t/t.1-of-1.r/results.json": TRIAL,
    "logs-of-clis/c__d-1.jsonl": lines(CURSOR),
    "logs-of-clis/c__d-2/debug.json": {"litellm_call_id": "c", "messages": talk("ls")},
    "logs-of-clis/c__d-3.json": {"messages": talk("pwd"), "model": "@lab/m", "resolved": False},
    "logs-of-clis/c__d-4.json": talk(),
    "graded/e__f-1.jsonl": lines(SESSION),
    "graded/e__f-2.traj": traj("ls", **SUBMITTED),
    "graded/e__f-3.json": openhands_events("make", 2),
    "graded/preds.jsonl": predictions({"e__f-1": "+1", "e__f-2": "+2", "e__f-3": "+3"}),
}


@pytest.fixture(scope="module")
def upgraded(tmp_path_factory):
    """The released store after importing again, and a fresh store of the same files."""
    folder = tmp_path_factory.mktemp("upgrade")
    write_files(folder, RUNS)
    old = Store(shutil.copytree(RELEASED / "store", folder / "store"))
    fresh = Store(tmp_path_factory.mktemp("fresh"), create=True)
    imported(fresh, *(folder / name for name in {name.partition("/")[0] for name in RUNS}))
    imported(old, folder)
    return old, fresh


def test_the_released_store_holds_wrong_labels_and_rows_that_count_twice():
    labels = [(found.instance_id, resolved) for found, resolved in stored(Store(RELEASED / "store"))]
    assert {("a__b-2", False), ("a__b-3", False), ("a__b-5", False), ("a__b-6", False), ("c__d-4", None)} <= set(labels)
    assert [name for name, _ in labels].count("a__b-1") > 2


def test_importing_again_gives_the_rows_and_labels_of_a_fresh_import(upgraded):
    old, fresh = upgraded
    assert {row for row, _ in contents(old)} == {row for row, _ in contents(fresh)}
    published = [sorted(index.labelled(store, "instance_id")["instance_id", "published"].rows()) for store in upgraded]
    assert published[0] == published[1]
    assert {name: verdict for name, verdict in published[0] if verdict is not None} == {
        **dict.fromkeys(["a__b-1", "a__b-2", "sum", "t"], True),
        **dict.fromkeys(["a__b-4", "c__d-3"], False),
    }
    before = hashes(old.location)
    imported(old, Path(old.location).parent)
    assert hashes(old.location) == before


def test_our_labels_follow_their_patch_and_no_other(upgraded):
    ours = index.labelled(upgraded[0], "instance_id").filter(grader=1)
    assert dict(ours["instance_id", "resolved"].rows()) == {"e__f-1": True, "e__f-3": True}


def test_the_released_manifest_gives_the_same_rows(upgraded, tmp_path, swerm):
    tokenizer = RELEASED.parents[1] / "format1/model"
    arguments = ["--store", upgraded[0].location, "--tokenizer", tokenizer, "--out", tmp_path / "d"]
    assert swerm("build", "--manifest", RELEASED / "manifest.json", *arguments).code == 0
    pinned = json.loads((RELEASED / "manifest.json").read_text())["splits"]
    for split, pins in pinned.items():
        rows = pq.read_table(tmp_path / f"d/default/{split}-00000.parquet")
        assert len(rows) == len(pins) > 0 and rows.equals(pq.read_table(RELEASED / f"{split}-00000.parquet"))


def test_a_merge_masks_what_the_release_missed(store):
    def shows_key(store):
        return any(KEY in message.content for found, _ in stored(store) for message in found.messages)

    assert shows_key(Store(RELEASED / "store"))
    assert imported(store, RELEASED / "store").masked and not shows_key(store)
