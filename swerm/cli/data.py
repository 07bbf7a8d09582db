"""The commands that make data. One that returns True did only part of its work, and exits with 1."""

from pathlib import Path
from typing import Literal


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


def import_(
    path: str,
    /,
    *more_paths: str,
    store: str,
    policy: str | None = None,
    source: str | None = None,
    results: str | None = None,
    split: Literal["train", "test"] = "train",
    workers: int | None = None,
) -> bool:
    """Import runs, with their results where they have them.

    Args:
        path: A run folder, a file, an archive, or a Hub data set as owner/name[:split][@revision].
        store: A folder or an s3:// address.
        policy: The policy's name, where the files give none or a wrong one.
        source: The name of the task set.
        results: A results file that lies elsewhere.
        split: With test, the runs are never trained on.
    """
    from swerm.pipeline.imports import import_runs
    from swerm.recipe import Import

    options = Import(path=path, policy=policy, source=source, results=results, split=split)
    return import_runs(store, [path, *more_paths], options, workers) > 0


def label(recipe: Path) -> bool:
    """Test the stored patches, imported ones too, that belong to the recipe's tasks and have no verdict of ours."""
    from swerm.pipeline import label, tasks
    from swerm.recipe import load_recipe

    loaded = load_recipe(recipe)
    return label.label(loaded, tasks.select_tasks(loaded)) > 0


def grade(
    *,
    tasks: str,
    predictions: str,
    out: Path,
    workers: int | None = None,
    store: str | None = None,
    fail_to_pass_only: bool = False,
    gold_runs: int | None = None,
    timeout: float | None = None,
    memory_gb: float | None = None,
    mirror: str | None = None,
    disk_gb: float | None = None,
    sandbox: Literal["docker", "local"] = "docker",
) -> bool:
    """Give a verdict to each patch of a SWE-bench predictions file. A second run does only what is missing.

    Args:
        tasks: A file or folder of task rows, or a Hub id.
        predictions: A predictions file, or the word gold.
        out: Where verdicts.jsonl and the official reports go.
        workers: How many tests run at once. Default: the number of cores.
        store: Where controls and verdicts are kept. Default: OUT/store.
        fail_to_pass_only: Do not count pass-to-pass tests.
        gold_runs: Run the gold patch this often, to find flaky tasks.
        timeout: The longest that a gold run may take, in seconds. Default: 1800.
        memory_gb: The memory limit of a container. Default: 16.
        mirror: A registry to pull Docker Hub's images from.
        disk_gb: The disk budget for the images that swerm pulls. Default: 200.
        sandbox: With local, trusted code runs on this host, and an image is a git repository's path.
    """
    from swerm.pipeline.grade import grade_predictions
    from swerm.recipe import Labelling, Sandboxes, with_flags

    boxes = with_flags(Sandboxes(), kind=sandbox, memory_gb=memory_gb, mirror=mirror, disk_gb=disk_gb)
    settings = with_flags(
        Labelling(), workers=workers, pass_to_pass=not fail_to_pass_only, gold_runs=gold_runs, max_seconds=timeout
    )
    return grade_predictions(tasks, predictions, out, store, boxes, settings)["error"] > 0


def build(
    recipe: Path | None = None,
    *,
    store: str | None = None,
    tokenizer: str | None = None,
    out: str | None = None,
    max_tokens: int | None = None,
    seed: int | None = None,
    total: int | None = None,
    too_long: Literal["drop", "shorten"] | None = None,
    drop_unsolved_tasks: bool | None = None,
    pool: bool | None = None,
    manifest: Path | None = None,
    workers: int | None = None,
) -> None:
    """Build a folder that datasets.load_dataset opens. Flags override the recipe, or else the paper's settings.

    Args:
        store: A folder, an s3:// address, or the Hub id of a published pool.
        tokenizer: The Hub id or folder of the model that will be trained.
        total: The number of training rows.
        drop_unsolved_tasks: Train only on tasks that some attempt solved. Default: yes, as in the paper.
        pool: Also write every labelled trajectory, as a store that others can build from.
        manifest: Write exactly the rows that this manifest pins.
    """
    from swerm.errors import UserError
    from swerm.pipeline import build
    from swerm.recipe import Recipe, load_recipe, with_flags

    base = load_recipe(recipe) if recipe else Recipe()
    mix = with_flags(base.mix, tokenizer=tokenizer, out=out, pool=pool, max_tokens=max_tokens, too_long=too_long)
    mix = with_flags(mix, total=total, drop_unsolved_tasks=drop_unsolved_tasks)
    if manifest is None:
        build.build(with_flags(base, store=store, seed=seed, mix=mix), workers)
    elif {max_tokens, seed, total, too_long, drop_unsolved_tasks, pool} != {None}:
        raise UserError("A manifest fixes its rows. Give it only --store, --out and --tokenizer.")
    else:
        build.build_manifest(manifest, store or base.store, tokenizer, Path(mix.out), workers)


def ablate(recipe: Path, *, store: str | None = None, tokenizer: str | None = None, out: str | None = None) -> None:
    """Write a manifest for each arm of the recipe's ablation studies.

    Args:
        store: A folder, an s3:// address, or the Hub id of a published pool.
    """
    from swerm.pipeline import build
    from swerm.recipe import Ablate, load_recipe, with_flags

    base = load_recipe(recipe)
    plan = with_flags(base.ablate or Ablate(out=str(recipe.with_name("ablations"))), out=out)
    build.ablate(with_flags(base, store=store, ablate=plan, mix=with_flags(base.mix, tokenizer=tokenizer)))


def push(folder: Path, repo_id: str, *, public: bool = False) -> None:
    """Publish a built data set or a trained model as one Hub commit.

    Args:
        public: Make a new repository public. An existing one keeps its visibility.
    """
    from swerm.pipeline import build

    build.push(folder, repo_id, not public)
