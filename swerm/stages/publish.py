"""The stage that publishes to the Hub."""

from dataclasses import dataclass
from pathlib import Path

from swerm.recipe import Publish, Recipe
from swerm.store.manifest import Manifest


@dataclass(frozen=True)
class Pushed:
    repo_id: str
    commit: str
    changed: bool


def push(folder: Path, repo_id: str, private: bool, overwrite: bool = False) -> Pushed:
    from swerm.publish import push as hub

    head, changed = hub.push(folder, repo_id, private, overwrite)
    return Pushed(repo_id, head, changed)


def publish(recipe: Recipe, settings: Publish, manifest: Manifest) -> Pushed:
    """The push of a run that nobody watches."""
    from swerm.publish.push import check_no_collapse

    check_no_collapse(manifest, settings.repo_id, settings.collapse_share)
    return push(Path(recipe.mix.out), settings.repo_id, settings.private)
