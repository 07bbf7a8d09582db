"""The flows of a recipe. The store owns progress, so running one again does only what is missing."""

from collections.abc import Callable
from pathlib import Path

from prefect import flow

from swerm.collectors import tasks
from swerm.collectors.rollouts.plan import Tally
from swerm.errors import Outage, UserError
from swerm.flows.stages import show_table, stage, stage_apart
from swerm.recipe import Recipe, load_recipe
from swerm.stages import build, collect, held_out, imports, label, publish, status, train
from swerm.stages.worker import worker_process
from swerm.store import Store


def _executor(recipe: Recipe, here: Callable[..., Tally]) -> Callable[..., Tally]:
    if recipe.ray is None:
        return here
    from swerm.flows.cluster import on_ray

    return on_ray(here, recipe.ray)


def _data(recipe: Recipe) -> int:
    """Returns the number of files, rollouts and tests that failed."""
    failures = stage_apart("import", imports.import_all, recipe) if recipe.imports else 0
    if recipe.sources:
        selection = stage("select tasks", tasks.select_tasks, recipe)
        if recipe.policies:
            stage("check the split", held_out.check_split, recipe, selection, imported=True)
            roll_out = _executor(recipe, collect.roll_out_here)
            failures += stage("collect", collect.fill_slots, recipe, selection, roll_out)
        failures += stage("label", label.label, recipe, selection, _executor(recipe, label.label_here))
    figures = status.status(Store(recipe.store))
    show_table("verdicts", figures["by_policy"])
    show_table("errors", [{"cause": cause, "count": count} for cause, count in figures["errors"].items()][:100])
    manifest = stage_apart("build", build.build, recipe)
    show_table("drops", [{"reason": reason, "rows": count} for reason, count in manifest.drops.items()])
    if recipe.publish:
        stage_apart("push", publish.publish, recipe, recipe.publish, manifest)
    return failures


def _study(recipe: Recipe, with_training: bool) -> None:
    manifests = stage_apart("ablate", build.ablate, recipe)
    if with_training and recipe.train and recipe.ablate:
        for manifest in manifests:
            stage(f"train {manifest.stem}", train.train_arm, recipe, recipe.train, recipe.ablate, manifest)
        show_table("ablations", stage("compare", train.study_table, recipe.train, recipe.ablate, manifests))


def _tell_the_truth(failures: int) -> None:
    if failures:
        raise Outage(
            "run",
            f"{failures:,} files, rollouts or tests failed, as listed above. The rest is done; a new run retries them.",
        )


@flow(name="swerm")
def recipe_flow(recipe: str, with_training: bool = True) -> None:
    """Every stage that the recipe describes."""
    loaded = load_recipe(recipe)
    with worker_process():
        failures = _data(loaded)
    if loaded.ablate:
        _study(loaded, with_training)
    elif loaded.train and with_training:
        data = str(Path(loaded.mix.out, loaded.mix.name))
        stage("train and evaluate", train.train, loaded.train, data, loaded.seed, other="set aside")
    _tell_the_truth(failures)


@flow(name="swerm-data")
def data_flow(recipe: str) -> str:
    """Import, collect, label, build and push. Returns the data set's folder."""
    loaded = load_recipe(recipe)
    with worker_process():
        _tell_the_truth(_data(loaded))
    return loaded.mix.out


@flow(name="swerm-ablations")
def ablation_flow(recipe: str) -> None:
    """From a store that is already filled to the table of the recipe's studies."""
    loaded = load_recipe(recipe)
    if loaded.ablate is None:
        raise UserError(f"{recipe} has no [ablate] section. Add one; an empty one runs the paper's five studies.")
    _study(loaded, with_training=True)
