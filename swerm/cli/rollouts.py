"""The commands that make live rollouts."""

from pathlib import Path


def collect(recipe: Path, *, dry_run: bool = False) -> bool:
    """Import the recipe's runs, roll out its policies, and label each rollout.

    Args:
        dry_run: Show the rollouts, images and cost that are left, and run nothing.
    """
    from swerm.collectors import tasks
    from swerm.recipe import load_recipe
    from swerm.stages import collect, held_out, imports

    loaded = load_recipe(recipe)
    selection = tasks.select_tasks(loaded)
    if dry_run:
        collect.dry_run(loaded, selection)
        held_out.check_split(loaded, selection)
        return False
    return imports.import_all(loaded) + collect.collect(loaded, selection) > 0


def discard(*, policy: str, store: str = "store") -> None:
    """Take a policy's live rollouts out of the store, so that the next collection fills their slots again.

    Args:
        policy: The policy's name, as swerm status shows it.
        store: A folder or an s3:// address.
    """
    from swerm.stages.discard import discard_rollouts
    from swerm.store import Store
    from swerm.support.console import say

    count = discard_rollouts(Store(store), policy)
    say(f"Discard: {count:,} rollouts of {policy} no longer count. `swerm collect` fills their slots again.")
