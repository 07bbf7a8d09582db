"""A training run: steps, checkpoints and metrics, then calibration and the saved model."""

import gc
import itertools
import logging
import math
import shutil
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import torch
from accelerate import Accelerator, InitProcessGroupKwargs

from swerm.errors import UserError
from swerm.evaluation import held_out
from swerm.model import UNCALIBRATED, ModelInfo
from swerm.model.devices import best_device, training_dtype
from swerm.model.loading import load_for_training
from swerm.model.local import LocalScorer
from swerm.outputs import Output
from swerm.prompt.tokens import Tokenizer
from swerm.recipe import Train
from swerm.support.files import write_jsonl
from swerm.support.parallel import by_size
from swerm.support.progress import Progress
from swerm.support.task_ids import canonical_id
from swerm.trainer import checkpoints, log
from swerm.trainer.data import Dataset, Row
from swerm.trainer.forecast import rows_in_steps, step_count
from swerm.trainer.saving import gathered_weights, save_description, save_weights
from swerm.trainer.step import Example, Learner
from swerm.trainer.teams import PATIENCE
from swerm.verifiers import probes

logger = logging.getLogger(__name__)
Margins = Callable[[list[Row]], dict[int, float]]
"""Gives the margin of each row of a batch, by its place there."""


def learning_rate(step: int, steps: int, settings: Train) -> float:
    """A linear warm-up, then a cosine that reaches its floor at the last step."""
    warmup = math.ceil(settings.warmup_share * steps)
    if step < warmup:
        return settings.learning_rate * (step + 1) / warmup
    cosine = (1 + math.cos(math.pi * (step + 1 - warmup) / (steps - warmup))) / 2
    return settings.learning_rate * (settings.final_rate_share + (1 - settings.final_rate_share) * cosine)


def _batches(data: Dataset, size: int, first: int) -> Iterator[list[Row]]:
    start = first % math.ceil(data.size("train") / size) * size
    while True:
        yield from by_size(data.rows("train", start), lambda _: 1, size)
        start = 0


class Run:
    """One process's part in a training. Only the main process writes through `output`."""

    def __init__(
        self, settings: Train, data: Dataset, tokenizer: Tokenizer, seed: int, output: Output, checkpoint_folder: Path
    ) -> None:
        self.settings, self.data, self.tokenizer, self.seed = settings, data, tokenizer, seed
        self.output, self.checkpoint_folder = output, checkpoint_folder
        self.steps = step_count(settings, data.size("train"))
        self.accelerator = Accelerator(
            cpu=settings.device == "cpu" or best_device().type == "cpu",
            log_with=list(settings.trackers) or None,
            project_dir=output.path,
            kwargs_handlers=[InitProcessGroupKwargs(timeout=PATIENCE)],
        )
        self.is_main = self.accelerator.is_main_process
        self.dtype = training_dtype(settings.precision, self.accelerator.device)
        is_sharded = settings.shard and self.accelerator.num_processes > 1
        torch.manual_seed(seed)
        self.learner = Learner(
            load_for_training(settings.model, self.dtype, settings.lora_rank, unread=is_sharded),
            tokenizer.label_ids,
            self.accelerator.device,
            self.dtype,
            **settings.model_dump(include={"shard", "context_parallel", "recompute", "weight_decay", "max_grad_norm"}),
        )
        self.steps_done = checkpoints.resume(self.learner, checkpoint_folder)
        if self.is_main:
            self._metrics = log.MetricsLog(output, checkpoint_folder, self.steps_done)

    def _share(self, rows: list[Row]) -> list[tuple[int, Example] | None]:
        return [
            None if at is None else (at, Example(self.tokenizer.ids(rows[at]["prompt"]), rows[at]["resolved"]))
            for at in self.learner.own_share([row["num_tokens"] for row in rows])
        ]

    def _progress(self, name: str, total: int, done: int = 0) -> Progress | None:
        """Only the main process shows any."""
        return Progress(name, total, done) if self.is_main else None

    def _examples(self, rows: list[Row], progress: Progress | None, detail: str) -> Iterator[Example | None]:
        """This team's share of a batch. A step can take an hour, so progress advances with each round of rows."""
        teams = self.accelerator.num_processes // self.settings.context_parallel
        left = len(rows)
        share = self._share(rows)
        for number, item in enumerate(share, 1):
            yield item and item[1]
            finished = left if number == len(share) else teams
            left -= finished
            if progress:
                progress.advance(finished, detail)

    def _learners_margins(self, batch: list[Row]) -> dict[int, float]:
        return self.learner.margins(self._share(batch))

    def _scored(self, rows: Iterable[Row], count: int, margins_of: Margins) -> list[Row]:
        scored, progress = [], self._progress("Scoring", count)
        for batch in by_size(rows, lambda _: 1, 8 * self.accelerator.num_processes):
            margins = margins_of(batch)
            if not all(map(math.isfinite, margins.values())):
                raise UserError("The model's logits are not finite on a held-out row. Lower learning_rate.")
            for at, row in enumerate(batch):
                facts = {key: value for key, value in row.items() if key not in ("prompt", "completion")}
                scored.append(facts | {"margin": margins[at]})
            if progress:
                progress.advance(len(batch))
        return scored

    def _log(self, step: int, values: dict[str, float]) -> None:
        self.accelerator.log(values, step=step)
        if self.is_main:
            self._metrics.add(step, values)

    def train(self) -> None:
        settings, steps, done = self.settings, self.steps, self.steps_done
        if self.is_main:
            resumed = f", from step {done:,}" if done else ""
            logger.info(f"Train: {steps:,} steps on {self.data.size('train'):,} rows{resumed}.")
        self.accelerator.init_trackers("swerm")
        all_rows, rows_done = (rows_in_steps(settings, self.data.size("train"), count) for count in (steps, done))
        progress = self._progress("Training rows", all_rows, rows_done)
        figures = ""
        for step, rows in zip(range(done + 1, steps + 1), _batches(self.data, settings.batch_size, done), strict=False):
            torch.manual_seed(self.seed + step)  # So that dropout is the same after a resumption.
            start, rate = time.monotonic(), learning_rate(step - 1, steps, settings)
            examples = self._examples(rows, progress, f"step {step:,} of {steps:,}{figures}")
            loss = self.learner.step(examples, len(rows), rate)
            if math.isnan(loss):
                raise UserError(
                    f"The loss or its gradient is not finite at step {step}. Any checkpoint in "
                    f'{self.checkpoint_folder} is from before it. Lower learning_rate, or set precision = "fp32".'
                )
            speed = sum(row["num_tokens"] for row in rows) / (time.monotonic() - start)
            self._log(step, {"loss": loss, "learning_rate": rate, "tokens_per_second": speed})
            figures = f", loss {loss:.3f}, {speed:,.0f} tokens/s"
            if step % settings.eval_every == 0 and step < steps:
                self._log(step, held_out.headline(self._sample_scores()))
            if step % settings.save_every == 0 or step == steps:
                checkpoints.save(self.learner, self.checkpoint_folder, step, self.accelerator)

    def _sample_scores(self) -> list[Row]:
        """The same whole tasks each time, since RM@k needs all of a task's attempts."""
        split = "validation" if self.data.size("validation") else "test"
        tasks = [row["instance_id"] for row in self.data.rows(split, columns=["instance_id"])]
        chosen = held_out.sample_of_tasks(tasks, self.settings.eval_rows)
        rows = (row for row in self.data.rows(split) if row["instance_id"] in chosen)
        scored = self._scored(rows, sum(task in chosen for task in tasks), self._learners_margins)
        return held_out.with_scores(scored, UNCALIBRATED)

    def _held_out(self, margins_of: Margins) -> dict[str, list[Row]]:
        """The scored rows of each held-out split, and the probes."""
        scored = {
            split: self._scored(self.data.rows_with_full_lengths(split), self.data.size(split), margins_of)
            for split in ("validation", "test")
        }
        rows = [
            {"prompt": chat, "num_tokens": self.tokenizer.count(chat), "resolved": False}
            for chat in probes.prompts(self.tokenizer)
        ]
        return scored | {"probes": self._scored(rows, len(rows), margins_of)}

    def finish(self, info: ModelInfo) -> None:
        """Saves the model, with a calibration and metrics that were measured on the weights that are saved."""
        if self.settings.lora_rank and self.settings.merge_lora:
            scored = self._save_merged()
        else:
            scored = self._held_out(self._learners_margins)
            self._save(self.dtype)
        if self.is_main:
            info = replace(info, probe_margins=tuple(row["margin"] for row in scored["probes"]))
            self._describe(info, scored["validation"], scored["test"])
            self.output.commit()
        self.accelerator.end_training()

    def _save(self, dtype: torch.dtype) -> None:
        weights = gathered_weights(self.learner, self.is_main, dtype)
        if self.is_main:
            save_weights(weights, self.settings, self.output.staging)

    def _save_merged(self) -> dict[str, list[Row]]:
        """Merges in fp32, since bf16 would round most of the adapters' change away. The result is a new model, so
        the main process loads and scores it."""
        self._save(torch.float32)
        del self.learner
        gc.collect()
        torch.cuda.empty_cache()
        if not self.is_main:
            return {}
        saved = LocalScorer(str(self.output.staging), self.tokenizer.label_ids)
        return self._held_out(
            lambda batch: {at: saved.margin(self.tokenizer.ids(row["prompt"])) for at, row in enumerate(batch)}
        )

    def _unseen(self, rows: list[Row], inherited_tasks: Iterable[str]) -> list[Row]:
        """This data set may hold out a task that the base model was trained on."""
        seen = set(inherited_tasks)
        unseen = [row for row in rows if canonical_id(row["instance_id"]) not in seen]
        if len(unseen) < len(rows):
            logger.warning(
                f"{len(rows) - len(unseen):,} held-out rows are of tasks that {self.settings.model} was trained on. "
                "They are left out of the calibration and the metrics."
            )
        return unseen

    def _describe(self, info: ModelInfo, validation: list[Row], test: list[Row]) -> None:
        validation, test = (self._unseen(rows, info.trained_on) for rows in (validation, test))
        calibration, reported = held_out.calibrate(validation, test)
        seen = itertools.islice(self.data.rows("train", columns=["instance_id"]), self.steps * self.settings.batch_size)
        tasks = [canonical_id(row["instance_id"]) for row in seen]
        info = replace(info, calibration=calibration, trained_on=tuple(sorted({*info.trained_on, *tasks})))
        if not info.is_calibrated:
            logger.warning(
                f"The model is not calibrated: its {len(validation):,} validation rows are too few to fit and judge a "
                "calibration on both labels. Its score is its raw score, which follows the training mix's rate. "
                "Build with a larger validation_share to calibrate it."
            )
        metrics = held_out.headline(reported)
        self._log(self.steps, metrics)
        staging = self.output.staging
        shutil.copyfile(self._metrics.path, staging / log.FILE)
        if reported:
            write_jsonl(staging / held_out.SCORES_FILE, reported)
        save_description(info, self.settings.model, len(tasks), metrics, staging)
