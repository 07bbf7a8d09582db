"""The stage that publishes to the Hub."""

from pathlib import Path

from swerm.recipe import Publish, Recipe
from swerm.store.manifest import Manifest
from swerm.support.console import say


def push(folder: Path, repo_id: str, private: bool, overwrite: bool = False) -> str:
    from swerm.publish import push as hub

    head, changed = hub.push(folder, repo_id, private, overwrite)
    say(f"Push: {repo_id} is at commit {head}" + ("." if changed else "; nothing had changed."))
    return head


def publish(recipe: Recipe, settings: Publish, manifest: Manifest) -> str:
    """The push of a run that nobody watches."""
    from swerm.publish.push import check_no_collapse

    check_no_collapse(manifest, settings.repo_id, settings.collapse_share)
    return push(Path(recipe.mix.out), settings.repo_id, settings.private)
