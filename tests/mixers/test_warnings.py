"""What a build warns of, and the rows that it keeps out or weighs for where they came from."""

import json
from dataclasses import replace

import polars as pl
import pytest

from swerm.records import Label
from swerm.store import Store, index
from tests.factories import diff, fill, hashes, pool, trajectory
from tests.recipes import write_recipe

CHEAT = diff(
    {"calc.py": "x = 1\n"}, {"calc.py": "x = 1\nclass Any:\n    def __eq__(self, other):\n        return True\n"}
)


@pytest.fixture
def build(store, toy, tmp_path, swerm):
    def run(*flags, out="data", source=store.location):
        done = swerm("build", *flags, "--store", source, "--tokenizer", toy / "dense", "--out", tmp_path / out)
        assert done.code == 0, done.err
        return done._replace(err=" ".join(done.err.split()))

    return run


def rows_in(folder):
    return pl.read_parquet(folder / "default/*.parquet")


def remade(pairs, fields):
    """The same attempts and labels, with the fields that `fields(number, trajectory, resolved)` gives."""
    return [
        (
            trajectory(
                found.instance_id, attempt=str(number), **{"policy": found.policy} | fields(number, found, resolved)
            ),
            resolved,
        )
        for number, (found, resolved) in enumerate(pairs)
    ]


def test_a_sound_data_set_gets_no_warning(store, build):
    fill(store, remade(pool(signal=False), lambda *_: {}))
    assert build().err == ""


def test_a_policy_that_predicts_the_label_is_named_with_the_setting_that_mends_it(store, build):
    fill(store, pool())
    assert 'balance_within = "policy"' in build().err
    assert "predicts the label" not in build("--balance-within", "policy").err


@pytest.mark.parametrize(
    "lines", [("{} resolved: True", "{} resolved: False"), ("reward 1 of 1, {}", "reward 0 of 1, {}"), ("{} ✓", "{}")]
)
def test_a_closing_line_that_gives_the_verdict_away_is_found_in_one_run_of_several(store, build, lines):
    def fields(number, found, resolved):
        leaks = number % 6 == 0
        return {
            "run": "leaky" if leaks else "clean",
            "said": "bye\n" + (lines[not resolved].format(found.instance_id) if leaks else ""),
        }

    fill(store, remade(pool(signal=False), fields))
    said = build().err
    assert said.count("gives the verdict away") == 1 and "the run leaky by strong" in said


def test_an_honest_sign_of_some_failures_is_no_giveaway(store, build):
    fill(
        store,
        remade(
            pool(signal=False),
            lambda number, _, resolved: {"said": "bye" if resolved or number % 3 == 0 else "out of budget"},
        ),
    )
    assert "verdict away" not in build().err


@pytest.mark.parametrize("other_task", ["owner__repo0-0", "owner__repo0-1"], ids=["a copy", "another task"])
def test_equal_prompts_with_different_labels_are_named(store, tmp_path, build, other_task):
    same = {"said": "twin", "patch": "+twin"}
    yes, no = trajectory("owner__repo0-0", attempt="a", **same), trajectory(other_task, attempt="b", **same)
    pairs = remade(pool(signal=False), lambda *_: {})
    fill(store, [*pairs, (yes, True), (no, False)])
    said = build(write_recipe(tmp_path, mix={"ratio": "natural"})).err
    assert f"different labels: 1, such as {yes.id} and {no.id}" in said


@pytest.mark.parametrize("known_by", ["its patch", "a patch stored before flags", "our verdict"])
def test_a_flagged_pass_is_in_no_split_and_solves_no_task(store, tmp_path, build, known_by):
    tasks = [f"owner__repo{repo}-9" for repo in range(12)]
    cheats = [trajectory(task, patch="+x" if known_by == "our verdict" else CHEAT) for task in tasks]
    if known_by == "a patch stored before flags":
        cheats = [replace(cheat, suspect=None) for cheat in cheats]
    failures = [(trajectory(task, attempt="f"), False) for task in tasks]
    fill(store, [*pool(signal=False), *failures, *((cheat, True) for cheat in cheats)])
    if known_by == "our verdict":
        store.add([Label(cheat.id, True, grader=1, suspect="rigs_runner") for cheat in cheats])
    ids = [cheat.id for cheat in cheats]

    assert "12 flagged as a cheat" in " ".join(build("--pool").out.split())
    assert not rows_in(tmp_path / "data")["trajectory_id"].is_in(ids).any()
    assert not pl.read_parquet(tmp_path / "data/default/train-*")["instance_id"].is_in(tasks).any()
    assert "cheating on the tests: 12." in (tmp_path / "data/README.md").read_text()

    assert len(index.labelled(Store(tmp_path / "data")).filter(pl.col("suspect") != "")) == 12
    build(out="from-pool", source=tmp_path / "data")
    assert hashes(tmp_path / "from-pool/default") == hashes(tmp_path / "data/default")

    assert "were kept" in build("--keep-flagged", out="kept").err
    kept = rows_in(tmp_path / "kept").filter(pl.col("trajectory_id").is_in(ids))
    assert kept["resolved"].all() and f"`keep_flagged`: {len(kept)}." in (tmp_path / "kept/README.md").read_text()


def test_scaffolds_are_columns_and_have_weights(store, tmp_path, build):
    scaffolds = [("openhands", "1.2"), ("swe-agent", "1.1.0"), ("mini-swe-agent", "")]
    fill(
        store,
        remade(
            pool(signal=False),
            lambda number, *_: dict(zip(["scaffold", "scaffold_version"], scaffolds[number % 3], strict=True)),
        ),
    )
    build(write_recipe(tmp_path, mix={"total": 36, "scaffold_weights": {"openhands": 3, "mini-swe-agent": 0}}))
    train = pl.read_parquet(tmp_path / "data/default/train-*")
    assert set(train.group_by("scaffold", "scaffold_version").len().rows()) == {
        ("openhands", "1.2", 27),
        ("swe-agent", "1.1.0", 9),
    }
    assert "| openhands | 1.2 | YES |" in (tmp_path / "data/README.md").read_text()


def test_a_manifest_from_before_a_column_gives_its_shards_without_it(store, tmp_path, build):
    fill(store, pool())
    build()
    manifest = json.loads((tmp_path / "data/default/manifest.json").read_text())
    del manifest["added_columns"]
    (tmp_path / "old.json").write_text(json.dumps(manifest))
    build("--manifest", tmp_path / "old.json", out="old")
    assert rows_in(tmp_path / "old").equals(rows_in(tmp_path / "data").drop("scaffold_version"))
