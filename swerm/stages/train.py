"""The training stage, and the ablation study that trains one model for each arm."""

import logging
import os
import shutil
from collections.abc import Callable, Iterable
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import polars as pl

from swerm.errors import UserError, require_extra
from swerm.evaluation.held_out import SCORES_FILE
from swerm.evaluation.study import study_rows
from swerm.model import META_FILE, ModelInfo, read_info
from swerm.model.files import adapter_config, base_weights, found_base, has_weights
from swerm.outputs import Other, Output, kinds
from swerm.prompt.tokens import Tokenizer
from swerm.recipe import Ablate, Recipe, Train
from swerm.stages.build import export
from swerm.store import Store
from swerm.store.manifest import Manifest, load_manifest
from swerm.support.hub import local_folder
from swerm.support.names import public_name
from swerm.support.parallel import cores
from swerm.trainer.data import Dataset
from swerm.trainer.forecast import Forecast, Workload, forecast
from swerm.trainer.hardware import check_launcher, needs_launch
from swerm.trainer.identity import checkpoint_folder, identify
from swerm.trainer.launch import Job, launch

logger = logging.getLogger(__name__)
ROWS_IF_UNKNOWN = 1000


@dataclass(frozen=True)
class Trained:
    out: Path
    was_already_trained: bool
    scores: Path | None
    """The model's scores on held-out rows, if there were any."""


def train(settings: Train, location: str, seed: int, other: Other = "refuse") -> Trained | None:
    """`other` says what becomes of another trained model at `settings.out`.

    Of the processes of one job, only the first returns a result.
    """
    data = Dataset(location)
    data.hold_shards()
    return _train(settings, data.manifest, lambda _: data, seed, other, [location, data.folder])


def forecast_of_data(settings: Train, location: str) -> Forecast:
    data = Dataset(location)
    data.tokenizer_of(settings.model)
    data.window_for(settings.model)
    return forecast(settings, Workload.of(settings, data.manifest))


def forecast_of_recipe(recipe: Recipe, settings: Train) -> Forecast:
    """Before the recipe's rows exist. For a study, it is that of one arm."""
    total = recipe.ablate.total if recipe.ablate else recipe.mix.total
    assumption = f"assuming {total:,} rows" if total else f"for each {ROWS_IF_UNKNOWN:,} rows"
    if recipe.ablate:
        assumption += " in an arm"
    return forecast(settings, Workload.assumed(settings, total or ROWS_IF_UNKNOWN, recipe.mix.max_tokens, assumption))


def check_training(recipe: Recipe, settings: Train) -> None:
    """Says what the recipe's training will take, and refuses one that cannot fit."""
    expected = forecast_of_recipe(recipe, settings)
    logger.info(expected.summary())
    # With no rollout to pay for, the rows' length is checked when they exist. They may be shorter than the limit.
    (expected if recipe.policies else expected.without_rows()).check()


def _train(
    settings: Train,
    manifest: Manifest,
    open_data: Callable[[Path], Dataset],
    seed: int,
    other: Other,
    inputs: Iterable[str | Path],
    *,
    needs_weights: bool = True,
) -> Trained | None:
    """`open_data` is given a folder that lasts as long as the training does."""
    identity = identify(settings, manifest, seed, overwrite=other == "replace")
    key, settled = identity.key, settings.model_copy(update={"precision": identity.precision})
    inputs = [*inputs, settings.model, *filter(None, [found_base(settings.model)])]
    output = Output(settings.out, kinds.MODEL, key, inputs=inputs, other=other)
    # The processes of one job are one writer. The first holds the lock, and the others wait for it before they write.
    is_first_process = os.environ.get("RANK", "0") == "0"
    if not is_first_process:
        output.check()
    with output if is_first_process else nullcontext():
        was_already_trained = bool(output.finished) and (has_weights(output.path) or not needs_weights)
        if not was_already_trained:
            require_extra("train", "Training")
            expected = forecast(settled, Workload.of(settings, manifest))
            expected.check()
            check_launcher(settings)
            checkpoints = checkpoint_folder(settings, key)
            data = open_data(checkpoints / "dataset")
            tokenizer = data.tokenizer_of(settings.model)
            info = _info(settings, data, tokenizer, key)
            if not needs_launch(settings):
                if is_first_process:
                    logger.info(expected.summary())
                _run(settled, data, tokenizer, info, seed, output, checkpoints)
    if not was_already_trained and needs_launch(settings):  # The lock is free again, for the job's first process.
        # Only the nodes know which precision is fast on them, so they get the settings as they were given.
        work = partial(train, settings, data.location, seed, other)
        job = Job(work, settings.nodes, settings.gpus or 1, settings.device == "cpu", Path.cwd())
        launch(job, settings.launcher, output.path.absolute().parent)
    if not is_first_process:
        return None
    scores = Path(settings.out, SCORES_FILE)
    return Trained(Path(settings.out), was_already_trained, scores if scores.exists() else None)


def _info(settings: Train, data: Dataset, tokenizer: Tokenizer, key: str) -> ModelInfo:
    """What is known of the model before it is trained. Refuses a base that does not suit the data or the settings."""
    base_info = read_info(local_folder(settings.model, [META_FILE, "config.json"]))
    saves_adapters = settings.lora_rank and not settings.merge_lora
    info = ModelInfo(
        tokenizer.renderer.version,
        tokenizer.label_ids,
        data.window_for(settings.model),
        training=key,
        trained_on=base_info.trained_on if base_info else (),
        chat_format=tokenizer.chat_format,
        base_weights=base_weights(found_base(settings.model) or settings.model) if saves_adapters else "",
    )
    adapters = adapter_config(settings.model)
    if adapters and settings.lora_rank not in (None, adapters.get("r")):
        raise UserError(
            f"{settings.model} holds LoRA adapters of rank {adapters.get('r')}. "
            "Give that rank to train them further, or none to train the whole model."
        )
    return info


def _run(
    settings: Train, data: Dataset, tokenizer: Tokenizer, info: ModelInfo, seed: int, output: Output, checkpoints: Path
) -> None:
    from swerm.trainer.loop import Run

    run = Run(settings, data, tokenizer, seed, output, checkpoints)
    run.train()
    run.finish(info)
    if run.is_main:
        shutil.rmtree(checkpoints)
        with suppress(OSError):  # It holds the checkpoints of another training.
            checkpoints.parent.rmdir()


def _arm_folder(plan: Ablate, manifest: Manifest) -> Path:
    return Path(plan.out, manifest.name, "model")


def train_arm(recipe: Recipe, settings: Train, plan: Ablate, arm: Path) -> Trained | None:
    """An arm's shards exist only while it trains. The table needs only its scores, so its weights may be deleted."""
    manifest = load_manifest(arm)

    def write_shards(folder: Path) -> Dataset:
        tokenizer = Tokenizer.as_counted(recipe.tokenizer, manifest.counter, manifest.renderer)
        export(manifest, Store(recipe.store), tokenizer, folder, cores())
        return Dataset(str(folder / manifest.name))

    settings = settings.model_copy(update={"out": str(_arm_folder(plan, manifest))})
    return _train(settings, manifest, write_shards, recipe.seed, "set aside", [arm, recipe.store], needs_weights=False)


def study_table(settings: Train, plan: Ablate, manifests: list[Path]) -> list[dict[str, str]]:
    """The table is worked out from the arms' models, which are kept. So it replaces an earlier one unasked."""
    arms = {}
    for manifest in map(load_manifest, manifests):
        rows = pl.read_ndjson(_arm_folder(plan, manifest) / SCORES_FILE, infer_schema_length=None)
        arms[manifest.name] = len(manifest.splits["train"]), rows
    on_policy = plan.on_policy and public_name(plan.on_policy)  # Shards name a policy without its path.
    lines = study_rows(arms, on_policy, plan.windows)
    with Output(Path(plan.out, "table.csv"), kinds.STUDY_TABLE, other="replace") as output:
        pl.DataFrame(lines).write_csv(output.staging)
        output.commit()
    return lines
