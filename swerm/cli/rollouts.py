"""The commands that make live rollouts."""

from pathlib import Path


def collect(recipe: Path, *, dry_run: bool = False) -> bool:
    """Import the recipe's runs, roll out its policies, and label each rollout.

    Args:
        dry_run: Show the rollouts, images and cost that are left, and run nothing.
    """
    from swerm.collectors import tasks
    from swerm.display.collect import show_collect, show_estimate
    from swerm.display.imports import show_import
    from swerm.recipe import load_recipe
    from swerm.stages import collect, held_out, imports

    loaded = load_recipe(recipe)
    selection = tasks.select_tasks(loaded)
    if dry_run:
        show_estimate(collect.dry_run(loaded, selection))
        held_out.check_split(loaded, selection)
        return False
    failures = 0
    for imported in imports.import_all(loaded):
        show_import(imported)
        failures += imports.failures_of(imported)
    collected = collect.collect(loaded, selection)
    show_collect(collected)
    return failures + collected.failures > 0


def discard(*, policy: str, store: str = "store") -> None:
    """Take a policy's live rollouts out of the store, so that the next collection fills their slots again.

    Args:
        policy: The policy's name, as swerm status shows it.
        store: A folder or an s3:// address.
    """
    from swerm.display.console import say
    from swerm.stages.discard import discard_rollouts
    from swerm.store import Store

    count = discard_rollouts(Store(store), policy)
    say(f"Discard: {count:,} rollouts of {policy} no longer count. `swerm collect` fills their slots again.")
