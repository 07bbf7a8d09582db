"""The commands that test patches."""

from pathlib import Path

from swerm.records import SandboxKind


def label(recipe: Path) -> bool:
    """Test the stored patches of the recipe's tasks, imported ones too, that have no up-to-date verdict of ours."""
    from swerm.collectors import tasks
    from swerm.display.label import show_label
    from swerm.recipe import load_recipe
    from swerm.stages import label

    loaded = load_recipe(recipe)
    tally = label.label(loaded, tasks.select_tasks(loaded))
    show_label(tally)
    return tally.failures > 0


def grade(
    *,
    tasks: str,
    predictions: str,
    out: Path,
    workers: int | None = None,
    store: str | None = None,
    fail_to_pass_only: bool = False,
    stop_early: bool = False,
    gold_runs: int | None = None,
    timeout: float | None = None,
    memory_gb: float | None = None,
    mirror: str | None = None,
    disk_gb: float | None = None,
    sandbox: SandboxKind = "docker",
) -> bool:
    """Give a verdict to each patch of a SWE-bench predictions file. A second run does only what is missing.

    Args:
        tasks: A file or folder of task rows, or a Hub id.
        predictions: A predictions file, or the word gold.
        out: Where verdicts.jsonl and the official reports go.
        workers: How many tests run at once. Default: the number of cores.
        store: Where controls and verdicts are kept. Default: OUT/store.
        fail_to_pass_only: Do not count pass-to-pass tests.
        stop_early: End a failing run at its first listed failure. The verdicts are the same, but reports are partial.
        gold_runs: Run the gold patch at least this often, to find flaky tests before a patch meets them.
        timeout: The longest that a gold run may take, in seconds. Default: 1800.
        memory_gb: The memory limit of a container. Default: 16.
        mirror: A registry to pull Docker Hub's images from.
        disk_gb: The disk budget for the images that swerm pulls. Default: 200.
        sandbox: With local, trusted code runs on this host, and an image is a git repository's path.
    """
    from swerm.display.grade import show_grade
    from swerm.recipe import Labelling, Sandboxes, with_flags
    from swerm.stages.grade import grade_predictions

    boxes = with_flags(Sandboxes(), kind=sandbox, memory_gb=memory_gb, mirror=mirror, disk_gb=disk_gb)
    settings = with_flags(
        Labelling(), workers=workers, pass_to_pass=not fail_to_pass_only, gold_runs=gold_runs, max_seconds=timeout
    )
    graded = grade_predictions(tasks, predictions, out, store, boxes, settings, stop_early)
    show_grade(graded)
    return graded.states["error"] > 0
