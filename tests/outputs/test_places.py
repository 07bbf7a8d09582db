import pytest

from swerm.outputs import Occupied
from swerm.recipe import load_recipe
from swerm.stages.places import check_places
from tests.factories import write_files
from tests.recipes import write_recipe


@pytest.mark.parametrize("place", ["dataset/default", "dataset/pool", "model", "base"])
def test_a_recipe_with_nowhere_to_write_is_refused_before_any_work(tmp_path, place):
    train = {"model": "./base", "out": "base" if place == "base" else "model"}
    recipe = write_recipe(tmp_path, mix={"pool": True}, train=train)
    check_places(load_recipe(recipe), train=True)
    write_files(tmp_path / place, {"mine.txt": "mine"})
    with pytest.raises(Occupied, match=place):
        check_places(load_recipe(recipe), train=True)
