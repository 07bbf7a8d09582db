"""A store, a data set and a model of format 1, made from the example. Every later release must open them, whole.

Never write the files in format1/ again. A new format gets a folder of its own, and a migration that passes these tests.
"""

import json
import shutil
from pathlib import Path

import pytest
from datasets import load_dataset

from swerm import RewardModel
from swerm.records import Control, Incident, Label, Length, Trajectory, Verdict
from swerm.store import Store
from tests.testbed import jsonl


@pytest.fixture
def saved(tmp_path):
    return shutil.copytree(Path(__file__).with_name("format1"), tmp_path / "saved")


def records(store, kind, key):
    return list(store.find(kind, key, store.columns(kind, key)[key]))


def rows(folder):
    return {name: split.to_list() for name, split in load_dataset(str(folder), cache_dir=f"{folder}-cache").items()}


def test_the_store_gives_back_every_table(saved, swerm):
    store = Store(saved / "store")
    trajectories, verdicts = records(store, Trajectory, "id"), records(store, Verdict, "key")
    assert len(trajectories) == 32 and all(found.task and found.messages and found.slot for found in trajectories)
    assert {verdict.state for verdict in verdicts} == {"resolved", "unresolved"}
    assert {label.verdict_key for label in records(store, Label, "trajectory_id")} == {v.key for v in verdicts}
    assert all(verdict.log and verdict.outcomes for verdict in verdicts if verdict.state == "resolved")
    assert [len(control.expected) for control in records(store, Control, "key")] == [2] * 8
    assert {length.digest for length in records(store, Length, "digest")} == {found.digest for found in trajectories}
    assert [incident.stage for incident in records(store, Incident, "subject")] == ["collect"]
    figures = json.loads(swerm("status", "--store", saved / "store", "--json").out)
    assert (figures["resolved"], figures["unresolved"], figures["unlabelled"]) == (19, 13, 0)


@pytest.mark.parametrize("store", ["store", "dataset"])
def test_the_manifest_gives_the_same_rows_from_the_store_and_from_the_pool(saved, swerm, store):
    manifest, out = saved / "dataset/default/manifest.json", saved / "again"
    done = swerm(
        "build", "--manifest", manifest, "--store", saved / store, "--tokenizer", saved / "model", "--out", out
    )
    assert done.code == 0, done.err
    before = rows(saved / "dataset")
    assert rows(out) == before and (len(before["train"]), len(before["validation"])) == (15, 12)


def test_the_data_set_trains(saved, swerm):
    done = swerm("train", "--data", saved / "dataset", "--model", saved / "model", "--out", saved / "new")
    assert done.code == 0 and "on 15 rows" in done.out


def test_the_model_gives_the_scores_that_it_gave(saved):
    before = {row["trajectory_id"]: row for row in jsonl(saved / "model/evaluation/scores.jsonl")}
    trajectories = list(Store(saved / "store").find(Trajectory, "id", before))
    scores = RewardModel.load(saved / "model").score(trajectories)
    assert len(scores) == 4
    for found, score in zip(trajectories, scores, strict=True):
        for name in ("score", "raw_score", "num_tokens"):
            assert getattr(score, name) == pytest.approx(before[found.id][name], abs=1e-4)
