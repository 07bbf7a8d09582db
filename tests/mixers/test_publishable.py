"""What a built folder holds, and what building leaves alone."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import polars as pl
import pytest
import yaml

from benchmarks.common import write_jsonl
from swerm.errors import UserError
from swerm.prompt.tokens import Tokenizer
from swerm.publish.card import merged_card
from swerm.publish.secrets import find_secret
from swerm.records import Control, Length, Message, ToolCall
from swerm.store.manifest import load_manifest
from swerm.support.masking import MASK
from swerm.support.names import public_location, public_name
from tests.factories import fill, hashes, pool, write_files
from tests.masking.samples import secrets
from tests.recipes import write_recipe

FORMAT_1 = Path(__file__).parent.parent / "format1"
SECRETS = secrets(1)


@pytest.fixture(autouse=True)
def own_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture
def build(store, toy, tmp_path, swerm):
    def run(*flags):
        return swerm(
            "build", "--store", store.location, "--tokenizer", toy / "moe", "--out", tmp_path / "dataset", *flags
        )

    return run


def everything_in(folder):
    files = [path for path in folder.rglob("*") if path.is_file()]
    return "".join(pl.read_parquet(f).write_ndjson() if f.suffix == ".parquet" else f.read_text() for f in files)


def stored_by_older_rules():
    pairs = []
    for number, (found, resolved) in enumerate(pool()):
        text = SECRETS[number % len(SECRETS)][0]
        call = ToolCall("bash", json.dumps({"command": text}))
        messages = (Message("assistant", "looking", text, (call,)), Message("tool", "all right\n" * 20 + text))
        pairs.append((replace(found, messages=messages, masking=0), resolved))
    return pairs


@pytest.mark.parametrize("window", [100_000, 420])
def test_rows_of_older_rules_are_masked_in_shards_and_pool_with_true_counts(store, build, toy, tmp_path, swerm, window):
    pairs, tokenizer, out = stored_by_older_rules(), Tokenizer(str(toy / "moe")), tmp_path / "dataset"
    fill(store, pairs).add([Length(found.digest, tokenizer.fingerprint, 1) for found, _ in pairs])
    assert build("--pool", "--max-tokens", window, "--too-long", "shorten").code == 0
    published = everything_in(out)
    assert MASK in published and not any(secret[-10:] in published for _, secret in SECRETS if "-----" not in secret)
    assert {find_secret(path) for path in out.rglob("*") if path.is_file()} == {None}
    rows = pl.read_parquet(out / "default/*.parquet").to_dicts()
    assert all(tokenizer.count(row["prompt"]) == row["num_tokens"] <= window for row in rows)
    assert any(row["shortened"] for row in rows) == (window < 1000)
    assert (
        swerm("build", "--manifest", out / "default/manifest.json", "--store", out, "--out", tmp_path / "again").code
        == 0
    )
    assert hashes(tmp_path / "again/default") == hashes(out / "default")


def test_a_manifest_from_before_masking_gives_the_rows_as_they_are_stored(store, build, toy, tmp_path, swerm):
    pairs, tokenizer = stored_by_older_rules(), Tokenizer(str(toy / "moe"))
    fill(store, pairs)
    assert build("--pool").code == 0
    lengths = {found.digest: tokenizer.count(tokenizer.renderer.render(found)) for found, _ in pairs}
    old = json.loads((tmp_path / "dataset/default/manifest.json").read_text())
    del old["masking"]
    old["tokenizer"] = str(toy / "moe")
    old["splits"] = {name: [[d, label, lengths[d]] for d, label, _ in pins] for name, pins in old["splits"].items()}
    (tmp_path / "old.json").write_text(json.dumps(old, separators=(",", ":")) + "\n")
    again = ["build", "--manifest", tmp_path / "old.json", "--out", tmp_path / "again", "--store"]
    assert swerm(*again, store.location).code == 0
    assert (tmp_path / "again/default/manifest.json").read_bytes() == (tmp_path / "old.json").read_bytes()
    assert MASK not in everything_in(tmp_path / "again") and str(toy) not in (tmp_path / "again/README.md").read_text()
    assert find_secret(tmp_path / "again/default/train-00000.parquet").endswith("column prompt")
    shutil.rmtree(tmp_path / "again")
    assert "cannot give its old bytes" in swerm(*again, tmp_path / "dataset").err


def test_nothing_that_is_built_holds_a_local_path(store, toy, tmp_path, swerm):
    home = tmp_path / "home of someone"
    tokenizer = shutil.copytree(toy / "moe", home / "models/tiny")
    policies = {"strong": f"{home}/a/final", "weak": f"hosted_vllm/{home}/b/final"}
    pairs = []
    for found, resolved in pool(repos=20):
        policy = policies[found.policy]
        local = {"sampling": json.dumps({"model": policy}), "run": f"{home}/runs", "source": f"{home}/{found.source}"}
        pairs.append((replace(found, policy=policy, exit_status=f"Error in {tmp_path}/x.py", **local), resolved))
    fill(store, pairs).add([Control("k", "b", "a__b-1", "d", unusable=f"no folder {tmp_path}/repo")])
    mix = {"tokenizer": tokenizer, "pool": True, "policy_weights": {policies["strong"]: 2}}
    mix["exclude"] = [write_jsonl(home / "bench.jsonl", [{"instance_id": "a__b-1"}])]
    plan = {"studies": ["policy", "source"], "on_policy": policies["weak"]}
    assert swerm("build", write_recipe(tmp_path, mix=mix)).code == 0
    assert swerm("ablate", write_recipe(tmp_path, mix=mix | {"policy_weights": {}}, ablate=plan)).code == 0
    published = everything_in(tmp_path / "dataset") + everything_in(tmp_path / "ablations")
    assert tmp_path.name not in published + str(list(hashes(tmp_path / "ablations"))) and "someone" not in published
    assert pl.read_parquet(tmp_path / "dataset/default/train-*.parquet")["policy"].n_unique() == 2
    arm = ["build", "--manifest", tmp_path / "ablations/policy-on-policy.json", "--store", store.location, "--out"]
    assert swerm(*arm, tmp_path / "arm").code == 0
    tokenizer.rename(tmp_path / "moved")
    assert "--tokenizer" in swerm(*arm, tmp_path / "lost").err
    assert swerm(*arm, tmp_path / "found", "--tokenizer", tmp_path / "moved").code == 0
    assert hashes(tmp_path / "found") == hashes(tmp_path / "arm")
    assert "a local path" in find_secret(next(Path(store.location).glob("trajectories/*")))


@pytest.mark.parametrize(
    "path", ["/data/me/step-9", "~/me/step-9", "../me/step-9/", "C:\\me\\step-9", "file:///me/step-9"]
)
def test_a_path_is_published_by_its_last_part(path):
    name = public_name(path)
    assert name.startswith("step-9-") and public_name(name) == name and public_location(path) == "step-9"


def test_names_that_are_no_paths_stay():
    for name in ("openrouter/deepseek/deepseek-v3.2", "@google/x", "s3://bucket/run", "a / b", "ollama:qwen3:8b"):
        assert public_name(name) == name
    assert public_location("/cache/hub/models--Qwen--Qwen3-8B/snapshots/0a1b") == "Qwen/Qwen3-8B"


def test_the_card_states_no_licence_from_a_name(store, build, tmp_path):
    fill(store, pool())
    assert build().code == 0
    card = (tmp_path / "dataset/README.md").read_text()
    assert "| gym |" in card and "MIT" not in card and "CC-BY" not in card


def test_a_build_without_a_pool_leaves_none_unless_it_reads_it(store, build, toy, tmp_path, swerm):
    fill(store, pool())
    out = tmp_path / "dataset"
    assert build("--pool").code == 0
    pooled = hashes(out / "pool")
    assert swerm("build", "--store", out, "--tokenizer", toy / "moe", "--out", out, "--no-pool").code == 0
    assert hashes(out / "pool") == pooled and "swerm:pool" not in (out / "README.md").read_text()
    assert build("--pool").code == 0 and "swerm:pool" in (out / "README.md").read_text()
    assert "Removed the pool" in build("--no-pool").out and not (out / "pool").exists()
    header = yaml.safe_load((out / "README.md").read_text().split("---")[1])
    assert [entry["config_name"] for entry in header["configs"]] == ["default"]


def test_build_spares_the_users_files_its_inputs_and_other_work(store, build, toy, tmp_path, swerm):
    fill(store, pool())
    out = tmp_path / "dataset"
    assert build("--pool").code == 0
    assert (
        swerm("build", write_recipe(tmp_path, mix={"tokenizer": toy / "moe", "name": "other", "pool": True})).code == 0
    )
    users = {"notes.txt": "mine", "default/notes.txt": "mine", "pool/notes.txt": "mine"}
    pinned = shutil.copy(out / "default/manifest.json", out / "default/pinned.json")
    write_files(out, users | {"README.md": (out / "README.md").read_text() + "\nMy own words.\n"})

    def spared():
        return {name: digest for name, digest in hashes(out).items() if name.startswith("other/") or name in users}

    before, manifest = spared(), pinned.read_bytes()
    assert build("--total", 30, "--no-pool").code == 0
    assert len(load_manifest(out / "default/manifest.json").splits["train"]) == 30
    assert swerm("build", "--manifest", pinned, "--store", store.location, "--out", out).code == 0
    assert spared() == before and pinned.read_bytes() == manifest == (out / "default/manifest.json").read_bytes()
    assert "My own words." in (out / "README.md").read_text()


def test_a_users_folder_with_a_manifest_is_no_config(store, build, tmp_path):
    fill(store, pool())
    out = tmp_path / "dataset"
    assert build().code == 0
    card = (out / "README.md").read_text()
    kept = (out / "default/manifest.json").read_text()
    write_files(out, {"site/manifest.json": '{"icons": []}', "kept/manifest.json": kept})
    assert build().code == 0
    assert (out / "README.md").read_text() == card


@pytest.mark.parametrize("name", ["default", "pool"])
@pytest.mark.parametrize("held", ["a store", "a user's files"])
def test_build_refuses_a_folder_of_its_name_that_is_not_its_own(store, build, tmp_path, name, held):
    fill(store, pool())
    place = tmp_path / "dataset" / name
    if held == "a store":
        shutil.copytree(store.location, place)
    else:
        write_files(place, {"manifest.json": {"mine": 1}, "train-00000.parquet": "mine"})
    before = hashes(place)
    assert build("--pool").code == 1 and hashes(place) == before
    build("--no-pool")
    assert hashes(place) == before


def test_a_folder_of_the_first_release_is_built_again_with_no_flag(tmp_path, swerm):
    saved = shutil.copytree(FORMAT_1, tmp_path / "saved")
    flags = ["--store", saved / "store", "--tokenizer", saved / "model", "--out", saved / "dataset"]
    assert swerm("build", *flags, "--pool").code == 0
    assert load_manifest(saved / "dataset/default/manifest.json").masking
    assert "nothing to do" in swerm("build", *flags, "--pool").out


def test_ablate_spares_the_users_files_its_inputs_and_other_work(store, toy, tmp_path, swerm):
    fill(store, pool())
    out = write_files(tmp_path / "ablations", {"notes.json": {"mine": 1}, "bench.jsonl": {"instance_id": "a__b-1"}})
    mix = {"tokenizer": toy / "moe", "exclude": [out / "bench.jsonl"]}

    def ablate(**plan):
        return swerm("ablate", write_recipe(tmp_path, mix=mix, ablate=plan))

    assert ablate(studies=["window"]).code == 0
    before = {name: digest for name, digest in hashes(out).items() if not name.startswith(".")}
    assert ablate(studies=["scale"], sizes=[30, 60]).code == 0 and ablate(studies=["scale"], sizes=[30]).code == 0
    assert before.items() <= hashes(out).items() and [path.name for path in out.glob("scale-*")] == ["scale-30.json"]
    write_files(out, {"scale-60.json": "mine"})
    assert (
        "is not swerm's" in ablate(studies=["scale"], sizes=[60]).err and (out / "scale-60.json").read_text() == "mine"
    )


@pytest.mark.parametrize(("flag", "value"), [("--workers", -1), ("--workers", 0), ("--total", 0), ("--max-tokens", -5)])
def test_a_bad_number_is_one_message(store, build, tmp_path, flag, value):
    fill(store, pool())
    done = build(f"{flag}={value}")
    assert done.code == 1 and flag[2:].replace("-", "_") in done.err and not (tmp_path / "dataset").exists()


def test_a_manifest_cannot_name_a_place_outside_the_output(tmp_path):
    manifest = json.loads((FORMAT_1 / "dataset/default/manifest.json").read_text())
    write_files(tmp_path, {"manifest.json": manifest | {"name": "../elsewhere"}})
    with pytest.raises(UserError, match="damaged"):
        load_manifest(tmp_path / "manifest.json")


def test_a_config_of_the_users_is_never_repointed():
    def card(**entry):
        return f"---\n{yaml.safe_dump({'configs': [entry | {'data_files': 'data/*.csv'}]})}---\nMine."

    folder = FORMAT_1 / "dataset"
    for entry in ({"config_name": "default"}, {"config_name": "mine", "default": True}):
        with pytest.raises(UserError, match="another `name`"):
            merged_card(card(**entry), folder, "a/b")
    merged = merged_card(card(config_name="mine", default=True), folder, "a/b", ["pool"])
    assert [entry.get("default") for entry in yaml.safe_load(merged.split("---")[1])["configs"]] == [True, None]
