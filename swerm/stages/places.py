"""Refuses a recipe whose data set or model has nowhere to go, before money is spent on its rollouts."""

from pathlib import Path

from swerm.outputs import Output, kinds
from swerm.publish.card import POOL
from swerm.recipe import Recipe

ANY_WORK = "not known before the rollouts are"


def check_places(recipe: Recipe, train: bool) -> None:
    out = Path(recipe.mix.out)
    inputs = [recipe.store, recipe.tokenizer]
    Output(out / recipe.mix.name, kinds.SHARDS, inputs=inputs, other="replace").check()
    if recipe.mix.pool:
        Output(out / POOL, kinds.POOL, inputs=inputs, other="replace").check()
    if train and recipe.train and not recipe.ablate:
        Output(recipe.train.out, kinds.MODEL, ANY_WORK, inputs=[recipe.train.model], other="set aside").check()
