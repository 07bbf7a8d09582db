"""`make bench-train`: tokens a second and peak memory, against transformers' Trainer and TRL's SFTTrainer.

On a CPU it fine-tunes SmolLM2-135M in full. With a GPU it trains LoRA adapters on random weights of the shape of
Qwen3-30B-A3B, at 48k tokens, and tries one step at 256k. Every trainer computes in the precision that is fast here and
updates in fp32, takes the same batches, and runs in a process of its own. The first step is not timed.
"""

import argparse
import json
import os
import random
import re
import resource
import sys
import tempfile
import time
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec

import tokenizers
import torch
import transformers

from benchmarks.common import ROOT, timed, verdict
from swerm.model.devices import best_device, training_dtype
from swerm.model.forward import answer_only, margin
from swerm.model.lora import with_lora
from swerm.trainer.step import Example, Learner

GPU = torch.cuda.is_available()
DTYPE = training_dtype("auto", best_device())
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
QWEN3_30B = {"num_hidden_layers": 48, "hidden_size": 2048, "vocab_size": 151_936}
QWEN3_30B |= {"num_attention_heads": 32, "num_key_value_heads": 4, "head_dim": 128}
QWEN3_30B |= {"num_experts": 128, "num_experts_per_tok": 8, "moe_intermediate_size": 768}
TINY = QWEN3_30B | {"num_hidden_layers": 3, "hidden_size": 64, "vocab_size": 40_000}
TINY |= {"num_attention_heads": 8, "head_dim": 16, "num_experts": 16, "moe_intermediate_size": 32}
LABELS = (100, 200)
LEARNING_RATE = 7e-6
# Twelve evenly spaced quantiles of the real runs' lengths in Qwen's tokens.
REAL_LENGTHS = [6264, 8351, 10_745, 13_306, 16_236, 19_045, 21_931, 25_719, 30_556, 36_327, 43_616, 58_262]
CPU_MEAN_TOKENS = 700  # With longer rows, the padded Trainer comes near 24 GB.
LONG = "one long step"


@dataclass(frozen=True)
class Form:
    lengths: list[int]
    batch_size: int
    shape: dict | None = None
    """Of a random model that gets LoRA adapters. With none, SmolLM2 is trained in full."""
    long_row: int = 0


def real_spread():
    lengths = [length * CPU_MEAN_TOKENS * len(REAL_LENGTHS) // sum(REAL_LENGTHS) for length in REAL_LENGTHS]
    return random.Random(0).sample(lengths, len(lengths))


FORMS = {
    "cpu": Form(real_spread(), 4),
    # By calculation the long step alone takes five minutes on an H100, so the other rows are few.
    "gpu": Form([9000, 9000, 48_000, 48_000], 2, QWEN3_30B, 262_143),
    "small": Form([90, 90, 480, 480], 2, TINY, 2047),
}


def batches(lengths, size):
    chance = random.Random(0)
    rows = [Example([chance.randrange(1000, 40_000) for _ in range(length)], length % 2 == 0) for length in lengths]
    return [rows[at : at + size] for at in range(0, len(rows), size)]


def new_model(form, dtype=DTYPE):
    if form.shape is None:
        return transformers.AutoModelForCausalLM.from_pretrained(SMOL, dtype=dtype)
    config = transformers.Qwen3MoeConfig(max_position_embeddings=262_144, **form.shape)
    with best_device():
        return transformers.AutoModelForCausalLM.from_config(config, dtype=dtype, experts_implementation="grouped_mm")


def now():
    if GPU:
        torch.cuda.synchronize()
    return time.perf_counter()


def ends_of(step, work):
    """The time at the end of each batch."""
    ends = []
    for batch in work:
        step(batch)
        ends.append(now())
    return ends


def ours(form, work):
    model = answer_only(new_model(form))
    learner = Learner(with_lora(model, 16) if form.shape else model, LABELS, model.device, DTYPE)

    def step(batch):
        assert learner.step(batch, len(batch), LEARNING_RATE) > 0, "The loss is not finite."

    return ends_of(step, work)


def padded(rows):
    fillers = {"input_ids": 0, "labels": -100, "attention_mask": 0}
    return {
        column: torch.nn.utils.rnn.pad_sequence([torch.tensor(row[column]) for row in rows], True, filler)
        for column, filler in fillers.items()
    }


def trl_trainer(model, rows, settings):
    """At its best: no padding, no logits for masked tokens, and no recomputation where memory allows."""
    from datasets import Dataset
    from trl import SFTConfig, SFTTrainer

    one_word = tokenizers.Tokenizer(tokenizers.models.WordLevel({"<end>": 0}, "<end>"))  # The rows are tokens already.
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=one_word, eos_token="<end>", pad_token="<end>")
    arguments = SFTConfig(max_length=None, activation_offloading=GPU, **settings)
    return SFTTrainer(model, arguments, train_dataset=Dataset.from_list(rows), processing_class=tokenizer)


def plain_trainer(model, rows, settings):
    rows = [row | {"attention_mask": [1] * len(row["input_ids"])} for row in rows]
    return transformers.Trainer(model, transformers.TrainingArguments(**settings), padded, rows)


def peer(new_trainer, form, work):
    ends = []

    class Clock(transformers.TrainerCallback):
        def on_step_end(self, *_, **__):
            ends.append(now())

    rows = []
    for example in (example for batch in work for example in batch):
        answer = LABELS[not example.resolved]
        rows.append({"input_ids": [*example.ids, answer], "labels": [-100] * len(example.ids) + [answer]})
    model = with_lora(new_model(form), 16) if form.shape else new_model(form, torch.float32)
    rows_at_once = form.batch_size if new_trainer is plain_trainer and not form.shape else 1
    with tempfile.TemporaryDirectory() as folder:
        settings = {
            "output_dir": folder,
            "bf16": DTYPE.itemsize == 2,
            "use_cpu": not GPU,
            "gradient_checkpointing": bool(form.shape),
            "per_device_train_batch_size": rows_at_once,
            "gradient_accumulation_steps": form.batch_size // rows_at_once,
            "num_train_epochs": 1,
            "learning_rate": LEARNING_RATE,
            "optim": "adamw_torch_fused",
            "save_strategy": "no",
            "train_sampling_strategy": "sequential",
            "disable_tqdm": True,
        }
        trainer = new_trainer(model, rows, settings)
        trainer.add_callback(Clock())
        trainer.train()
    return ends


def our_scoring(form, work):
    model = answer_only(new_model(form).eval())
    return ends_of(lambda batch: [margin(model, example.ids, LABELS) for example in batch], work)


@torch.no_grad()
def plain_scoring(form, work):
    model = new_model(form).eval()

    def score(batch):
        for example in batch:
            model(torch.tensor([example.ids], device=model.device))

    return ends_of(score, work)


CONTESTANTS = {
    "swerm": ours,
    "TRL": partial(peer, trl_trainer),
    "Trainer": partial(peer, plain_trainer),
    "swerm scoring": our_scoring,
    "plain forward": plain_scoring,
    LONG: ours,
}


def measure(name, form):
    work = batches([form.lengths[0], form.long_row], 1) if name == LONG else batches(form.lengths, form.batch_size)
    ends = CONTESTANTS[name](form, work)
    tokens = sum(len(example.ids) + 1 for batch in work[1:] for example in batch)
    peak = torch.cuda.max_memory_allocated() if GPU else resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    print("\n" + json.dumps([tokens / (ends[-1] - ends[0]), peak / 1e9]))


def speed_of(name, form_name):
    """It is 0 if the contestant fails. Each sees one GPU, or the peers would spread over all."""
    command = [sys.executable, "-m", "benchmarks.train", "--form", form_name, "--only", name]
    first_gpu = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    variables = {"CUDA_VISIBLE_DEVICES": first_gpu}
    lines = timed(*command, cwd=ROOT, env=variables, allow_failure=True).output.strip().split("\n")
    results = [line for line in lines if re.fullmatch(r"\[[\d.e+-]+, [\d.e+-]+\]", line)]
    if not results:
        print(f"{name:14} failed: {lines[-1][:200]}", flush=True)
        return 0
    speed, peak = json.loads(results[-1])
    print(f"{name:14} {speed:8,.0f} tokens/s {peak:6.1f} GB", flush=True)
    return speed


def targets(form_name, speeds):
    def lead_over(name, factor):
        ratio = speeds["swerm"] / speeds[name] if speeds.get(name) else float("nan")
        return {f"{ratio:.2f}x {name} ({factor}x)": ratio >= factor}

    if form_name == "small":
        return {f"{name} runs": speed > 0 for name, speed in speeds.items()}
    if form_name == "cpu":
        return lead_over("Trainer", 2) | lead_over("TRL", 1.25)
    faster_peer = max(["Trainer", "TRL"], key=lambda name: speeds.get(name, 0))
    fits = {"a 256k step fits": speeds[LONG] > 0, "4,200 tokens a second": speeds["swerm"] > 4200}
    return fits | lead_over(faster_peer, 2)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--form", choices=FORMS, default="gpu" if GPU else "cpu", help="small is gpu, at a tiny size.")
    parser.add_argument("--only", choices=CONTESTANTS, help="Measure one contestant, in this process.")
    options = parser.parse_args()
    form = FORMS[options.form]
    if options.only:
        measure(options.only, form)
        return
    names = ["swerm", "TRL", "Trainer", *([LONG] if form.long_row else ["swerm scoring", "plain forward"])]
    if not (find_spec("trl") and find_spec("datasets")):
        print("TRL or datasets is not installed, so Trainer is the only peer.", flush=True)
        names.remove("TRL")
    verdict(targets(options.form, {name: speed_of(name, options.form) for name in names}))


if __name__ == "__main__":
    main()
