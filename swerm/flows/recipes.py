"""The flows of a recipe. The store owns progress, so running one again does only what is missing."""

from collections.abc import Callable
from pathlib import Path

from prefect import flow

from swerm.collectors import tasks
from swerm.collectors.rollouts.plan import Tally
from swerm.display.build import show_ablate, show_build
from swerm.display.collect import show_collect
from swerm.display.console import show_notices
from swerm.display.imports import show_import
from swerm.display.label import show_label
from swerm.display.pass_rates import pass_rate_rows, show_pass_rates
from swerm.display.publish import show_push
from swerm.display.train import show_study, show_train
from swerm.errors import Outage, UserError
from swerm.flows.stages import show_table, stage, stage_apart
from swerm.flows.worker import worker_process
from swerm.recipe import Recipe, load_recipe
from swerm.stages import build, collect, held_out, imports, label, pass_rates, publish, status, train
from swerm.store import Store


def _executor(recipe: Recipe, here: Callable[..., Tally]) -> Callable[..., Tally]:
    if recipe.ray is None:
        return here
    from swerm.flows.cluster import on_ray

    return on_ray(here, recipe.ray)


def _import(recipe: Recipe) -> int:
    failures = 0
    for imported in stage_apart("import", imports.import_all, recipe):
        show_import(imported)
        failures += imports.failures_of(imported)
    return failures


def _collect_and_label(recipe: Recipe, selection: tasks.Selection) -> int:
    failures = 0
    if recipe.policies:
        stage("check the split", held_out.check_split, recipe, selection, imported=True)
        collected = stage("collect", collect.fill_slots, recipe, selection, _executor(recipe, collect.roll_out_here))
        show_collect(collected)
        failures += collected.failures
    labelled = stage("label", label.label, recipe, selection, _executor(recipe, label.label_here))
    show_label(labelled)
    return failures + labelled.failures


def _report_pass_rates(recipe: Recipe, selection: tasks.Selection) -> None:
    rates = stage("pass@1", pass_rates.pass_rates, recipe, selection)
    show_pass_rates(rates)
    show_table("pass-rates", pass_rate_rows(rates))


def _fill_store(recipe: Recipe) -> int:
    """Returns the number of files, rollouts and tests that failed."""
    failures = 0
    if recipe.imports:
        failures += _import(recipe)
    if recipe.sources:
        selection = stage("select tasks", tasks.select_tasks, recipe)
        failures += _collect_and_label(recipe, selection)
        if recipe.goal == "pass@1":
            _report_pass_rates(recipe, selection)
    figures = status.status(Store(recipe.store))
    show_table("verdicts", figures["by_policy"])
    show_table("errors", [{"cause": cause, "count": count} for cause, count in figures["errors"].items()][:100])
    return failures


def _build_and_push(recipe: Recipe) -> None:
    built = stage_apart("build", build.build, recipe)
    show_build(built)
    show_table("drops", [{"reason": reason, "rows": count} for reason, count in built.manifest.drops.items()])
    if recipe.publish:
        show_push(stage_apart("push", publish.publish, recipe, recipe.publish, built.manifest))


def _data(recipe: Recipe) -> int:
    """Returns the number of files, rollouts and tests that failed."""
    with worker_process():
        failures = _fill_store(recipe)
        if recipe.goal == "dataset":
            _build_and_push(recipe)
    return failures


def _study(recipe: Recipe, with_training: bool) -> None:
    ablated = stage_apart("ablate", build.ablate, recipe)
    show_ablate(ablated)
    if not (with_training and recipe.train and recipe.ablate):
        return
    manifests = [arm.manifest for arm in ablated.arms]
    for manifest in manifests:
        show_train(stage(f"train {manifest.stem}", train.train_arm, recipe, recipe.train, recipe.ablate, manifest))
    lines = stage("compare", train.study_table, recipe.train, recipe.ablate, manifests)
    show_study(lines)
    show_table("ablations", lines)


def _fail_if_any(failures: int) -> None:
    if failures:
        raise Outage(
            "run",
            f"{failures:,} files, rollouts or tests failed, as listed above. The rest is done; a new run retries them.",
        )


@flow(name="swerm")
def recipe_flow(recipe: str, with_training: bool = True) -> None:
    """Every stage that the recipe describes."""
    show_notices()
    loaded = load_recipe(recipe)
    failures = _data(loaded)
    if loaded.ablate:
        _study(loaded, with_training)
    elif loaded.train and with_training:
        data = str(Path(loaded.mix.out, loaded.mix.name))
        show_train(stage("train and evaluate", train.train, loaded.train, data, loaded.seed, other="set aside"))
    _fail_if_any(failures)


@flow(name="swerm-data")
def data_flow(recipe: str) -> str:
    """Import, collect, label, build and push. Returns the data set's folder."""
    show_notices()
    loaded = load_recipe(recipe)
    _fail_if_any(_data(loaded))
    return loaded.mix.out


@flow(name="swerm-ablations")
def ablation_flow(recipe: str) -> None:
    """From a store that is already filled to the table of the recipe's studies."""
    show_notices()
    loaded = load_recipe(recipe)
    if loaded.ablate is None:
        raise UserError(f"{recipe} has no [ablate] section. Add one; an empty one runs the paper's five studies.")
    _study(loaded, with_training=True)
