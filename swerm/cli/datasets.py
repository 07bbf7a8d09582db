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
    from swerm.display.build import show_build
    from swerm.errors import UserError
    from swerm.recipe import Recipe, load_recipe, with_flags
    from swerm.stages import build

    base = load_recipe(recipe) if recipe else Recipe()
    mix = with_flags(base.mix, tokenizer=tokenizer, out=out, pool=pool, max_tokens=max_tokens, too_long=too_long)
    mix = with_flags(mix, total=total, drop_unsolved_tasks=drop_unsolved_tasks)
    if manifest is None:
        built = build.build(with_flags(base, store=store, seed=seed, mix=mix), workers)
    elif {max_tokens, seed, total, too_long, drop_unsolved_tasks, pool} != {None}:
        raise UserError("A manifest fixes its rows. Give it only --store, --out and --tokenizer.")
    else:
        built = build.build_manifest(manifest, store or base.store, tokenizer, Path(mix.out), workers)
    show_build(built)


def ablate(recipe: Path, *, store: str | None = None, tokenizer: str | None = None, out: str | None = None) -> None:
    """Write a manifest for each arm of the recipe's ablation studies.

    Args:
        store: A folder, an s3:// address, or the Hub id of a published pool.
    """
    from swerm.display.build import show_ablate
    from swerm.recipe import Ablate, load_recipe, with_flags
    from swerm.stages import build

    base = load_recipe(recipe)
    plan = with_flags(base.ablate or Ablate(out=str(recipe.with_name("ablations"))), out=out)
    mix = with_flags(base.mix, tokenizer=tokenizer)
    show_ablate(build.ablate(with_flags(base, store=store, ablate=plan, mix=mix)))
