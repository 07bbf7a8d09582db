"""The stages that make data sets: build and ablate."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

import polars as pl

from swerm.errors import UserError
from swerm.evaluation.shortcuts import shortcut_aucs
from swerm.mixers.ablations import study_manifests
from swerm.mixers.lengths import with_lengths
from swerm.mixers.mix import Candidates, candidates, copies_with_both_labels, make_manifest, split_store
from swerm.outputs import Output, kinds, remove
from swerm.prompt.tokens import Tokenizer
from swerm.publish.audit import Audit, Contradiction, Giveaway, Sample
from swerm.publish.card import POOL, check_card, configs_in, merged_card
from swerm.publish.pool import write_pool
from swerm.publish.shards import write_shards
from swerm.recipe import Ablate, Recipe
from swerm.records import Trajectory
from swerm.stages import tokenizer_places
from swerm.stages.held_out import named_tasks
from swerm.store import Store
from swerm.store.manifest import Manifest, load_manifest
from swerm.support.files import write_whole
from swerm.support.parallel import cores


@dataclass(frozen=True)
class Built:
    out: Path
    manifest: Manifest
    changed: bool = True
    added_repos: list[str] = field(default_factory=list)
    """The repositories that validation took beyond its share, so as to have both labels."""
    old_pool: Literal["is the store", "removed"] | None = None
    """What became of a pool in the folder that this build did not write."""
    shortcuts: dict[str, float] | None = None
    """The AUC of each scorer that reads no trajectory, on the training split. A rebuilt manifest has none."""
    contradictions: list[Contradiction] = field(default_factory=list)
    giveaways: list[Giveaway] = field(default_factory=list)
    """These and the contradictions are found as the rows are written, so a build with nothing to do has none."""


@dataclass(frozen=True)
class Arm:
    manifest: Path
    rows: int
    resolved: int


@dataclass(frozen=True)
class Ablated:
    out: Path
    store: str
    arms: list[Arm]
    impossible: dict[str, str]
    """Why the pool cannot give an arm, by the arm's name."""
    added_repos: list[str]


def _workers(workers: int | None) -> int:
    if workers is not None and workers < 1:
        raise UserError(f"--workers must be 1 or more, not {workers}. Leave it out to use every core.")
    return workers or cores()


def _inputs(recipe: Recipe) -> list[str]:
    return [recipe.store, recipe.tokenizer, *recipe.mix.exclude, *(source.tasks for source in recipe.sources)]


def _candidates(recipe: Recipe, store: Store, workers: int) -> tuple[Candidates, pl.DataFrame, list[str]]:
    """Also gives all labelled rows, and the repositories that validation needed beyond its share."""
    rows, unlabelled, added_repos = split_store(store, recipe, named_tasks(recipe, store))
    found = candidates(rows, unlabelled, store, recipe, workers)
    tokenizer_places.remember(found.tokenizer)
    return found, rows, list(added_repos)


def _is_pool_of(out: Path, store: Store) -> bool:
    """Whether the store is this folder's own pool, which is then an input."""
    location = Path(store.location).resolve()
    return (out / POOL).resolve() in (location, (location / POOL).resolve()) and (out / POOL).is_dir()


def _card(out: Path) -> str:
    try:
        return (out / "README.md").read_text("utf-8")
    except FileNotFoundError:
        return ""
    except UnicodeDecodeError:
        raise UserError(f"{out / 'README.md'} is not in UTF-8, so the data set's card cannot be added to it.") from None


def _finish(dataset: Output, has_pool: bool) -> None:
    """Writes the card, which the user shares, and records for `push` whether the pool is of this build."""
    out = dataset.path
    for leftover in out.glob(".README.md.*.partial"):  # Of a build that was killed.
        leftover.unlink(missing_ok=True)
    configs = [name for name in configs_in(out) if has_pool or name != POOL]
    write_whole((out / "README.md").resolve(), merged_card(_card(out), out, "PATH_OR_HUB_ID", configs))
    dataset.commit(details={"pool": has_pool})


def _check_place(out: Path, name: str, inputs: Iterable[str]) -> None:
    """Refuses before the tokens are counted, and not after."""
    if name == POOL:
        raise UserError(f'"{POOL}" is the name of the pool. Choose another `name` under [mix].')
    Output(out / name, kinds.SHARDS, inputs=inputs, other="replace").check()
    check_card(_card(out), [name])


def export(manifest: Manifest, store: Store, tokenizer: Tokenizer, out: Path, workers: int) -> Audit | None:
    """Writes one config, and leaves the others and the pool as they are. Returns None if it was there already."""
    inputs = [store.location, tokenizer.name]
    with Output(out, kinds.DATASET, other="replace") as dataset:
        _check_place(out, manifest.name, inputs)
        audit = write_shards(manifest, store, tokenizer, out / manifest.name, workers, inputs)
        has_pool = bool(dataset.earlier.details.get("pool")) if dataset.earlier else POOL in configs_in(out)
        _finish(dataset, has_pool)
    return audit


def _audit_copies(audit: Audit, rows: pl.DataFrame, store: Store, tokenizer: Tokenizer) -> None:
    """The training split keeps one of several copies of an attempt, which would hide that their labels differ."""
    labels = copies_with_both_labels(rows)
    if labels:
        for trajectory in store.find(Trajectory, "digest", labels):
            audit.add_prompt(Sample.of(trajectory, tokenizer.renderer.render(trajectory), labels[trajectory.digest]))


def _with_findings(built: Built, audit: Audit | None) -> Built:
    if audit is None:
        return built
    return replace(built, changed=True, contradictions=audit.contradictions(), giveaways=audit.giveaways())


def build(recipe: Recipe, workers: int | None = None) -> Built:
    workers = _workers(workers)
    store, out, inputs = Store(recipe.store), Path(recipe.mix.out), _inputs(recipe)
    with Output(out, kinds.DATASET, other="replace") as dataset:
        _check_place(out, recipe.mix.name, inputs)
        found, rows, added_repos = _candidates(recipe, store, workers)
        manifest, train = make_manifest(found, recipe.mix)
        changed = False
        old_pool: Literal["is the store", "removed"] | None = None
        if _is_pool_of(out, store):
            old_pool = "is the store"
        elif recipe.mix.pool:
            counted = with_lengths(rows, store, found.tokenizer, workers)
            changed = write_pool(counted, store, found.tokenizer, out / POOL, inputs)
        elif POOL in configs_in(out):
            remove(out / POOL, kinds.POOL)
            old_pool = "removed"
            changed = True
        audit = write_shards(manifest, store, found.tokenizer, out / manifest.name, workers, inputs)
        _finish(dataset, recipe.mix.pool)
    if audit:
        _audit_copies(audit, rows, store, found.tokenizer)
    return _with_findings(Built(out, manifest, changed, added_repos, old_pool, shortcut_aucs(train)), audit)


def build_manifest(path: Path, store: str, tokenizer: str | None, out: Path, workers: int | None = None) -> Built:
    workers = _workers(workers)
    manifest = load_manifest(path)
    if tokenizer:
        counting = Tokenizer.as_counted(tokenizer, manifest.counter, manifest.renderer)
    else:
        counting = tokenizer_places.tokenizer_of(manifest, path)
    audit = export(manifest, Store(store), counting, out, workers)
    return _with_findings(Built(out, manifest), audit)


def ablate(recipe: Recipe, workers: int | None = None) -> Ablated:
    """Writes a manifest for each arm that the pool can give."""
    workers = _workers(workers)
    plan, store = recipe.ablate or Ablate(), Store(recipe.store)
    with Output(plan.out, kinds.ABLATIONS, inputs=_inputs(recipe), other="replace") as out:
        found, _, added_repos = _candidates(recipe, store, workers)
        arms: dict[str, Arm] = {}
        impossible = {}
        for study in plan.studies:
            for name, manifest in study_manifests(study, found, recipe.mix, plan):
                if isinstance(manifest, UserError):
                    impossible[name] = str(manifest)
                    continue
                (out.staging / f"{name}.json").write_bytes(manifest.encode())
                pins = manifest.splits["train"]
                arms[name] = Arm(out.path / f"{name}.json", len(pins), sum(pin.resolved for pin in pins))
        if not arms:
            reasons = "".join(f"\nNo {name}: {reason}" for name, reason in impossible.items())
            mend = "Lower the sizes under [ablate], or collect more."
            raise UserError(f"The pool can give no arm of these studies. {mend}{reasons}")
        # The arms of other studies, which this recipe does not ask for, are not ours to replace.
        earlier = out.earlier.files if out.earlier else {}
        out.commit(keep=[name for name in earlier if name.partition("-")[0] not in plan.studies])
    return Ablated(Path(plan.out), recipe.store, list(arms.values()), impossible, added_repos)
