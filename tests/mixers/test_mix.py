import random
from collections import Counter
from dataclasses import replace

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.common import write_jsonl
from swerm.errors import UserError
from swerm.mixers import balance
from swerm.recipe import Mix
from swerm.records import Control, Label
from swerm.store import Store
from swerm.store.manifest import load_manifest
from tests import servers
from tests.factories import fill, hashes, pool, trajectory
from tests.recipes import write_recipe


@pytest.fixture
def build(store, toy, tmp_path, swerm):
    def run(**mix):
        done = swerm("build", write_recipe(tmp_path, mix={"tokenizer": toy / "moe"} | mix))
        assert done.code == 0, done.err
        return load_manifest(tmp_path / "dataset/default/manifest.json"), done.out

    return run


def split(tmp_path, name):
    return pl.read_parquet(tmp_path / f"dataset/default/{name}-*.parquet")


def test_every_filter_is_counted_and_touches_only_training(store, build, tmp_path):
    held = "owner__repo0"
    extra = [
        (trajectory("a__b-1"), None),
        (trajectory("Bench__Mark-1", held_out=True), False),
        (trajectory("bench__mark.0123abcd.func__x"), True),
        (trajectory("named__bench-7"), True),
        (trajectory("flaky__task-1"), True),
        (trajectory("twice__seen-1"), True),
        (replace(trajectory("twice__seen-1"), id="z", digest="z"), True),
        (trajectory("never__solved-1"), False),
        (trajectory("very__long-1", "word " * 900), True),
        (trajectory(f"{held}-90", "word " * 900), False),
        (trajectory("OWNER__REPO0.0123abcd.func__x"), False),
    ]
    pairs = [(found, resolved or found.patch == "+0") for found, resolved in pool()]
    fill(store, pairs + extra).add([Control("k", "b", "flaky__task-1", "d", unusable="flaky")])
    benchmark = write_jsonl(tmp_path / "bench.jsonl", [{"instance_id": "Named__Bench-7"}])
    manifest, _ = build(max_tokens=500, validation_repos=["Owner/Repo0"], exclude=[benchmark])
    assert sum(manifest.drops.values()) + sum(map(len, manifest.splits.values())) == len(pairs + extra)
    reasons = ["no label", "also in a held-out split", "in an excluded benchmark", "unusable task", "duplicate"]
    assert manifest.drops | {"balance": 1} == dict.fromkeys(
        [*reasons, "no attempt solved the task", "too long", "balance"], 1
    )
    validation, train = split(tmp_path, "validation"), split(tmp_path, "train")
    assert (len(validation), validation["shortened"].sum(), validation["num_tokens"].max() <= 500) == (26, 1, True)
    assert train["resolved"].mean() == 2 / 3 and len(split(tmp_path, "test")) == 1
    build(max_tokens=500, validation_repos=["owner/repo0"], too_long="shorten", ratio="natural")
    assert split(tmp_path, "train")["shortened"].sum() == 1


def test_the_printed_line_pins_a_validation_split_that_had_to_grow(store, build, tmp_path):
    fill(store, pool())
    manifest, printed = build(validation_share=0)
    line = next(line for line in printed.splitlines() if "validation_repos" in line)
    again, printed = build(validation_repos=line.split('"')[1::2])
    assert again.splits == manifest.splits and "validation_repos" not in printed


def test_weights_caps_and_balance_within(store, build, tmp_path):
    fill(store, pool(repos=30))
    assert "0.50 from the policy" not in build()[1]
    assert "0.50 from the policy" in build(balance_within="policy")[1]
    build(balance_within="task", ratio=[1, 1], per_task=4)
    tasks = split(tmp_path, "train").group_by("instance_id").agg(pl.len(), pl.col("resolved").mean())
    assert set(tasks["resolved"]) == {0.5} and tasks["len"].max() == 4
    build(policy_weights={"strong": 3}, source_weights={"gym": 0}, total=60)
    assert Counter(split(tmp_path, "train").select("policy", "source").rows()) == {
        ("strong", "smith"): 45,
        ("weak", "smith"): 15,
    }


@pytest.mark.parametrize(
    ("labels", "mix", "message"),
    [
        (lambda resolved: True, {}, "no unresolved trajectory"),
        (lambda resolved: None, {}, "has a label"),
        (lambda resolved: resolved, {"total": 9999}, "are possible. It is short of resolved rows"),
        (lambda resolved: resolved, {"policy_weights": {"typo": 1}}, "These have: strong, weak"),
    ],
)
def test_a_request_that_cannot_be_met_says_why(store, toy, tmp_path, swerm, labels, mix, message):
    fill(store, [(found, labels(resolved)) for found, resolved in pool()])
    done = swerm("build", write_recipe(tmp_path, mix={"tokenizer": toy / "moe"} | mix))
    assert done.code == 1 and message in done.err and not (tmp_path / "dataset").exists()


def test_a_lone_run_is_told_why_it_has_no_failures_and_can_keep_them(store, toy, tmp_path, swerm):
    fill(store, pool(attempts=1))
    build = ["build", "--store", store.location, "--tokenizer", toy / "moe", "--out", tmp_path / "dataset"]
    assert "no attempt solved their task" in swerm(*build).err
    assert swerm(*build, "--no-drop-unsolved-tasks").code == 0 and not split(tmp_path, "train")["resolved"].all()


@given(
    st.lists(st.tuples(st.booleans(), st.sampled_from("abc")), min_size=1, max_size=80),
    st.integers(1, 4),
    st.integers(1, 4),
    st.integers(1, 40),
)
def test_a_split_has_its_ratio_and_lies_inside_a_larger_one(rows, yes, no, total):
    frame = pl.DataFrame(rows, ["resolved", "policy"], orient="row").with_row_index("rank")
    for within in (None, "policy"):
        mix = Mix(ratio=(yes, no), balance_within=within)
        largest = balance.largest_split(frame, mix)
        assert largest["resolved"].sum() * no == (~largest["resolved"]).sum() * yes
        if total > len(largest):
            with pytest.raises(UserError):
                balance.balance(frame, mix.model_copy(update={"total": total}))
        else:
            part = balance.balance(frame.reverse(), mix.model_copy(update={"total": total}))
            larger = balance.balance(frame, mix.model_copy(update={"total": min(total + 1, len(largest))}))
            assert len(part) == total and set(part["rank"]) <= set(larger["rank"]) <= set(largest["rank"])
            assert abs(part["resolved"].sum() - total * yes / (yes + no)) <= 1


def test_the_bytes_depend_on_nothing_but_contents_recipe_and_seed(toy, tmp_path):
    results = []
    for run, seed in enumerate([0, 0, 1]):
        pairs, store = pool(), Store(tmp_path / f"store{run}", create=True)
        random.Random(run).shuffle(pairs)
        for start in range(0, len(pairs), 50 + 70 * run):
            fill(store, pairs[start : start + 60 + 70 * run])
        flags = [
            "--tokenizer",
            toy / "moe",
            "--out",
            tmp_path / f"out{run}",
            "--workers",
            1 + 3 * run,
            "--seed",
            seed,
            "--pool",
        ]
        assert (
            servers.run(
                servers.SWERM, "build", "--store", store.location, *flags, env={"PYTHONHASHSEED": str(run)}
            ).code
            == 0
        )
        results.append(hashes(tmp_path / f"out{run}"))
    assert results[0] == results[1]
    assert [name for name in results[0] if name.endswith("parquet") and results[0][name] != results[2][name]] == [
        "default/train-00000.parquet"
    ]


def test_ablations_share_a_held_out_split_and_come_back_byte_for_byte(store, toy, tmp_path, swerm):
    pairs = pool(repos=30)
    fill(store, pairs)
    recipe = write_recipe(
        tmp_path, mix={"tokenizer": toy / "moe"}, ablate={"sizes": [30, 90, 99999], "on_policy": "weak"}
    )
    assert "No scale-99999" in swerm("ablate", recipe).err
    arms = {path.stem: load_manifest(path) for path in (tmp_path / "ablations").glob("*.json")}
    assert Counter(name.split("-")[0] for name in arms) == {
        "scale": 2,
        "ratio": 5,
        "policy": 3,
        "source": 3,
        "window": 1,
    }
    assert len({tuple(arm.splits["validation"]) for arm in arms.values()}) == 1
    assert set(arms["scale-30"].splits["train"]) < set(arms["scale-90"].splits["train"])
    for study in ("ratio", "policy", "source"):
        assert len({len(arm.splits["train"]) for name, arm in arms.items() if name.startswith(study)}) == 1
    assert {c["policy"] for c in arms["policy-on-policy"].counts if c["split"] == "train"} == {"weak"}

    def shards(out):
        assert (
            swerm(
                "build",
                "--manifest",
                tmp_path / "ablations/ratio-1to4.json",
                "--store",
                store.location,
                "--out",
                tmp_path / out,
            ).code
            == 0
        )
        return hashes(tmp_path / out)

    before = shards("before")
    fill(store, pool(repos=40, attempts=8, seed=1)[700:]).add(
        [Label(found.id, not resolved, grader=1) for found, resolved in pairs]
    )
    assert shards("after") == before
