"""The commands that make live rollouts."""

from pathlib import Path


def collect(recipe: Path, *, dry_run: bool = False) -> bool:
    """Import the recipe's runs, roll out its policies, and label each rollout.

    Args:
        dry_run: Show the rollouts, images and cost that are left, and run nothing.
    """
    from swerm.pipeline import collect, imports, tasks
    from swerm.recipe import load_recipe

    loaded = load_recipe(recipe)
    selection = tasks.select_tasks(loaded)
    if dry_run:
        collect.dry_run(loaded, selection)
        return False
    return imports.import_all(loaded) + collect.collect(loaded, selection) > 0
