"""The stages that make data sets: build and ablate."""

from pathlib import Path

import polars as pl

from swerm.console import say, table, warn
from swerm.errors import UserError
from swerm.files import write_whole
from swerm.manifest import FILE, Manifest, load_manifest
from swerm.mixers.ablations import study_manifests
from swerm.mixers.lengths import with_lengths
from swerm.mixers.mix import Candidates, candidates, make_manifest, split_store
from swerm.parallel import cores
from swerm.publish.card import merged_card
from swerm.publish.pool import write_pool
from swerm.publish.shards import write_shards
from swerm.recipe import Ablate, Recipe
from swerm.scoring.shortcuts import shortcut_aucs
from swerm.sources import task_ids
from swerm.store import Store
from swerm.tokens import Tokenizer


def _candidates(recipe: Recipe, store: Store, workers: int) -> tuple[Candidates, pl.DataFrame]:
    rows, unlabelled, pinned = split_store(store, recipe)
    if pinned:
        names = ", ".join(f'"{name}"' for name in pinned)
        say(
            f"Validation needed more repositories to have both labels. "
            f"To pin them, put under [mix]:\n  validation_repos = [{names}]"
        )
    benchmark = {name for location in recipe.mix.exclude for name in task_ids(location)}
    return candidates(rows, unlabelled, store, recipe, benchmark, workers), rows


def _write_card(out: Path) -> None:
    card = out / "README.md"
    for leftover in out.glob(f".{card.name}.*.partial"):  # Of a build that was killed.
        leftover.unlink(missing_ok=True)
    write_whole(card, merged_card(card.read_text("utf-8") if card.exists() else "", out, "PATH_OR_HUB_ID"))


def export(manifest: Manifest, store: Store, tokenizer: Tokenizer, out: Path, workers: int) -> bool:
    """Returns whether anything had to be written."""
    pinned = out / manifest.name / FILE
    whole = all((pinned.parent / f"{split}-00000.parquet").exists() for split in manifest.splits)
    if changed := not (whole and pinned.exists() and pinned.read_bytes() == manifest.encode()):
        write_shards(manifest, store, tokenizer, pinned.parent, workers)
    _write_card(out)
    return changed


def _summarise(manifest: Manifest) -> None:
    rows = []
    for split, pins in manifest.splits.items():
        resolved, long = sum(pin.resolved for pin in pins), sum(pin.num_tokens > manifest.max_tokens for pin in pins)
        rows.append((split, len(pins), resolved, len(pins) - resolved, long))
    table(["Split", "Rows", "Resolved", "Unresolved", "Shortened"], rows)
    if manifest.drops:
        say("Left out: " + "; ".join(f"{count:,} {reason}" for reason, count in manifest.drops.items()) + ".")


def build(recipe: Recipe, workers: int | None = None) -> Manifest:
    store, out, workers = Store(recipe.store), Path(recipe.mix.out), workers or cores()
    pool, rows = _candidates(recipe, store, workers)
    manifest, train = make_manifest(pool, recipe.mix)
    changed = False
    if recipe.mix.pool:
        counted = with_lengths(rows, store, pool.tokenizer, workers)
        changed = write_pool(counted, store, manifest.counter, out / "pool")
    changed |= export(manifest, store, pool.tokenizer, out, workers)
    say(f"Build: wrote {out}." if changed else f"Build: nothing to do; {out} is up to date.")
    _summarise(manifest)
    aucs = " and ".join(f"{auc:.2f} from the {name} alone" for name, auc in shortcut_aucs(train).items())
    say(f"Shortcuts in the training split: AUC {aucs or 'undefined'} (0.50 is none).")
    return manifest


def build_manifest(path: Path, store: str, tokenizer: str | None, out: Path, workers: int | None = None) -> None:
    manifest = load_manifest(path)
    export(
        manifest,
        Store(store),
        Tokenizer.as_counted(tokenizer or manifest.tokenizer, manifest.counter),
        out,
        workers or cores(),
    )
    say(f"Build: wrote {out}.")
    _summarise(manifest)


def ablate(recipe: Recipe, workers: int | None = None) -> list[Path]:
    """Writes a manifest for each arm that the pool can give, and reports the others. Returns their paths."""
    plan = recipe.ablate or Ablate()
    pool, _ = _candidates(recipe, Store(recipe.store), workers or cores())
    made = {}
    for study in plan.studies:
        for name, manifest in study_manifests(study, pool, recipe.mix, plan):
            path = Path(plan.out, f"{name}.json")
            if isinstance(manifest, UserError):
                path.unlink(missing_ok=True)
                warn(f"No {name}: {manifest}")
            else:
                manifest.save(path)
                made[path] = name, len(pins := manifest.splits["train"]), sum(pin.resolved for pin in pins)
    if not made:
        raise UserError("The pool can give no arm of these studies. Lower the sizes under [ablate], or collect more.")
    table(["Arm", "Training rows", "Resolved"], made.values())
    say(f"For an arm's shards: swerm build --manifest {plan.out}/ARM.json --store {recipe.store} --out DIR")
    return list(made)
