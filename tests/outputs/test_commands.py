"""`grade` and `example`, against outputs that hold a user's files, an input and other finished work."""

import json
import shutil
from pathlib import Path

import pytest

from benchmarks.common import write_jsonl
from tests import servers, testbed
from tests.factories import hashes

MODEL = Path(__file__).parents[1] / "format1/model"


@pytest.fixture
def predict(example):
    rows = testbed.jsonl(example / "tasks.jsonl")

    def write(path, model, tasks):
        path.parent.mkdir(exist_ok=True)
        predictions = [
            {"instance_id": rows[n]["instance_id"], "model_name_or_path": model, "model_patch": rows[n]["patch"]}
            for n in tasks
        ]
        tasks_file = example / "tasks.jsonl"
        return ["grade", "--sandbox", "local", "--tasks", tasks_file, "--predictions", write_jsonl(path, predictions)]

    return write


def reports(out):
    return {name for name in hashes(out) if not name.startswith((".", "store/"))}


@pytest.mark.parametrize("has_record", [True, False])
def test_grading_again_leaves_no_stale_report_and_spares_all_else(predict, tmp_path, swerm, has_record):
    out = Path(shutil.copytree(MODEL, tmp_path / "out"))
    (out / "logs").mkdir()
    (out / "logs/mine.txt").write_text("mine")
    (out / "mine.swerm.json").write_text("{}")
    first, second = predict(out / "first.jsonl", "one", [0, 1]), predict(out / "second.jsonl", "two", [1])
    before = hashes(out)
    assert swerm(*first, "--out", out).code == 0
    if not has_record:
        (out / ".swerm-grades").unlink()
    assert swerm(*second, "--out", out).code == swerm(*second, "--out", tmp_path / "fresh").code == 0
    assert before.items() <= hashes(out).items()
    assert reports(out) - before.keys() == reports(tmp_path / "fresh")
    assert not (out / "logs/run_evaluation/swerm/one").exists()


@pytest.mark.parametrize("name", ["verdicts.jsonl", "one.swerm.json"])
def test_grade_refuses_before_any_test_to_replace_an_input_or_a_users_file(predict, tmp_path, swerm, name):
    command = predict(tmp_path / "out" / name, "one", [0])
    before = hashes(tmp_path / "out")
    assert "which this command reads" in swerm(*command, "--out", tmp_path / "out").err
    assert "is not swerm's" in swerm(*predict(tmp_path / "p.jsonl", "one", [0]), "--out", tmp_path / "out").err
    assert hashes(tmp_path / "out") == before


def test_grade_writes_the_same_names_in_an_ascii_locale(predict, tmp_path, swerm):
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    command = predict(tmp_path / "p.jsonl", "模型 é", [0])
    done = servers.run(servers.SWERM, *command, "--out", tmp_path / "out", env=ascii_only)
    assert done.code == 0, done.err
    assert json.loads((tmp_path / "out/模型_é.swerm.json").read_text())["resolved_instances"] == 1
    assert swerm(*predict(tmp_path / "p.jsonl", "other", [0]), "--out", tmp_path / "out").code == 0
    assert not list(tmp_path.rglob("模型*"))


def test_the_example_moves_into_no_folder_of_anothers_and_keeps_edits(tmp_path, swerm):
    taken = Path(shutil.copytree(MODEL, tmp_path / "taken"))
    (taken / "repos/pages").mkdir(parents=True)
    (taken / "tasks.jsonl").write_text("mine")
    before = hashes(taken)
    assert "did not write" in swerm("example", taken).err and hashes(taken) == before

    assert swerm("example", tmp_path / "new").code == 0
    (tmp_path / "new/recipe.toml").write_text("seed = 1")
    (tmp_path / "new/tasks.jsonl").write_text("mine")
    before = hashes(tmp_path / "new")
    assert swerm("example", tmp_path / "new").code == 0 and hashes(tmp_path / "new") == before
    (tmp_path / "new/recipe.toml").unlink()
    assert "has changed" in swerm("example", tmp_path / "new").err
    assert (tmp_path / "new/tasks.jsonl").read_text() == "mine"
