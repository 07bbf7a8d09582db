import pytest

from benchmarks.common import write_jsonl
from swerm import RewardModel
from swerm.errors import Outage, UserError
from swerm.example.bugs import BUGS
from swerm.verifiers.remote import connection
from tests import testbed
from tests.collectors.samples import MINI
from tests.factories import diff, fill, pool, trajectory, write_files
from tests.scoring.stand_in import Inference
from tests.servers import serving

ATTEMPTS = [found for found, _ in pool(repos=1, tasks=2)]


@pytest.fixture
def server(toy, monkeypatch):
    monkeypatch.setattr(connection, "FIRST_WAIT", 0.001)
    with serving(Inference(toy / "moe")) as stand_in:
        yield stand_in


@pytest.mark.parametrize("kind", ["vllm", "sglang"])
def test_remote_scores_equal_local_ones_and_faults_are_never_scores(toy, server, kind):
    local, served = RewardModel.load(toy / "moe"), RewardModel.load(toy / "moe", f"{server.url}/v1", server=kind)
    server.faults = [429, 500]
    expected = [score.raw_score for score in local.score(ATTEMPTS)]
    assert [score.raw_score for score in served.score(ATTEMPTS)] == pytest.approx(expected, abs=1e-5)
    assert len(set(expected)) > 6
    for faults, error, message in (
        ([()] * 4, UserError, "both YES and NO"),
        ([(-9999, -9999)], UserError, "not a model's log-prob"),
        ([(-0.1, -9999.0)], UserError, "not a model's log-prob"),
        ([(0, 0)], UserError, "not a model's log-prob"),
        ([("-1", "-2")], UserError, "not a model's log-prob"),
        (["cuts"], UserError, "read 20 of"),
        ([503] * 6, Outage, "503"),
    ):
        server.faults = faults
        with pytest.raises(error, match=message):
            served.score(ATTEMPTS[:1])


def test_scoring_resumes_and_keeps_verifiers_apart(toy, server, store, tmp_path, swerm):
    fill(store, [*pool(repos=1, tasks=2), (trajectory(said="word " * 5000), True)])
    command = ["score", store.location, "--model", toy / "moe", "--endpoint", server.url, "--out", tmp_path / "s.jsonl"]
    server.faults = [400]
    assert swerm(*command).code == 1
    with (tmp_path / "s.jsonl").open("a") as file:
        file.write('{"half a line')
    done = swerm(*command)
    assert (
        (done.code, server.calls) == (0, 14) and "13 in" in done.out and "1 shortened" in done.out and "AUC" in done.out
    )
    assert "--overwrite" in swerm(*command, "--max-tokens", 999).err


def test_another_verifiers_prompt(toy, server, tmp_path):
    text = '{% set system = "Judge." %}{% set answer_prefix = "<judgement>" %}{{ task }}{% for m in messages %} {{ m.content }}{% endfor %}'
    model = RewardModel.load(toy / "moe", template=write_files(tmp_path, {"t.jinja": text}) / "t.jinja")
    whole = "<|im_start|>system\nJudge.<|im_end|>\n<|im_start|>user\nfix the bug looking around done<|im_end|>\n<|im_start|>assistant\n<judgement>"
    assert model.score([trajectory()])[0].margin == model.verifier.scorer.margin(model.verifier.tokenizer.encode(whole))


def test_rerank_chooses_by_score_by_tests_or_by_vote_and_never_by_verdict(example, tmp_path, swerm):
    bug = BUGS[0]
    versions = {"top": bug.near_miss, "right": bug.fix, "common": "sum(values) * 1.0 / len(values)", "broken": "0"}
    versions["common too"] = "sum(values)*1.0/len(values)  # as a float"
    patches = {
        name: diff({"mean.py": bug.source(bug.broken)}, {"mean.py": bug.source(text)})
        for name, text in versions.items()
    }
    rows = [
        {"instance_id": "example__mean-1", "patch": patch, "score": 0.9 - at / 10, "resolved": name == "broken"}
        for at, (name, patch) in enumerate(patches.items())
    ]
    check = "! grep -q test_issue tests/*.py && python -c 'from mean import *; assert mean([0, 1]) == 0.5'"
    tested = ["--tasks", example / "tasks.jsonl", "--test-command", check, "--sandbox", "local"]
    for method, flags, winner in (("score", [], "top"), ("hybrid", tested, "right"), ("vote", tested, "common")):
        done = swerm(
            "rerank",
            write_jsonl(tmp_path / "s.jsonl", rows),
            "--out",
            tmp_path / "p.jsonl",
            "--method",
            method,
            "--overwrite",
            *flags,
        )
        assert [line["model_patch"] for line in testbed.jsonl(tmp_path / "p.jsonl")] == [patches[winner]], done.text


def test_from_run_folders_to_graded_predictions(example, toy, tmp_path, swerm):
    row = testbed.jsonl(example / "tasks.jsonl")[0]
    runs = {
        f"{n}/a.traj.json": MINI | {"instance_id": row["instance_id"], "info": {"submission": p}}
        for n, p in enumerate([row["patch"], ""])
    }
    assert (
        swerm("score", write_files(tmp_path / "runs", runs), "--model", toy / "moe", "--out", tmp_path / "s.jsonl").code
        == 0
    )
    assert swerm("rerank", tmp_path / "s.jsonl", "--out", tmp_path / "p.jsonl").code == 0
    done = swerm(
        "grade",
        "--tasks",
        example / "tasks.jsonl",
        "--predictions",
        tmp_path / "p.jsonl",
        "--out",
        tmp_path / "g",
        "--sandbox",
        "local",
    )
    assert "1 resolved" in done.out
