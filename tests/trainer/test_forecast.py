"""What swerm says of a training before it starts, and what it refuses."""

import json
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from transformers import AutoModelForCausalLM, LlamaConfig, Qwen3MoeConfig

from benchmarks.train import QWEN3_30B
from swerm.errors import UserError
from swerm.model import devices
from swerm.model.shape import Shape
from swerm.recipe import Train, load_recipe
from swerm.stages.train import forecast_of_recipe
from swerm.store.manifest import Pin, load_manifest
from swerm.trainer.forecast import Workload, forecast
from swerm.trainer.hardware import check_launcher
from swerm.trainer.identity import checkpoint_folder, identify

ROOT = Path(__file__).parent.parent.parent
H100 = devices.LocalDevice("H100", 2, False, gpus=8, memory=85 * 10**9, processors=132, generation=9)


@pytest.fixture
def large(tmp_path):
    """The configuration of the paper's model, and no weights."""
    Qwen3MoeConfig(**QWEN3_30B).save_pretrained(tmp_path / "large")
    return str(tmp_path / "large")


@pytest.fixture
def expected(large, tmp_path, monkeypatch):
    """The forecast for the paper's model on a host with H100s and a large disk."""
    monkeypatch.setattr(devices, "local_device", lambda *_, **__: H100)
    monkeypatch.setattr("shutil.disk_usage", lambda _: type("Disk", (), {"free": 800e9}))

    def make(longest=262_144, host_gb=1000, **options):
        settings = Train(model=large, out=str(tmp_path / "model"), **options)
        made = forecast(settings, Workload.assumed(settings, 1000, longest, "some rows"))
        return replace(made, hardware=replace(made.hardware, host_memory=host_gb * 10**9))

    return make


@pytest.mark.parametrize(
    "config",
    [Qwen3MoeConfig(**QWEN3_30B), LlamaConfig(num_hidden_layers=2, num_key_value_heads=8, tie_word_embeddings=True)],
    ids=["experts", "dense"],
)
def test_weights_are_counted_as_transformers_builds_them(config):
    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(config)
    shape = Shape.of(json.loads(config.to_json_string()).get)
    assert shape.weights == pytest.approx(model.num_parameters(), rel=1e-3)


@pytest.mark.parametrize(
    "options",
    [
        {"gpus": 8, "nodes": 4, "launcher": "env", "context_parallel": 4},
        {"lora_rank": 16},
        {"gpus": 8, "longest": 8192},
    ],
    ids=str,
)
def test_what_fits_is_let_through(expected, options):
    expected(**options).check()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, "weights, gradients and optimizer need 549"),
        ({"gpus": 8, "shard": False}, "weights, gradients and optimizer"),
        ({"lora_rank": 16, "gpu_memory_gb": 70}, "a row of 262,144 tokens"),
        ({"lora_rank": 16, "recompute": "always"}, "a row of 262,144 tokens"),
        ({"lora_rank": 16, "host_gb": 32}, "in the host's memory"),
        ({"gpus": 9}, "this host has 8"),
        ({"gpus": 8, "nodes": 4}, "needs a `launcher`"),
        ({"gpus": 8, "context_parallel": 3}, "a multiple"),
    ],
    ids=str,
)
def test_what_cannot_run_is_refused_with_the_cause(expected, options, cause):
    with pytest.raises(UserError, match=cause):
        expected(**options).check()


@pytest.mark.parametrize(
    ("launcher", "cause"), [("no-such-program -x", "no program"), ("env 'x", "quote"), ("", "empty")]
)
def test_a_launcher_that_cannot_start_is_refused(launcher, cause):
    with pytest.raises(UserError, match=cause):
        check_launcher(Train(launcher=launcher))


def test_a_disk_with_no_room_for_a_checkpoint_is_refused(expected, monkeypatch):
    monkeypatch.setattr("shutil.disk_usage", lambda _: type("Disk", (), {"free": 300e9}))
    with pytest.raises(UserError, match="checkpoints take 366"):
        expected(gpus=8, longest=8192).check()


def test_a_second_checkpoint_needs_room_and_those_of_a_stopped_training_give_theirs(expected, monkeypatch, tmp_path):
    monkeypatch.setattr("shutil.disk_usage", lambda _: type("Disk", (), {"free": 400e9}))
    training = expected(gpus=8, longest=8192, save_every=2)
    with pytest.raises(UserError, match="checkpoints take 732"):
        training.check()
    (tmp_path / "model/checkpoints/key/partial").mkdir(parents=True)
    with (tmp_path / "model/checkpoints/key/partial/__0_0.distcp").open("wb") as sparse:
        sparse.truncate(350 * 10**9)
    training.check()
    Path(sparse.name).unlink()


@pytest.mark.parametrize("name", ["paper", "ablations"])
def test_the_papers_recipes_ask_for_enough_gpus(expected, large, name):
    recipe = load_recipe(ROOT / f"recipes/{name}.toml")
    forecast_of_recipe(recipe, recipe.train.model_copy(update={"model": large})).check()


def test_a_recipe_that_cannot_fit_is_refused_before_any_rollout(tmp_path, swerm):
    assert swerm("example", tmp_path / "example").code == 0
    path = tmp_path / "example/toy-model/config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"moe_intermediate_size": 10**9}))
    for flags in (["--dry-run"], []):
        done = swerm("run", tmp_path / "example/recipe.toml", *flags)
        assert done.code == 1 and "cannot fit" in done.err and "Training takes" in done.out
    assert not list(tmp_path.glob("example/store/trajectories/*"))


@pytest.fixture
def manifest():
    return load_manifest(next((ROOT / "tests/format1").rglob("manifest.json")))


def test_a_long_row_that_is_only_scored_needs_no_room_for_gradients(manifest):
    short, long = Pin("a", True, 100), Pin("b", True, 200_000)
    manifest = replace(manifest, max_tokens=262_144, splits={"train": (short,), "validation": (long,)})
    work = Workload.of(Train(), manifest)
    assert (work.longest, work.scored.tokens) == (100, 200_000)


@pytest.fixture
def identity(toy, manifest, tmp_path, monkeypatch):
    def on_machine(fast, **options):
        monkeypatch.setattr(devices, "has_fast_bf16", lambda _: fast == "bf16")
        return identify(Train(model=str(toy / "dense"), out=str(tmp_path), **options), manifest, 0, overwrite=False)

    return on_machine


def test_where_a_training_runs_is_no_part_of_its_key(identity):
    assert identity("bf16") == identity("bf16", gpus=8, nodes=2, launcher="srun", gpu_memory_gb=40, device="cpu")


@pytest.mark.parametrize(("here", "elsewhere"), [("bf16", "fp32"), ("fp32", "bf16")])
def test_an_automatic_precision_counts_as_the_one_that_the_training_began_in(identity, tmp_path, here, elsewhere):
    begun = identity(here)
    assert begun.precision == here and identity(elsewhere).precision == elsewhere
    (checkpoint_folder(Train(out=str(tmp_path)), begun.key) / "step-00000001").mkdir(parents=True)
    assert begun == identity(elsewhere) == identity(elsewhere, precision=here)
    assert begun.key != identity(here, precision=elsewhere).key
