"""A training run: steps, checkpoints and metrics, then calibration and the saved model."""

import itertools
import json
import math
import shutil
import time
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import torch
from accelerate import Accelerator

from swerm.console import Progress, say
from swerm.errors import UserError
from swerm.files import write_jsonl
from swerm.model import ModelInfo
from swerm.model.loading import best_device, load_model, with_lora
from swerm.parallel import by_size
from swerm.recipe import Train
from swerm.scoring import held_out
from swerm.tokens import Tokenizer
from swerm.trainer import checkpoints
from swerm.trainer.data import Dataset, Row
from swerm.trainer.saving import gathered_weights, save_model
from swerm.trainer.step import Example, Learner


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
    def __init__(self, settings: Train, data: Dataset, tokenizer: Tokenizer, seed: int) -> None:
        self.settings, self.data, self.tokenizer, self.seed = settings, data, tokenizer, seed
        self.out = Path(settings.out)
        steps = settings.epochs * math.ceil(data.size("train") / settings.batch_size)
        self.steps = min(steps, settings.max_steps or steps)
        self.accelerator = Accelerator(
            cpu=best_device().type == "cpu", log_with=list(settings.trackers) or None, project_dir=self.out
        )
        self.dtype = torch.bfloat16 if settings.precision == "bf16" else torch.float32
        torch.manual_seed(seed)
        model = load_model(settings.model, self.dtype)
        self.learner = Learner(
            with_lora(model, settings.lora_rank) if settings.lora_rank else model,
            tokenizer.label_ids,
            self.accelerator.device,
            self.dtype,
            **settings.model_dump(include={"shard", "context_parallel", "recompute", "weight_decay", "max_grad_norm"}),
        )

    def _share(self, rows: list[Row]) -> list[tuple[int, Example] | None]:
        return [
            None if at is None else (at, Example(self.tokenizer.ids(rows[at]["prompt"]), rows[at]["resolved"]))
            for at in self.learner.own_share([row["num_tokens"] for row in rows])
        ]

    def _scored(self, rows: Iterable[Row], count: int) -> list[Row]:
        scored, progress = [], Progress("Scoring", count)
        for batch in by_size(rows, lambda _: 1, 8 * self.accelerator.num_processes):
            margins = self.learner.margins(self._share(batch))
            for at, row in enumerate(batch):
                scored.append(
                    {key: row[key] for key in row if key not in ("prompt", "completion")} | {"margin": margins[at]}
                )
            progress.advance(len(batch) * self.accelerator.is_main_process)
        return scored

    def _log(self, step: int, values: dict[str, float]) -> None:
        self.accelerator.log(values, step=step)
        if self.accelerator.is_main_process:
            with (self.out / "metrics.jsonl").open("a") as file:
                file.write(json.dumps({"step": step} | values) + "\n")

    def train(self, folder: Path) -> None:
        settings, steps, main = self.settings, self.steps, self.accelerator.is_main_process
        done = checkpoints.resume(self.learner, folder)
        if main:
            folder.mkdir(parents=True, exist_ok=True)
            log = self.out / "metrics.jsonl"
            lines = log.read_text().split("\n")[:-1] if done and log.exists() else []
            write_jsonl(log, [line for line in map(json.loads, lines) if line["step"] <= done])
            say(
                f"Train: {steps:,} steps on {self.data.size('train'):,} rows"
                + (f", from step {done:,}." if done else ".")
            )
        self.accelerator.init_trackers("swerm")
        progress = Progress("Training", steps, done)
        for step, rows in zip(range(done + 1, steps + 1), _batches(self.data, settings.batch_size, done), strict=False):
            torch.manual_seed(self.seed + step)  # So that dropout is the same after a resumption.
            start, rate = time.monotonic(), learning_rate(step - 1, steps, settings)
            loss = self.learner.step([item and item[1] for item in self._share(rows)], len(rows), rate)
            if math.isnan(loss):
                raise UserError(
                    f"The loss or its gradient is not finite at step {step}. Any checkpoint in {folder} is from "
                    'before it. Lower learning_rate, or set precision = "fp32".'
                )
            speed = sum(row["num_tokens"] for row in rows) / (time.monotonic() - start)
            self._log(step, {"loss": loss, "learning_rate": rate, "tokens_per_second": speed})
            progress.advance(main, f"loss {loss:.3f}, {speed:,.0f} tokens/s")
            if step % settings.eval_every == 0 and step < steps:
                self._log(step, held_out.headline(self._sample_scores()))
            if step % settings.save_every == 0 or step == steps:
                checkpoints.save(self.learner, folder, step, self.accelerator)

    def _sample_scores(self) -> list[Row]:
        """The same whole tasks each time, since RM@k needs all of a task's attempts."""
        split = "validation" if self.data.size("validation") else "test"
        tasks = [row["instance_id"] for row in self.data.rows(split, columns=["instance_id"])]
        chosen = held_out.sample_of_tasks(tasks, self.settings.eval_rows)
        rows = (row for row in self.data.rows(split) if row["instance_id"] in chosen)
        return held_out.with_scores(self._scored(rows, sum(task in chosen for task in tasks)), (1.0, 0.0))

    def finish(self, info: ModelInfo, folder: Path) -> None:
        validation, test = (
            self._scored(self.data.rows(split), self.data.size(split)) for split in ("validation", "test")
        )
        calibration, reported = held_out.calibrate(validation, test)
        self._log(self.steps, metrics := held_out.headline(reported))
        weights = gathered_weights(self.learner, self.accelerator.is_main_process, self.dtype)
        if self.accelerator.is_main_process:
            seen = itertools.islice(
                self.data.rows("train", columns=["instance_id"]), self.steps * self.settings.batch_size
            )
            tasks = [row["instance_id"].lower() for row in seen]
            write_jsonl(self.out / held_out.SCORES_FILE, reported)
            info = replace(info, calibration=calibration, trained_on=tuple(sorted(set(tasks))))
            text = ", ".join(f"{name} {value:.3f}" for name, value in metrics.items()) or "not measured"
            save_model(weights, self.settings, info, len(tasks), text)
            shutil.rmtree(folder)
        self.accelerator.end_training()
