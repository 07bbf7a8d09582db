"""Recipes for the tests."""

import json
import re

from swerm.example.bugs import BUGS
from tests.servers import SUBMIT


def toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(key)} = {toml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(toml, value))}]"
    return json.dumps(value if isinstance(value, int | float) else str(value))


def write_recipe(folder, **sections):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "recipe.toml").write_text("".join(f"{key} = {toml(value)}\n" for key, value in sections.items()))
    return folder / "recipe.toml"


def local_recipe(folder, example, provider, models=("good", "bad"), source=None, policy=None, **sections):
    """Policies behind `provider`, on the example's tasks."""
    defaults = {
        "sandbox": {"kind": "local"},
        "sources": [{"name": "example", "tasks": example / "tasks.jsonl"} | (source or {})],
        "policies": [
            {"name": m, "model": m, "endpoint": f"{provider.url}/v1", "concurrency": 2} | (policy or {}) for m in models
        ],
        "collect": {"samples": 1},
    }
    return write_recipe(folder, **defaults | sections)


def example_script(model, task, step):
    """The model "good" writes the fix, and any other the near miss."""
    bug = next(bug for bug in BUGS if re.search(rf"\b{bug.name}\(\)", task))
    return SUBMIT if step else f"cat >{bug.name}.py <<'E'\n{bug.source(bug.fix if model == 'good' else bug.near_miss)}E"
