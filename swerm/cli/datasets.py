"""The commands that build data sets."""

from pathlib import Path
from typing import Literal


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
    balance_within: Literal["policy", "scaffold", "task"] | None = None,
    keep_flagged: bool | None = None,
    renderer: int | None = None,
    pool: bool | None = None,
    manifest: Path | None = None,
    workers: int | None = None,
) -> None:
    """Build a folder that datasets.load_dataset opens. Flags override the recipe, or else the paper's settings.

    Args:
        recipe: A recipe file.
        store: A folder, an s3:// address, or the Hub id of a published pool.
        tokenizer: The Hub id or folder of the model that will be trained.
        out: The data set's folder.
        max_tokens: The window: the most tokens that a row may have.
        seed: Decides which rows the training split takes.
        total: The number of training rows.
        too_long: What becomes of a training row that does not fit the window.
        drop_unsolved_tasks: Train only on tasks that some attempt solved. Default: yes, as in the paper.
        balance_within: Keep the ratio inside each of these, so that it does not predict the label.
        keep_flagged: Keep the passes that show signs of cheating on the tests. Default: they are left out.
        renderer: The version of the prompt. 1 keeps the scaffold's instructions in the task. Default: the newest.
        pool: Also write every labelled trajectory, as a store that others can build from.
        manifest: Write exactly the rows that this manifest pins.
        workers: How many cores to use. Default: all.
    """
    from swerm.display.build import show_build
    from swerm.errors import UserError
    from swerm.recipe import Recipe, load_recipe, with_flags
    from swerm.stages import build

    base = load_recipe(recipe) if recipe else Recipe()
    choice_of_rows = {
        "max_tokens": max_tokens,
        "total": total,
        "too_long": too_long,
        "drop_unsolved_tasks": drop_unsolved_tasks,
        "balance_within": balance_within,
        "keep_flagged": keep_flagged,
        "renderer": renderer,
        "pool": pool,
    }
    mix = with_flags(base.mix, tokenizer=tokenizer, out=out, **choice_of_rows)
    if manifest is None:
        built = build.build(with_flags(base, store=store, seed=seed, mix=mix), workers)
    elif any(value is not None for value in [seed, *choice_of_rows.values()]):
        raise UserError("A manifest fixes its rows. Give it only --store, --out and --tokenizer.")
    else:
        built = build.build_manifest(manifest, store or base.store, tokenizer, Path(mix.out), workers)
    show_build(built)


def ablate(recipe: Path, *, store: str | None = None, tokenizer: str | None = None, out: str | None = None) -> None:
    """Write a manifest for each arm of the recipe's ablation studies.

    Args:
        recipe: A recipe file. Its [ablate] table names the studies.
        store: A folder, an s3:// address, or the Hub id of a published pool.
        tokenizer: The Hub id or folder of the model that will be trained.
        out: The folder for the manifests.
    """
    from swerm.display.build import show_ablate
    from swerm.recipe import Ablate, load_recipe, with_flags
    from swerm.stages import build

    base = load_recipe(recipe)
    plan = with_flags(base.ablate or Ablate(out=str(recipe.with_name("ablations"))), out=out)
    mix = with_flags(base.mix, tokenizer=tokenizer)
    show_ablate(build.ablate(with_flags(base, store=store, ablate=plan, mix=mix)))
