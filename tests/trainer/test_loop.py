import json
import re
import shutil
import sys

import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM

import swerm as package
from benchmarks.gpu import torchrun
from swerm.recipe import Train
from swerm.records import Trajectory
from swerm.store import Store
from swerm.trainer.data import Dataset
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


ON_CPU = {"device": "cpu"}
LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo", "MASTER_ADDR": "127.0.0.1"}
LIKE_SSH = """sh -c 'cd / && exec sh -c "$*"' host-{node}"""
"""It starts in another folder, and joins the words of the command for a shell."""


def assert_same_model(folder, other):
    torch.testing.assert_close(weights(folder), weights(other), atol=1e-4, rtol=0)  # A step moves a weight by 2e-3.
    margins = [[line["margin"] for line in testbed.jsonl(f / "model/evaluation/scores.jsonl")] for f in (folder, other)]
    assert margins[0] == pytest.approx(margins[1], abs=1e-3)


@pytest.mark.parametrize(
    "options",
    [
        {"gpus": 2},
        pytest.param({"nodes": 2, "gpus": 2, "launcher": LIKE_SSH, "context_parallel": 2}, marks=pytest.mark.slow),
    ],
    ids=["one node", "two nodes"],
)
def test_the_processes_that_a_recipe_asks_for_give_the_model_of_one(alone, built, toy, tmp_path, swerm, options):
    folder = tmp_path / "with space"
    path = recipe(folder, built, toy / "moe", max_steps=2, eval_every=1, eval_rows=5, **ON_CPU, **options)
    done = servers.run(servers.SWERM, "train", path, env=LOOPBACK)
    assert done.code == 0, done.err[-3000:]
    assert done.out.count(f"on {2 * options.get('nodes', 1)} x CPU") == done.out.count("Held out") == 1
    assert_same_model(folder, alone)
    assert "nothing to do" in swerm("train", path).out and not list(folder.glob(".swerm-job-*"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "options"), [({}, {"shard": False}), ({"lora_rank": 4}, {"context_parallel": 2})], ids=str
)
def test_a_users_own_torchrun_gives_the_model_of_one_process(built, toy, tmp_path, swerm, settings, options):
    assert swerm("train", recipe(tmp_path / "one", built, toy / "moe", max_steps=2, **settings)).code == 0
    path = recipe(tmp_path / "two", built, toy / "moe", max_steps=2, **settings | options)
    done = servers.run(sys.executable, "-m", *torchrun(2), "-m", "swerm", "train", path, env=LOOPBACK)
    assert done.code == 0, done.err[-3000:]
    assert_same_model(tmp_path / "two", tmp_path / "one")


@pytest.mark.slow
def test_swerm_run_launches_each_arm_of_a_study(built, toy, tmp_path):
    mix = {"validation_repos": ["owner/repo0", "owner/repo1"], "max_tokens": 4096}
    train = FAST | ON_CPU | {"model": toy / "moe", "max_steps": 1, "gpus": 2}
    study = {"studies": ["scale"], "sizes": [6, 12]}
    path = write_recipe(tmp_path, store=built / "store", mix=mix, ablate=study, train=train)
    done = servers.run(servers.SWERM, "run", path, env=LOOPBACK)
    assert done.code == 0, done.err[-3000:]
    assert done.out.count("Train: 1 steps") == 2 and "scale,12" in (tmp_path / "ablations/table.csv").read_text()
    assert not list((tmp_path / "ablations").rglob("*.parquet"))


def test_a_dry_run_says_the_tokens_that_are_trained_on_and_writes_nothing(built, toy, tmp_path, swerm):
    rows = list(Dataset(str(built / "dataset")).rows("train"))
    path = recipe(tmp_path, built, toy / "moe", epochs=2)
    done = swerm("train", path, "--dry-run")
    assert done.code == 0 and f"{2 * sum(row['num_tokens'] for row in rows):,} tokens" in done.out
    assert "Memory: " in done.out and "Time: " in done.out
    large = shutil.copytree(toy / "moe", tmp_path / "large")
    config = json.loads((large / "config.json").read_text())
    (large / "config.json").write_text(json.dumps(config | {"moe_intermediate_size": 10**9}))
    for flags in (["--dry-run"], []):
        refused = swerm("train", path, "--model", large, *flags)
        assert refused.code == 1 and "cannot fit" in refused.err
    assert not (tmp_path / "model").exists()


def test_a_model_of_automatic_fp32_is_not_taken_for_one_of_bf16(built, toy, tmp_path, swerm, monkeypatch):
    def trains(precision, *, has_fast_bf16):
        monkeypatch.setattr("swerm.model.devices.has_fast_bf16", lambda _: has_fast_bf16)
        done = swerm("train", recipe(tmp_path, built, toy / "dense", max_steps=1, precision=precision))
        assert done.code == 0
        return "Training takes" in done.out

    assert trains("auto", has_fast_bf16=False)
    assert not trains("auto", has_fast_bf16=True) and not trains("fp32", has_fast_bf16=True)
    assert trains("bf16", has_fast_bf16=False)
    assert {weight.dtype for weight in weights(tmp_path).values()} == {torch.bfloat16}


def test_progress_shows_within_a_step(built, toy, tmp_path, swerm, monkeypatch):
    monkeypatch.setattr("swerm.support.progress.LINE_SECONDS", 0)
    lines = swerm("train", recipe(tmp_path, built, toy / "dense", max_steps=2)).err.splitlines()
    counts = [re.search(r"(\d+)/14", line)[1] for line in lines if "step 1 of 2" in line]
    assert counts == list("1234567")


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
    short = shutil.copytree(toy / "moe", tmp_path / "short")
    config = json.loads((short / "config.json").read_text())
    (short / "config.json").write_text(json.dumps(config | {"max_position_embeddings": 64}))
    for model, cause, limit in ((SMOL, "not this model's tokenizer", 4096), (short, "window is 64", 64)):
        done = swerm("train", "--data", built / "dataset", "--model", model, "--out", tmp_path / "model")
        assert done.code == 1 and cause in done.err and f"--tokenizer {model} --max-tokens {limit}" in done.err
