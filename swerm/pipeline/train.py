"""The training stage, and the ablation study that trains one model for each arm."""

import os
import shutil
from pathlib import Path

import polars as pl

from swerm import prompt
from swerm.console import say, table
from swerm.errors import UserError, require_extra
from swerm.files import write_whole
from swerm.manifest import Manifest, load_manifest
from swerm.model import META_FILE, ModelInfo, read_info
from swerm.model import window_of as window_of
from swerm.parallel import cores
from swerm.pipeline.build import export
from swerm.recipe import Ablate, Recipe, Train
from swerm.records import fingerprint
from swerm.scoring.evaluation import brief
from swerm.scoring.held_out import SCORES_FILE
from swerm.scoring.study import study_rows
from swerm.scoring.tables import read_scores
from swerm.store import Store
from swerm.tokens import Tokenizer
from swerm.trainer.data import Dataset

_OPERATIONAL = {"out", "shard", "context_parallel", "recompute", "save_every", "eval_every", "eval_rows", "trackers"}


def _identity(settings: Train, manifest: Manifest, seed: int) -> str:
    """A hash of what decides the trained weights."""
    rows = (manifest.counter, manifest.max_tokens, manifest.splits)
    return fingerprint(*rows, sorted(settings.model_dump(exclude=_OPERATIONAL).items()), seed)


def _is_trained(settings: Train, manifest: Manifest, seed: int) -> bool:
    info = read_info(Path(settings.out))
    return info is not None and info.training == _identity(settings, manifest, seed)


def train(settings: Train, location: str, seed: int) -> None:
    data, out = Dataset(location), Path(settings.out)
    if _is_trained(settings, data.manifest, seed):
        say(f"Train: nothing to do; {out} was trained on this data with these settings.")
    else:
        require_extra("train", "Training")
        if (
            out.exists()
            and any(out.iterdir())
            and not any((out / name).exists() for name in (META_FILE, "checkpoints"))
        ):
            raise UserError(f"{out} holds files that swerm did not write. Move them, or choose another --out.")
        tokenizer, identity = data.tokenizer_of(settings.model), _identity(settings, data.manifest, seed)
        window = data.window_for(settings.model)
        info = ModelInfo(
            prompt.VERSION, tokenizer.label_ids, window, training=identity, chat_format=tokenizer.chat_format
        )
        (checkpoints := out / "checkpoints" / identity).mkdir(parents=True, exist_ok=True)
        from swerm.trainer.loop import Run

        run = Run(settings, data, tokenizer, seed)
        run.train(checkpoints)
        run.finish(info, checkpoints)
    if os.environ.get("RANK", "0") == "0":
        figures = brief(read_scores(out / SCORES_FILE)[0])
        area = "undefined (one label only)" if figures["auc"] is None else f"{figures['auc']:.3f}"
        say(
            f"Held out, {figures['rows']:,} rows: RM@{figures['k']} {figures['rm']:.3f}, AUC {area}, "
            f"ECE {figures['ece']:.3f}.\nFor intervals and more: swerm evaluate {out / SCORES_FILE}"
        )


def _arm_settings(settings: Train, plan: Ablate, manifest: Manifest) -> Train:
    return settings.model_copy(update={"out": str(Path(plan.out, manifest.name, "model"))})


def train_arm(recipe: Recipe, settings: Train, plan: Ablate, arm: Path) -> None:
    """An arm's shards exist only while it trains."""
    manifest = load_manifest(arm)
    settings, shards = _arm_settings(settings, plan, manifest), Path(plan.out, manifest.name, "dataset")
    if _is_trained(settings, manifest, recipe.seed):
        say(f"Train: nothing to do for {manifest.name}.")
        return
    export(manifest, Store(recipe.store), Tokenizer.as_counted(recipe.tokenizer, manifest.counter), shards, cores())
    train(settings, str(shards / manifest.name), recipe.seed)
    shutil.rmtree(shards)


def study_table(settings: Train, plan: Ablate, manifests: list[Path]) -> list[dict[str, str]]:
    arms = {}
    for manifest in map(load_manifest, manifests):
        rows = pl.read_ndjson(Path(_arm_settings(settings, plan, manifest).out, SCORES_FILE), infer_schema_length=None)
        arms[manifest.name] = len(manifest.splits["train"]), rows
    lines = study_rows(arms, plan.on_policy, plan.windows)
    table(list(lines[0]), (list(line.values()) for line in lines))
    write_whole(Path(plan.out, "table.csv"), pl.DataFrame(lines).write_csv())
    return lines
