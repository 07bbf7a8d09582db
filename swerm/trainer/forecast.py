"""What a training will take, calculated from the model's configuration. No weight is read."""

import itertools
import math
import shutil
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from swerm.errors import UserError
from swerm.model import text_config
from swerm.model.files import found_base
from swerm.model.shape import Shape
from swerm.recipe import Train
from swerm.store.manifest import Manifest
from swerm.support.hub import local_folder
from swerm.trainer.hardware import Hardware, hardware_for

TYPICAL_TOKENS = 50_000
"""Of a row that is not collected yet."""
CHECKPOINT_BYTES = 12
"""For each trained weight: itself and AdamW's two moments, in fp32."""
ROUGH_LEEWAY = 2
"""The figures for a model of no known family are rough, so it is refused only at this many times the room."""


def step_count(settings: Train, rows: int) -> int:
    steps = settings.epochs * math.ceil(rows / settings.batch_size)
    return min(steps, settings.max_steps or steps)


def rows_in_steps(settings: Train, rows: int, steps: int) -> int:
    """An epoch's last batch may be short."""
    epochs, further_steps = divmod(steps, math.ceil(rows / settings.batch_size) or 1)
    return epochs * rows + further_steps * settings.batch_size


@dataclass(frozen=True)
class Rows:
    """The rows that pass through the model, each as often as it does."""

    count: int
    tokens: int
    squared_tokens: int

    @classmethod
    def of(cls, lengths: list[int], count: int) -> Self:
        """`count` rows, which go round `lengths`."""
        rounds, rest = divmod(count, len(lengths) or 1)
        tokens, squared_tokens = (
            rounds * sum(values) + sum(itertools.islice(values, rest))
            for values in (lengths, [length * length for length in lengths])
        )
        return cls(count, tokens, squared_tokens)


@dataclass(frozen=True)
class Workload:
    steps: int
    trained: Rows
    scored: Rows
    longest: int
    """Of the trained rows. One that is only scored keeps nothing for a backward pass."""
    assumption: str = ""

    @classmethod
    def of(cls, settings: Train, manifest: Manifest) -> Self:
        train, validation, test = (
            [min(pin.num_tokens, manifest.max_tokens) for pin in manifest.splits.get(split, ())]
            for split in ("train", "validation", "test")
        )
        held_out = validation + test
        steps = step_count(settings, len(train))
        trained = Rows.of(train, rows_in_steps(settings, len(train), steps))
        return cls(steps, trained, Rows.of(held_out, len(held_out)), max(train[: trained.count], default=0))

    @classmethod
    def assumed(cls, settings: Train, rows: int, max_tokens: int, assumption: str) -> Self:
        """Before the rows exist. Any of them may be as long as the data set allows."""
        length, steps = min(TYPICAL_TOKENS, max_tokens), step_count(settings, rows)
        trained = Rows.of([length], rows_in_steps(settings, rows, steps))
        return cls(steps, trained, Rows.of([], 0), max_tokens, f"{assumption}, of {length:,} tokens each")


@dataclass(frozen=True)
class Forecast:
    settings: Train
    shape: Shape
    hardware: Hardware
    work: Workload

    @property
    def _trained_weights(self) -> int:
        rank = self.settings.lora_rank
        return self.shape.adapter_weights(rank) if rank else self.shape.weights

    @property
    def _row_tokens(self) -> int:
        """Each process's part of the longest row."""
        return math.ceil(self.work.longest / self.settings.context_parallel)

    @property
    def weight_bytes(self) -> int:
        """On each process: weights, gradients and AdamW's state, and the layers that FSDP2 has gathered."""
        shape, value_bytes, processes = self.shape, self.hardware.value_bytes, self.hardware.processes
        frozen = shape.weights * value_bytes if self.settings.lora_rank else 0
        trained = self._trained_weights * (CHECKPOINT_BYTES + 4)
        if not self.settings.shard or processes == 1:
            working_copies = self._trained_weights * 2 if value_bytes == 2 else 0
            return frozen + trained + working_copies
        gathered = (2 * shape.layer_weights + shape.embedding_weights) * value_bytes
        layer_gradient = self._trained_weights // max(1, shape.layers) * 4
        return (frozen + trained) // processes + gathered + layer_gradient

    def _layer_bytes(self, tokens: int) -> int:
        return self.shape.kept_values(tokens) * self.hardware.value_bytes

    @property
    def _input_bytes(self) -> int:
        return self.shape.layers * self._row_tokens * self.shape.hidden * self.hardware.value_bytes

    @property
    def offloaded_bytes(self) -> int:
        """On each node: the layers' inputs, if the longest row has to leave them in the host's memory."""
        mode, hardware = self.settings.recompute, self.hardware
        is_short = self.weight_bytes + self._layer_bytes(self._row_tokens) + self._input_bytes > hardware.memory
        is_offloaded = hardware.is_gpu and (mode == "offload" or (mode == "auto" and is_short))
        return self._input_bytes * hardware.processes_each if is_offloaded else 0

    @property
    def row_bytes(self) -> int:
        """On each process: the least that the longest row needs."""
        if self.settings.recompute == "never":  # The last layer works at one position.
            return max(1, self.shape.layers - 1) * self._layer_bytes(self._row_tokens)
        return self._layer_bytes(self._row_tokens) + (0 if self.offloaded_bytes else self._input_bytes)

    @property
    def checkpoint_bytes(self) -> int:
        return self._trained_weights * CHECKPOINT_BYTES

    @property
    def seconds(self) -> float:
        work, shape = self.work, self.shape
        of_weights, of_attention = shape.forward_operations(work.trained.tokens, work.trained.squared_tokens)
        passes_over_weights = 2 if self.settings.lora_rank else 3  # Frozen weights get no gradient.
        operations = passes_over_weights * of_weights + 3.5 * of_attention
        if self._recomputes:
            operations += of_weights + of_attention
        operations += sum(shape.forward_operations(work.scored.tokens, work.scored.squared_tokens))
        working_processes = min(self.hardware.processes, self.settings.batch_size * self.settings.context_parallel)
        return operations / (self.hardware.speed * working_processes)

    @property
    def _recomputes(self) -> bool:
        """Whether a row of the mean length does."""
        if self.settings.recompute != "auto":
            return self.settings.recompute != "never"
        tokens = self.work.trained.tokens // max(1, self.work.trained.count * self.settings.context_parallel)
        return self.weight_bytes + self.shape.layers * self._layer_bytes(tokens) > self.hardware.memory

    def summary(self) -> str:
        work, hardware = self.work, self.hardware
        assumption = f" ({work.assumption})" if work.assumption else ""
        offloaded = f", and {_gb(self.offloaded_bytes)} of each node's own" if self.offloaded_bytes else ""
        return (
            f"Training takes {work.trained.tokens:,} tokens in {work.steps:,} steps{assumption}.\n"
            f"  Memory: at least {_gb(self.weight_bytes + self.row_bytes)} of each process's {_gb(hardware.memory)}"
            f"{offloaded}, for a row of {work.longest:,} tokens. A checkpoint takes {_gb(self.checkpoint_bytes)}.\n"
            f"  Time: roughly {_duration(self.seconds)} in {hardware.precision}, "
            f"on {hardware.processes} x {hardware.name}."
        )

    def without_rows(self) -> Self:
        return replace(self, work=replace(self.work, longest=0))

    def check(self) -> None:
        """Refuses a training that does not fit its hardware."""
        settings, hardware = self.settings, self.hardware
        if hardware.processes % settings.context_parallel:
            raise UserError(
                f"context_parallel = {settings.context_parallel} needs a multiple of that many processes (there are "
                f"{hardware.processes}). Set `gpus` and `nodes` under [train]."
            )
        if settings.context_parallel > 1 and not self.shape.is_known:
            raise UserError("context_parallel needs a Qwen, Llama or Mistral model. Leave it out for this one.")
        self._check_room()

    def _check_room(self) -> None:
        hardware, leeway = self.hardware, 1 if self.shape.is_known else ROUGH_LEEWAY
        cannot_fit = f"Training {self.settings.model} cannot fit:"
        room = f"each process has {_gb(hardware.memory)} ({hardware.processes} x {hardware.name})"
        shorter_rows = "Raise `context_parallel` and `gpus` under [train], or lower `max_tokens` under [mix]."
        if self.weight_bytes > leeway * hardware.memory:
            raise UserError(
                f"{cannot_fit} its weights, gradients and optimizer need {_gb(self.weight_bytes)}, and {room}. "
                "Under [train], raise `gpus` and `nodes`, set `lora_rank`, or choose a smaller model."
            )
        if self.weight_bytes + self.row_bytes > leeway * hardware.memory:
            raise UserError(
                f"{cannot_fit} a row of {self.work.longest:,} tokens needs {_gb(self.row_bytes)} beside "
                f"{_gb(self.weight_bytes)} for the weights, and {room}. {shorter_rows}"
            )
        if hardware.host_memory and self.offloaded_bytes > leeway * hardware.host_memory:
            raise UserError(
                f"{cannot_fit} rows of {self.work.longest:,} tokens leave {_gb(self.offloaded_bytes)} in the host's "
                f"memory, which is {_gb(hardware.host_memory)}. {shorter_rows}"
            )
        # A checkpoint stays until the next is whole.
        needed = self.checkpoint_bytes * (2 if self.work.steps > self.settings.save_every else 1)
        out = Path(self.settings.out).absolute()
        disk_room = _room_for_checkpoints(out)
        if needed > leeway * disk_room:
            raise UserError(
                f"{cannot_fit} its checkpoints take {_gb(needed)} at once, and the disk of {out} has "
                f"{_gb(disk_room)} for them. Make room, or choose another `out`."
            )


def _room_for_checkpoints(out: Path) -> int:
    """What a stopped training's checkpoints hold counts too, since they give way to its next ones."""
    room = shutil.disk_usage(next(path for path in (out, *out.parents) if path.exists())).free
    for file in out.glob("checkpoints/*/*/*.distcp"):
        with suppress(FileNotFoundError):  # A training that is running has just replaced it.
            room += file.stat().st_size
    return room


def forecast(settings: Train, work: Workload) -> Forecast:
    base = found_base(settings.model) or settings.model
    shape = Shape.of(text_config(local_folder(base, ["config.json"])).get)
    return Forecast(settings, shape, hardware_for(settings), work)


def _gb(size: int) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{math.ceil(size / 1e6)} MB"


def _duration(seconds: float) -> str:
    for unit, length in (("days", 86_400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:,.0f} {unit}"
    return "a minute"
