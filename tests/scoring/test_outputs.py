"""`score`, `rerank` and `evaluate --report` destroy nothing, and a stored score is used only for what it came from."""

import json
import shutil
from dataclasses import replace

import pytest
from safetensors.torch import load_file, save_file

from benchmarks.common import write_jsonl
from swerm.store import Store
from swerm.support.masking import MASK
from swerm.verifiers.language_model import LanguageModel
from tests.collectors.samples import MINI
from tests.factories import diff, fill, hashes, pool, trajectory, write_files
from tests.scoring.stand_in import Inference
from tests.servers import serving
from tests.testbed import jsonl

ROWS = [
    {"instance_id": task, "patch": f"+{task}{score}", "score": score, "resolved": score > 0.5}
    for task in "ab"
    for score in (0.2, 0.9)
]


@pytest.fixture
def here(toy, tmp_path, monkeypatch):
    """The working folder, with a model, a store and two tables of scores."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(toy / "dense", "model")
    fill(Store("store", create=True), pool(repos=1, tasks=1))
    write_jsonl(tmp_path / "one.jsonl", ROWS)
    write_jsonl(tmp_path / "two.jsonl", [row | {"score": 1 - row["score"]} for row in ROWS])
    return tmp_path


def change_one_weight(model):
    weights = load_file(model / "model.safetensors")
    weights["model.norm.weight"][0] += 1
    save_file(weights, model / "model.safetensors", {"format": "pt"})


@pytest.mark.parametrize(
    ("first", "second", "an_input"),
    [
        ("score store --model model --out", "score store --model model --max-tokens 999 --out", "model/config.json"),
        ("rerank one.jsonl --out", "rerank two.jsonl --out", "two.jsonl"),
        ("evaluate one.jsonl --report", "evaluate two.jsonl --report", "two.jsonl"),
    ],
)
def test_a_users_file_an_input_and_other_work_are_left_unchanged(here, swerm, first, second, an_input):
    write_files(here, {"report.json": '{"mine": true}', "notes.txt": "mine\n"})
    assert swerm(*first.split(), "finished").code == swerm(*first.split(), "finished").code == 0
    before = hashes(here)
    for taken in ("report.json", "notes.txt", an_input, "store"):
        for flags in ([], ["--overwrite"]):
            assert swerm(*second.split(), taken, *flags).code == 1
    refused = swerm(*second.split(), "finished")
    assert refused.code == 1 and "--overwrite" in refused.err
    assert hashes(here) == before
    assert swerm(*second.split(), "finished", "--overwrite").code == 0
    assert {name for name, digest in hashes(here).items() if before[name] != digest} == {"finished", ".finished.swerm"}


def test_scores_of_one_run_never_stay_among_anothers(here, swerm):
    for run in "ab":
        write_files(here / run, {"t.traj.json": MINI | {"instance_id": "o__r-1", "info": {"submission": f"+{run}"}}})
    assert swerm("score", "a", "--model", "model").code == 0
    refused = swerm("score", "b", "--model", "model")
    assert refused.code == 1 and "--overwrite" in refused.err
    assert ", 1 new" in swerm("score", "a", "b", "--model", "model").out
    assert swerm("score", "b", "--model", "model", "--overwrite").code == 0
    assert [line["patch"] for line in jsonl(here / "scores.jsonl")] == ["+b"]


def test_other_weights_at_the_same_path_are_another_verifier(here, swerm):
    command = ["score", "store", "--model", "model"]
    assert "not calibrated" in swerm(*command).out
    before = jsonl(here / "scores.jsonl")
    assert ", 0 new" in swerm(*command).out
    change_one_weight(here / "model")
    assert "--overwrite" in swerm(*command).err
    assert ", 6 new" in swerm(*command, "--overwrite").out
    assert jsonl(here / "scores.jsonl")[0]["margin"] != before[0]["margin"]


@pytest.mark.parametrize("kind", ["vllm", "sglang"])
def test_another_endpoint_or_served_checkpoint_is_another_verifier(here, swerm, kind):
    command = ["score", "store", "--model", "model", "--server", kind, "--endpoint"]
    with serving(Inference("model")) as one, serving(Inference("model")) as two:
        assert ", 6 new" in swerm(*command, one.url).out
        assert ", 0 new" in swerm(*command, f"{one.url}/v1").out
        assert "--overwrite" in swerm(*command, two.url).err
        one.root = "a-later-checkpoint/model"
        assert "--overwrite" in swerm(*command, one.url).err


def test_a_trajectory_that_has_changed_is_scored_again(here, swerm):
    fill(Store("store"), [(first := trajectory(patch=None), True)])
    assert ", 7 new" in swerm("score", "store", "--model", "model").out
    Store("store").add([replace(first, patch="+found later", revision=1, digest="later")])
    assert ", 1 new" in swerm("score", "store", "--model", "model").out
    assert [line["patch"] for line in jsonl(here / "scores.jsonl") if line["trajectory_id"] == first.id] == [
        "+found later"
    ]


def test_a_released_score_file_resumes_only_under_the_weights_that_made_it(here, swerm):
    assert swerm("score", "store", "--model", "model").code == 0
    released = [
        {name: value for name, value in line.items() if name not in ("input", "full_tokens", "calibrated")}
        | {"verifier": "0" * 32}
        for line in jsonl(here / "scores.jsonl")[:5]
    ]
    for name in ("same.jsonl", "other.jsonl"):
        write_jsonl(here / name, released)
    assert "6 in same.jsonl, 1 new" in swerm("score", "store", "--model", "model", "--out", "same.jsonl").out
    change_one_weight(here / "model")
    assert "give --overwrite" in swerm("score", "store", "--model", "model", "--out", "other.jsonl").err
    assert swerm("score", "store", "--model", "model", "--out", "other.jsonl", "--overwrite").code == 0


def test_the_length_shortcut_does_not_depend_on_the_window(here, swerm):
    fill(Store("long", create=True), [(trajectory(said="word " * 90 * n, attempt=str(n)), n < 4) for n in range(1, 9)])
    for window in (4096, 400):
        swerm("score", "long", "--model", "model", "--max-tokens", window, "--out", f"{window}.jsonl")
        assert json.loads(swerm("evaluate", f"{window}.jsonl", "--json").out)["shortcuts"]["length"]["auc"] == 1
    lines = jsonl(here / "400.jsonl")
    assert sum(line["shortened"] for line in lines) > 4
    write_jsonl(here / "released.jsonl", [line | {"full_tokens": None, "num_chars": None} for line in lines])
    figures = json.loads(swerm("evaluate", "released.jsonl", "--json").out)
    assert "length" not in figures["shortcuts"] and "Length is not judged" in figures["warnings"][-1]


def test_rerank_never_writes_a_masked_patch(here, swerm):
    masked = diff({"a.py": f"key = '{MASK}'\nx = 1\n"}, {"a.py": f"key = '{MASK}'\nx = 2\n"})
    rows = [("a", masked, 0.9), ("a", "+whole", 0.1), ("b", masked, 0.9), ("b", "", 0.5), ("c", "+c", 0.5)]
    write_jsonl(here / "s.jsonl", [dict(zip(("instance_id", "patch", "score"), row, strict=True)) for row in rows])
    done = swerm("rerank", "s.jsonl")
    chosen = {line["instance_id"]: line["model_patch"] for line in jsonl(here / "predictions.jsonl")}
    assert chosen == {"a": "+whole", "c": "+c"}
    assert done.code == 1 and "b: 1 of 1 patches hold a masked secret" in done.err


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("score store --model model --endpoint http://127.0.0.1:bad", "is no address"),
        ("score store --model model --endpoint http://127.0.0.1:99999", "is no address"),
        ("score store --model model --endpoint http://", "is no address"),
        ("score store --model model --concurrency 0", "concurrency must be 1 or more"),
        ("score store --model model --max-tokens=-5", "max_tokens must be 1 or more"),
        ("score store --model model --max-tokens 0", "max_tokens must be 1 or more"),
        ("score store --model model --out scores.parquet", "Name it scores.jsonl"),
        ("rerank one.jsonl --workers=-1", "workers"),
        ("evaluate one.jsonl --benchmark-size 0", "--benchmark-size"),
        ("train --batch-size 0", "batch_size"),
        ("train --learning-rate nan", "learning_rate"),
        ("evaluate store", "swerm score store"),
    ],
)
def test_a_bad_argument_gets_a_clear_error(here, swerm, command, cause):
    done = swerm(*command.split())
    assert done.code == 1 and cause in done.err


def test_a_scoring_that_was_stopped_is_not_taken_for_whole(here, swerm, monkeypatch):
    score, calls = LanguageModel.score, iter(range(99))

    def stops(model, attempt):
        return score(model, attempt) if next(calls) < 3 else (here / "absent").read_text()

    with monkeypatch.context() as broken:
        broken.setattr(LanguageModel, "score", stops)
        assert swerm("score", "store", "--model", "model").code == 1
    assert len(jsonl(here / "scores.jsonl")) == 3
    assert all("is not whole" in swerm(command, "scores.jsonl").err for command in ("rerank", "evaluate"))
    assert swerm("score", "store", "--model", "model").code == swerm("rerank", "scores.jsonl").code == 0


def test_a_run_with_nothing_to_score_neither_drops_scores_nor_blocks_the_next(here, swerm):
    with serving(Inference("model")) as server:
        server.faults = [404] * 6
        assert swerm("score", "store", "--model", "model", "--endpoint", server.url).code == 1
    assert ", 6 new" in swerm("score", "store", "--model", "model").out
    Store("empty", create=True)
    assert "no trajectory to score" in swerm("score", "empty", "--model", "model", "--overwrite").err
    assert len(jsonl(here / "scores.jsonl")) == 6


def test_damaged_or_partial_weights_and_a_failing_template_give_no_score(here, swerm):
    write_files(here, {"t.jinja": "{{ task + 1 }}"})
    assert "t.jinja: can only concatenate" in swerm("score", "store", "--model", "model", "--template", "t.jinja").err
    weights = load_file("model/model.safetensors")
    del weights["model.norm.weight"]
    save_file(weights, "model/model.safetensors", {"format": "pt"})
    assert "lacks weights" in swerm("score", "store", "--model", "model").err
    write_files(here, {"model/model.safetensors": "cut short"})
    assert "does not load" in swerm("score", "store", "--model", "model").err


def test_evaluate_tells_of_trained_tasks_refuses_repeats_and_reports_no_secret(here, swerm):
    secret = "Zq8vN2kLp0sXw7Ty"
    rows = [
        row | {"trajectory_id": str(at), "verifier": "v", "trained_on": at == 0, "patch": f"+DB_PASSWORD={secret}"}
        for at, row in enumerate(jsonl(here / "two.jsonl"))
    ]
    done = swerm("evaluate", write_jsonl(here / "s.jsonl", rows), "--report", "r.html")
    assert "1 of the 4 attempts are at tasks that the verifier was trained on" in done.out
    page = (here / "r.html").read_text()
    assert MASK in page and secret not in page
    assert "would count twice" in swerm("evaluate", write_jsonl(here / "twice.jsonl", rows + rows[:1])).err


def test_rerank_with_no_known_patch_is_an_error(here, swerm):
    write_jsonl(here / "s.jsonl", [row | {"patch": None} for row in ROWS])
    assert "has no patches" in swerm("rerank", "s.jsonl").err


def test_one_task_gives_no_interval_and_scores_open_under_any_name(here, swerm):
    assert swerm("score", "store", "--model", "model", "--out", "scores").code == 0
    done = swerm("evaluate", "scores", "--json", "--report", "r.html")
    assert done.code == 0 and json.loads(done.out)["intervals"]["auc"] is None
