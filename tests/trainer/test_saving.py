"""Training loses no model, and what it saves says what it is."""

import json
import shutil
from pathlib import Path

import pytest
from safetensors.torch import load_file, save_file

from swerm import RewardModel
from swerm.errors import UserError
from swerm.model import read_info
from swerm.model.files import base_of, published_files
from swerm.outputs import Occupied, Output, kinds
from swerm.recipe import load_recipe
from swerm.records import Trajectory
from swerm.stages.build import ablate
from swerm.stages.train import study_table, train_arm
from swerm.store import Store
from swerm.trainer.loop import Run
from tests import servers
from tests.factories import fill, hashes, pool, write_files
from tests.recipes import write_recipe
from tests.scoring.stand_in import Inference
from tests.testbed import jsonl

FORMAT1 = Path(__file__).parent.parent / "format1"


@pytest.fixture(scope="module")
def built(toy, tmp_path_factory):
    folder = tmp_path_factory.mktemp("built")
    fill(Store(folder / "store", create=True), pool(repos=8, tasks=2))
    mix = {"tokenizer": toy / "dense", "validation_repos": ["owner/repo0", "owner/repo1"], "max_tokens": 4096}
    assert servers.run(servers.SWERM, "build", write_recipe(folder, mix=mix)).code == 0
    return folder


@pytest.fixture
def train(built, toy, tmp_path, monkeypatch, swerm):
    """Trains a step, in a working folder that holds `dataset` and the model `base`."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(built / "dataset", "dataset")
    shutil.copytree(toy / "dense", "base")

    def run(*flags, model="base", steps=1, rows=2):
        return swerm("train", "--data", "dataset", "--model", model, "--max-steps", steps, "--batch-size", rows, *flags)

    return run


def test_a_users_files_an_input_and_another_model_are_left_unchanged(train, tmp_path):
    write_files(tmp_path, {"mine/checkpoints/step-1/w": "mine", "mine/config.json": "{}"})
    Path("link").symlink_to("base")
    assert train(steps=2).code == 0
    write_files(tmp_path, {"model/notes.txt": "mine", "model/model_card.png": "mine"})
    before = hashes(tmp_path)
    for out in ("mine", "base", "link", "dataset", "dataset/default"):
        assert train("--out", out, "--lora-rank", 4).code == train("--out", out, "--overwrite").code == 1
    assert "which this command reads" in train("--lora-rank", 4, "--overwrite", model="model").err
    assert "--overwrite" in train().err
    assert hashes(tmp_path) == before
    assert train("--overwrite", "--lora-rank", 4).code == 0
    assert {"notes.txt", "model_card.png", "adapter_config.json"} <= hashes("model").keys()
    assert not Path("model/model.safetensors").exists()
    assert "which this command reads" in train("--out", "base", "--overwrite", model="model").err


def test_a_recipe_sets_the_earlier_model_aside_and_only_once_the_new_one_is_whole(train, tmp_path, swerm, monkeypatch):
    recipe = write_recipe(tmp_path, train={"model": "base", "batch_size": 2, "max_steps": 1})
    assert swerm("train", recipe).code == 0
    first = hashes("model")
    with monkeypatch.context() as broken:
        broken.setattr(Run, "finish", lambda *_: Path("absent/file").read_text())
        assert swerm("train", recipe, "--max-steps", 2).code == 1
    assert first.items() <= hashes("model").items()
    done = swerm("train", recipe, "--max-steps", 2)
    assert "from step 2" in done.out and "model.earlier-1" in done.out
    assert hashes("model.earlier-1") == first
    assert [line["step"] for line in jsonl(Path("model/metrics.jsonl"))] == [1, 2, 2]


def test_a_study_sets_its_earlier_models_aside_and_spares_a_users_table(train, built, tmp_path):
    settings = {"model": "base", "batch_size": 2, "max_steps": 1}
    mix = {"validation_repos": ["owner/repo0", "owner/repo1"], "max_tokens": 4096}
    path = write_recipe(
        tmp_path, store=built / "store", mix=mix, ablate={"studies": ["scale"], "sizes": [6]}, train=settings
    )
    recipe = load_recipe(path)
    (arm,) = [arm.manifest for arm in ablate(recipe).arms]
    for steps in (1, 2):
        train_arm(recipe, recipe.train.model_copy(update={"max_steps": steps}), recipe.ablate, arm)
        study_table(recipe.train, recipe.ablate, [arm])
    assert {path.name for path in Path("ablations/scale-6").iterdir()} == {"model", "model.earlier-1"}
    assert not list(Path("ablations").rglob("*.parquet"))
    Path("ablations/.table.csv.swerm").unlink()  # As release 0.1 left it.
    study_table(recipe.train, recipe.ablate, [arm])
    Path("ablations/table.csv").write_text("mine")
    with pytest.raises(Occupied):
        study_table(recipe.train, recipe.ablate, [arm])
    assert Path("ablations/table.csv").read_text() == "mine"


def test_a_second_training_cannot_write_into_a_running_one(train):
    with Output("model", kinds.MODEL, "running"):
        assert "Another run is writing" in train().err


def test_a_released_model_is_known_as_ours(train, swerm):
    shutil.copytree(FORMAT1 / "model", "model")
    assert "give --overwrite" in train().err and hashes("model") == hashes(FORMAT1 / "model")
    assert train("--overwrite").code == 0


def test_other_weights_at_the_base_models_path_are_another_training(train):
    assert train().code == 0 and "nothing to do" in train().out
    weights = load_file("base/model.safetensors")
    weights["model.norm.weight"][0] += 1
    save_file(weights, "base/model.safetensors", {"format": "pt"})
    assert "--overwrite" in train().err


@pytest.mark.parametrize(
    ("first", "then"), [([], []), (["--lora-rank", 4], []), (["--lora-rank", 4], ["--lora-rank", 4])], ids=str
)
def test_training_on_from_a_model_keeps_its_tasks_and_what_it_learned(train, first, then):
    assert train("--learning-rate", 1e-2, *first, steps=2, rows=8).code == 0
    assert train("--out", "next", "--learning-rate", 1e-9, *then, model="model", rows=1).code == 0
    assert read_info(Path("next")).trained_on == read_info(Path("model")).trained_on
    attempt = [{"messages": [{"role": "user", "content": "x"}]}]
    base, earlier, later = (RewardModel.load(name).score(attempt)[0].margin for name in ("base", "model", "next"))
    assert abs(later - earlier) < abs(base - earlier) / 5


def test_a_merged_model_keeps_small_updates_and_gives_its_own_metrics(train, built):
    assert train("--lora-rank", 4, "--merge-lora", steps=3).code == 0
    base, merged = load_file("base/model.safetensors"), load_file("model/model.safetensors")
    adapted = [name for name in base if name.endswith("_proj.weight") and "attn" in name]
    assert min((merged[name] != base[name]).float().mean() for name in adapted) > 0.9
    assert max((merged[name] - base[name]).abs().max() for name in adapted) < 3e-5  # bf16's steps are 1e-4 here.
    model = RewardModel.load("model")
    for line in jsonl(Path("model/evaluation/scores.jsonl")):
        (score,) = model.score(Store(built / "store").find(Trajectory, "id", [line["trajectory_id"]]))
        assert (score.margin, score.score) == pytest.approx((line["margin"], line["score"]), abs=1e-6)


def test_a_skipped_calibration_is_said_and_shortened_rows_keep_their_full_length(train, tmp_path, swerm):
    fill(Store("store", create=True), pool(repos=4, tasks=1))
    mix = {"tokenizer": "base", "validation_repos": ["owner/repo0"], "too_long": "shorten"}
    mix["max_tokens"] = RewardModel.load("base").score([pool()[0][0]])[0].num_tokens - 8
    assert swerm("build", write_recipe(tmp_path, mix=mix)).code == 0
    assert "not calibrated" in train().err and "not calibrated" in Path("model/README.md").read_text()
    model, lines = RewardModel.load("model"), jsonl(Path("model/evaluation/scores.jsonl"))
    assert any(line["shortened"] for line in lines)
    for line in lines:
        (score,) = model.score(Store("store").find(Trajectory, "id", [line["trajectory_id"]]))
        assert score.full_tokens == line["full_tokens"] and not score.calibrated


@pytest.mark.parametrize(
    ("folder", "name"), [("private/base", "base"), ("hub/models--owner--tiny/snapshots/0a1b", "owner/tiny")]
)
@pytest.mark.parametrize("flags", [[], ["--lora-rank", 4]], ids=str)
def test_what_is_published_holds_no_local_path(train, tmp_path, folder, name, flags):
    assert train(*flags, model=shutil.copytree("base", tmp_path / folder)).code == 0
    write_files(tmp_path, {"model/notes.txt": "mine"})
    files = published_files(Path("model"))
    contents = {name: file.read_bytes() if isinstance(file, Path) else file for name, file in files.items()}
    assert {"swerm.json", "README.md", "tokenizer.json"} <= contents.keys() and "notes.txt" not in contents
    assert not [name for name, content in contents.items() if tmp_path.name.encode() in content]
    assert f"`{name}`".encode() in contents["README.md"]
    assert not flags or json.loads(contents["adapter_config.json"])["base_model_name_or_path"] == name


def test_adapters_find_their_base_from_any_folder_and_refuse_other_weights(train, tmp_path, swerm, monkeypatch):
    attempt = [{"messages": [{"role": "user", "content": "x"}]}]
    assert train("--lora-rank", 4, "--learning-rate", 1e-2, "--out", "runs/adapters").code == 0
    expected = RewardModel.load("runs/adapters").score(attempt)
    monkeypatch.chdir("runs")
    assert RewardModel.load("adapters").score(attempt) == expected
    further = ["train", "--data", "../dataset", "--model", "adapters", "--lora-rank", 4, "--max-steps", 1]
    assert swerm(*further, "--batch-size", 1, "--out", "further").code == 0
    assert Path(base_of("further")).samefile(tmp_path / "base")
    monkeypatch.chdir(tmp_path)
    weights = load_file("base/model.safetensors")
    weights["model.norm.weight"][0] += 1
    save_file(weights, "base/model.safetensors", {"format": "pt"})
    with pytest.raises(UserError, match="holds other weights now"):
        RewardModel.load("runs/adapters")
    assert "holds other weights now" in train(model="runs/adapters").err


@pytest.mark.parametrize("kind", ["vllm", "sglang"])
def test_a_server_that_runs_the_base_is_not_taken_for_the_trained_model(train, built, swerm, kind):
    assert train("--learning-rate", 5e-2, steps=8, rows=1).code == 0
    command = ["score", built / "store", "--model", "model", "--server", kind, "--overwrite", "--endpoint"]
    with servers.serving(Inference("model")) as right, servers.serving(Inference("base")) as wrong:
        assert swerm(*command, right.url).code == 0
        before = Path("scores.jsonl").read_bytes()
        assert "does not run model" in swerm(*command, wrong.url).err
        with pytest.raises(UserError, match="does not run model"):
            RewardModel.load("model", wrong.url, server=kind).score([pool()[0][0]])
    assert Path("scores.jsonl").read_bytes() == before


def test_a_build_during_a_training_does_not_change_its_rows(train, built, tmp_path, monkeypatch):
    assert train("--out", "undisturbed", steps=2).code == 0
    mix = {"tokenizer": "base", "validation_repos": ["owner/repo5", "owner/repo6"], "max_tokens": 4096}
    recipe, run = write_recipe(tmp_path, store=built / "store", mix=mix), Run.train

    def build_and_run(self):
        assert servers.run(servers.SWERM, "build", recipe).code == 0
        run(self)

    with monkeypatch.context() as disturbed:
        disturbed.setattr(Run, "train", build_and_run)
        assert train(steps=2).code == 0
    for name in ("model.safetensors", "evaluation/scores.jsonl"):
        assert hashes("model")[name] == hashes("undisturbed")[name]
    # The new data set holds out tasks that `undisturbed` was trained on.
    seen = {"trained_on": [f"owner__repo5-{number}" for number in range(2)]}
    info = Path("undisturbed/swerm.json")
    info.write_text(json.dumps(json.loads(info.read_text()) | seen))
    assert "left out of the calibration" in train("--out", "next", model="undisturbed").err
    assert {line["repo"] for line in jsonl(Path("next/evaluation/scores.jsonl"))} == {"owner/repo6"}


def test_deleted_weights_are_trained_again_and_a_damaged_shard_is_named(train):
    assert train().code == 0
    weights = hashes("model")["model.safetensors"]
    Path("model/model.safetensors").unlink()
    assert train().code == 0 and hashes("model")["model.safetensors"] == weights
    Path("dataset/default/validation-00000.parquet").write_text("cut short")
    assert "validation-00000.parquet is damaged" in train("--out", "other").err
