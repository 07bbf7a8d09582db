"""The commands that run the whole pipeline, and check that it can run."""

from pathlib import Path

from swerm.display.console import say


def example(folder: Path) -> None:
    """Write a small recipe and its inputs, which run offline with no Docker and no key."""
    from swerm.example import write_example

    say(write_example(folder))


def run(recipe: Path, *, dry_run: bool = False) -> None:
    """Run every stage that the recipe describes, as one Prefect flow. A second run does only what is missing.

    Args:
        dry_run: Show the rollouts, images and cost that are left, and what training will take, and run nothing.
    """
    from swerm.cli.rollouts import collect
    from swerm.flows.worker import worker_process
    from swerm.recipe import load_recipe

    loaded = load_recipe(recipe)
    if dry_run:
        collect(recipe, dry_run=True)
        if loaded.train:
            from swerm.stages.train import check_training

            check_training(loaded, loaded.train)
        return
    with worker_process() as worker:
        if loaded.goal == "dataset":
            worker.warm_up(loaded.tokenizer)  # On another core, during the slow imports below.
        from swerm.stages.doctor import preflight

        preflight(loaded)
        from swerm.flows.launch import run_once

        run_once(recipe)
    if loaded.note:
        say(f"\n{loaded.note}")


def schedule(
    recipe: Path, *, cron: str, timezone: str = "UTC", work_pool: str | None = None, train: bool = False
) -> None:
    """Run a recipe on a schedule of the Prefect server at PREFECT_API_URL.

    Args:
        cron: When to run, such as "0 2 * * *".
        work_pool: Deploy to this work pool and return. Default: serve the runs from this process.
        train: Also train in each run.
    """
    from swerm.recipe import load_recipe
    from swerm.stages.doctor import preflight

    loaded = load_recipe(recipe)
    if work_pool is None:
        preflight(loaded, train=train)
    from swerm.flows.launch import schedule

    schedule(recipe, cron, timezone, work_pool, train)


def doctor(recipe: Path | None = None) -> bool:
    """Check what a recipe needs: files, extras, the engine, the disk, endpoints, keys and the Hub."""
    from swerm.recipe import load_recipe
    from swerm.stages.doctor import doctor

    failed = False
    for finding in doctor(load_recipe(recipe) if recipe else None):
        if finding.problem is None:
            say(f"ok      {finding.subject}")
        else:
            say(f"FAILED  {finding.subject}: {finding.problem}")
            failed = True
    return failed
