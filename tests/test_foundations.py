from pathlib import Path

import pyarrow.parquet as pq
import pytest

from swerm.errors import UserError
from swerm.recipe import load_recipe
from swerm.records import Label, Trajectory, upstream_repo
from swerm.store import MARKER, Store, index
from tests.factories import fill, hashes, pool, trajectory
from tests.servers import wait_for


@pytest.mark.parametrize(
    "name",
    ["Owner/Py.x-2", "Owner__Py.x-2-17", "owner__py.x-2.0123abcd.func_pm__a-1", "swesmith/Owner__py.x-2.0123abcd"],
)
def test_every_spelling_of_a_repository(name):
    assert upstream_repo(name) == "owner/py.x-2"


def test_the_store_gives_back_its_records_and_one_of_each(store):
    pairs = pool(repos=2)
    for part in (pairs, pairs[:5], *([pair] for pair in pairs[:3])):
        fill(store, part)
    before = index.labelled(store).sort("id")
    store.compact(min_parts=2)
    assert len(list(Path(store.location, "trajectories").iterdir())) == 1
    assert index.labelled(store).sort("id").equals(before) and len(before) == len(pairs)
    assert set(store.find(Trajectory, "id", before["id"])) == {found for found, _ in pairs}


def test_a_long_stage_compacts_as_it_goes_and_lookups_follow(store, monkeypatch):
    monkeypatch.setattr("swerm.store.COMPACT_SECONDS", 0.01)
    labels = [Label(str(number), True) for number in range(64)]
    for label in labels:
        store.add([label])
    find, parts = store.lookup(Label, "trajectory_id"), Path(store.location, "labels")
    with store.kept_compact():
        wait_for(lambda: len(list(parts.iterdir())) == 1, 30)
    assert [find(label.trajectory_id) for label in labels[1:]] == labels[1:]
    next(parts.iterdir()).unlink()
    assert find("0") is None


def test_our_label_outranks_a_published_one_and_the_newest_grader_wins(store):
    store.add([Label("a", False, grader=1, revision=5), Label("a", True, grader=2), Label("a", False, revision=9)])
    assert index.labels(store).select("resolved", "published").rows() == [(True, False)]


def test_a_missing_column_reads_as_null_and_a_damaged_part_is_named(store):
    store.add([trajectory()])
    (part,) = Path(store.location, "trajectories").iterdir()
    pq.write_table(pq.read_table(part).drop_columns("cost"), part)
    assert store.columns(Trajectory, "id", "cost")["cost"].to_list() == [None]
    part.write_bytes(part.read_bytes()[:200])
    with pytest.raises(UserError, match=part.name):
        index.trajectories(store)


def test_a_newer_store_is_refused_untouched(store):
    Path(store.location, MARKER).write_text('{"format": 99}')
    before = hashes(store.location)
    with pytest.raises(UserError, match="Upgrade swerm"):
        Store(store.location, create=True)
    assert hashes(store.location) == before


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[mix]\nmax_token = 5", "unknown key mix.max_token (did you mean max_tokens?)"),
        ('[[policies]]\nname = "a"\nmodel = "m"\ntemprature = 1', "did you mean temperature?"),
        ("[train]\nbatch_size = 0", "train.batch_size"),
        ('[[sources]]\nname = "s"\ntasks = "absent.jsonl"', "absent.jsonl does not exist"),
        ('[[sources]]\nname = "s"\ntasks = "t"\n[[policies]]\nname = "a"\nmodel = "m"\ntemperature = 0', "is greedy"),
        ("store = ", "not a TOML recipe"),
        ("# nothing", "is empty"),
        pytest.param("seed = " + "[" * 9999, "nested deeper", id="deep"),
    ],
)
def test_a_mistake_in_a_recipe_is_one_message(tmp_path, swerm, text, message):
    (tmp_path / "recipe.toml").write_text(text)
    done = swerm("run", tmp_path / "recipe.toml")
    assert done.code == 1 and message in done.err and done.err.count("\n") == 1


def test_a_choice_is_read_in_any_case_and_a_name_is_not(tmp_path):
    (tmp_path / "recipe.toml").write_text('[mix]\nname = "Big"\nratio = "Natural"\ntoo_long = "SHORTEN"')
    mix = load_recipe(tmp_path / "recipe.toml").mix
    assert (mix.name, mix.ratio, mix.too_long) == ("Big", "natural", "shorten")


def test_a_missing_extra_is_one_message(tmp_path, swerm, monkeypatch):
    monkeypatch.setattr("swerm.errors.find_spec", lambda name: None)
    (tmp_path / "recipe.toml").write_text("[train]")
    assert "pip install '.[train]'" in swerm("run", tmp_path / "recipe.toml").err


@pytest.mark.parametrize(
    "path", sorted(Path(__file__).parent.parent.glob("recipes/*.toml")), ids=lambda path: path.name
)
def test_every_shipped_recipe_loads(path):
    assert load_recipe(path).mix.ratio == (2, 1)
