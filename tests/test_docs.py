"""The docs say what the code does."""

import re
import shlex
import tomllib
from pathlib import Path
from typing import get_args

import pytest

from swerm import prompt
from swerm.cli import app
from swerm.publish.shards import SCHEMA
from swerm.recipe import Recipe

ROOT = Path(__file__).parent.parent
PAGES = {path.name: path.read_text() for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")]}


def blocks(language):
    return [block for page in PAGES.values() for block in re.findall(rf"```{language}\n(.*?)```", page, re.S)]


def test_every_recipe_key_stands_with_its_default():
    top, *sections = re.split(r"\n## ", PAGES["recipe.md"])
    tables = {section.split("\n")[0]: section for section in sections}
    models = {
        name: (get_args(Recipe.model_fields[name].annotation) or [Recipe.model_fields[name].annotation])[0]
        for name in tables
    }
    for text, model in [(top, Recipe), *((tables[name], models[name]) for name in tables)]:
        rows = dict(re.findall(r"^\| `(\w+)` \| (.*?) \|", text, re.M))
        assert rows.keys() == model.model_fields.keys() - (tables.keys() if model is Recipe else set())
        for key, default in rows.items():
            if re.fullmatch(r"`[^a-su-z][^`]*`|`false`", default) and "train." not in default:
                value = tomllib.loads(f"x = {default.strip('`')}")["x"]
                assert model.model_fields[key].default == (tuple(value) if isinstance(value, list) else value), key


def test_the_prompt_and_the_columns_are_given_exactly():
    assert all(
        text in PAGES["datasets.md"] for text in [prompt.SYSTEM, prompt.USER, *(f"`{name}`" for name in SCHEMA.names)]
    )


@pytest.mark.parametrize(
    "line", [line for block in blocks("sh") for line in block.splitlines() if line.startswith("swerm ")]
)
def test_every_command_parses(line):
    command, _, _ = app.parse_args(shlex.split(line, comments=True)[1:], exit_on_error=False)
    assert command.__name__.rstrip("_") == line.split()[1]


def test_every_recipe_loads_and_every_link_leads_somewhere():
    assert [Recipe.model_validate(tomllib.loads(block)) for block in blocks("toml")]
    for page in PAGES.values():
        for name, anchor in re.findall(r"\]\((?:docs/)?([\w.]*\.md)#?([\w-]*)\)", page):
            headings = {heading.lower().replace(" ", "-") for heading in re.findall(r"^#+ (.*)", PAGES[name], re.M)}
            assert not anchor or anchor in headings
