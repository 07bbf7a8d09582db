import json
import sys

import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM

import swerm as package
from swerm.recipe import Train
from swerm.records import Trajectory
from swerm.store import Store
from swerm.trainer.loop import learning_rate
from swerm.trainer.step import Learner
from tests import servers, testbed
from tests.factories import SMOL, fill, pool
from tests.recipes import write_recipe

FAST = {"precision": "fp32", "learning_rate": 2e-3, "batch_size": 7}


def build(folder, toy, signal=True):
    store = fill(Store(folder / "store", create=True), pool(repos=24, signal=signal))
    mix = {
        "tokenizer": toy / "moe",
        "validation_repos": [f"owner/repo{n}" for n in range(12 - 4 * signal)],
        "max_tokens": 4096,
    }
    assert servers.run(servers.SWERM, "build", write_recipe(folder, mix=mix)).code == 0
    return store


@pytest.fixture(scope="module")
def built(toy, tmp_path_factory):
    build(folder := tmp_path_factory.mktemp("built"), toy)
    return folder


def recipe(folder, built, model, **train):
    return write_recipe(folder, mix={"out": built / "dataset"}, train=FAST | {"model": model} | train)


def weights(folder):
    return load_file(next((folder / "model").glob("*.safetensors")))


def test_the_papers_schedule():
    rates = [learning_rate(step, 782, Train()) for step in range(782)]
    assert (rates.index(max(rates)), max(rates), rates[-1]) == (23, pytest.approx(7e-6), pytest.approx(7e-7))


@pytest.mark.parametrize("signal", [True, False])
def test_a_planted_signal_is_learned_and_noise_is_not(toy, tmp_path, swerm, signal):
    build(tmp_path, toy, signal)
    assert swerm("train", recipe(tmp_path, tmp_path, toy / "moe", epochs=4, eval_every=60, eval_rows=40)).code == 0
    judged = [line for line in testbed.jsonl(tmp_path / "model/metrics.jsonl") if "auc" in line]
    assert len(judged) > 1 and {"rm_at_3", "ece"} <= judged[0].keys()
    assert judged[-1]["auc"] > 0.95 if signal else abs(judged[-1]["auc"] - 0.5) < 0.12


@pytest.mark.parametrize("options", [{}, {"lora_rank": 4}, {"lora_rank": 4, "merge_lora": True}], ids=str)
def test_the_saved_model_gives_the_trainers_scores(built, toy, tmp_path, swerm, options):
    path = recipe(tmp_path, built, toy / "moe", max_steps=3, **options)
    assert swerm("train", path).code == 0
    assert "nothing to do" in swerm("train", path).out
    AutoModelForCausalLM.from_pretrained(tmp_path / "model").generate(torch.tensor([[5, 6]]), max_new_tokens=2)
    reported = testbed.jsonl(tmp_path / "model/evaluation/scores.jsonl")
    assert 0 < len(reported) < 8 * 24  # The other held-out tasks fitted the calibration.
    model = package.RewardModel.load(tmp_path / "model")
    for line in reported[:4]:
        (score,) = model.score(Store(built / "store").find(Trajectory, "id", [line["trajectory_id"]]))
        assert (score.score, score.raw_score) == pytest.approx((line["score"], line["raw_score"]), abs=1e-4)
        assert score.score != score.raw_score and not score.trained_on
    seen = {"messages": [{"role": "user", "content": "x"}], "instance_id": model.verifier.info.trained_on[0]}
    assert model.score([seen])[0].trained_on


@pytest.fixture(scope="module")
def alone(built, toy, tmp_path_factory):
    folder = tmp_path_factory.mktemp("alone")
    assert servers.run(servers.SWERM, "train", recipe(folder, built, toy / "moe", max_steps=2)).code == 0
    return folder


@pytest.mark.parametrize("options", [{"shard": False}, {"shard": True}, {"context_parallel": 2}], ids=str)
def test_two_processes_give_the_update_of_one(alone, built, toy, tmp_path, options):
    path = recipe(tmp_path, built, toy / "moe", max_steps=2, eval_every=1, eval_rows=5, **options)
    launch = ["--nproc-per-node", 2, "--master-addr", "127.0.0.1", "--master-port", servers.free_port()]
    done = servers.run(
        sys.executable,
        "-m",
        "torch.distributed.run",
        *launch,
        "-m",
        "swerm",
        "train",
        path,
        env={"GLOO_SOCKET_IFNAME": "lo"},
    )
    assert done.code == 0, done.err[-3000:]
    torch.testing.assert_close(weights(tmp_path), weights(alone), atol=1e-4, rtol=0)  # A step moves a weight by 2e-3.
    margins = [
        [line["margin"] for line in testbed.jsonl(f / "model/evaluation/scores.jsonl")] for f in (tmp_path, alone)
    ]
    assert margins[0] == pytest.approx(margins[1], abs=1e-3)


def test_a_killed_run_resumes_to_the_same_weights(built, toy, tmp_path, swerm):
    settings = {"max_steps": 50, "epochs": 2, "save_every": 7, "precision": "bf16"}
    whole, killed = (recipe(tmp_path / name, built, toy / "dense", **settings) for name in ("whole", "killed"))
    child = servers.start(servers.SWERM, "train", killed)
    servers.wait_for(lambda: any(killed.parent.glob("model/checkpoints/*/step-*")))
    child.kill()
    child.wait()
    assert "from step" in swerm("train", killed).out and swerm("train", whole).code == 0
    torch.testing.assert_close(weights(killed.parent), weights(whole.parent), atol=0, rtol=0)
    assert [line["step"] for line in testbed.jsonl(killed.parent / "model/metrics.jsonl")] == [*range(1, 51), 50]


def test_a_loss_that_is_not_finite_stops_the_run_and_keeps_the_checkpoint(built, toy, tmp_path, swerm, monkeypatch):
    step, calls = Learner.step, []

    def spoilt(self, *arguments):
        calls.append(1)
        if len(calls) == 4:
            self.weights["model.norm.weight"].data[0] = torch.inf
        return step(self, *arguments)

    monkeypatch.setattr(Learner, "step", spoilt)
    path = recipe(tmp_path, built, toy / "dense", save_every=2, max_steps=6)
    assert "not finite at step 4" in swerm("train", path).err
    assert "from step 2" in swerm("train", path).out
    assert all(weight.isfinite().all() for weight in weights(tmp_path).values())


def test_another_tokenizer_or_a_short_window_is_caught_first(built, toy, tmp_path, swerm):
    import shutil

    short = shutil.copytree(toy / "moe", tmp_path / "short")
    config = json.loads((short / "config.json").read_text())
    (short / "config.json").write_text(json.dumps(config | {"max_position_embeddings": 64}))
    for model, cause, limit in ((SMOL, "not this model's tokenizer", 4096), (short, "window is 64", 64)):
        done = swerm("train", "--data", built / "dataset", "--model", model, "--out", tmp_path / "model")
        assert done.code == 1 and cause in done.err and f"--tokenizer {model} --max-tokens {limit}" in done.err
