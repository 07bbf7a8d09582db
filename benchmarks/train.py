"""`make bench-train`: tokens a second and peak memory, against transformers' Trainer and TRL's SFTTrainer.

On a CPU it fine-tunes SmolLM2-135M in full. With a GPU it trains LoRA adapters on random weights of the shape of
Qwen3-30B-A3B, at 48k tokens, and tries one step at 256k. Every trainer computes in bf16 and updates in fp32, takes the
same batches, and runs in a process of its own. The first step is not timed.
"""

import json
import random
import resource
import sys
import tempfile
import time
from pathlib import Path

import torch
import transformers

from benchmarks.common import timed, verdict
from swerm.model.forward import answer_only, margin
from swerm.model.loading import with_lora
from swerm.trainer.step import Example, Learner

GPU = torch.cuda.is_available()
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
QWEN3_30B = {
    "num_hidden_layers": 48,
    "hidden_size": 2048,
    "num_attention_heads": 32,
    "num_key_value_heads": 4,
    "head_dim": 128,
}
QWEN3_30B |= {"num_experts": 128, "num_experts_per_tok": 8, "moe_intermediate_size": 768, "vocab_size": 151_936}
LABELS, STEPS, BATCH = (100, 200), 3, 4
# Twelve evenly spaced quantiles of the real runs' lengths in Qwen's tokens. They are scaled to MEAN_TOKENS.
REAL_LENGTHS = [6264, 8351, 10_745, 13_306, 16_236, 19_045, 21_931, 25_719, 30_556, 36_327, 43_616, 58_262]
MEAN_TOKENS = 48_000 if GPU else 700  # With longer rows, the padded Trainer comes near 24 GB.


def batches():
    chance = random.Random(0)
    lengths = [length * MEAN_TOKENS * len(REAL_LENGTHS) // sum(REAL_LENGTHS) for length in REAL_LENGTHS]
    rows = [
        Example([chance.randrange(1000, 40_000) for _ in range(n)], n % 2 == 0)
        for n in chance.sample(lengths, len(lengths))
    ]
    return [rows[at : at + BATCH] for at in range(0, STEPS * BATCH, BATCH)]


def new_model(dtype):
    if not GPU:
        return transformers.AutoModelForCausalLM.from_pretrained(SMOL, dtype=dtype)
    with torch.device("cuda"):
        config = transformers.Qwen3MoeConfig(max_position_embeddings=262_144, **QWEN3_30B)
        return transformers.AutoModelForCausalLM.from_config(
            config, dtype=torch.bfloat16, experts_implementation="grouped_mm"
        )


def now():
    if GPU:
        torch.cuda.synchronize()
    return time.perf_counter()


def ours(work):
    model = answer_only(new_model(torch.bfloat16))
    learner = Learner(with_lora(model, 16) if GPU else model, LABELS, model.device, torch.bfloat16)
    return [(learner.step(batch, len(batch), 7e-6), now())[1] for batch in work]


def peer(work, trl):
    from datasets import Dataset

    ends = []

    class Clock(transformers.TrainerCallback):
        def on_step_end(self, *_, **__):
            ends.append(now())

    def pad(rows):
        columns = {"input_ids": 0, "labels": -100, "attention_mask": 0}
        return {
            k: torch.nn.utils.rnn.pad_sequence([torch.tensor(r[k]) for r in rows], True, v) for k, v in columns.items()
        }

    rows = [
        {"input_ids": [*e.ids, LABELS[not e.resolved]], "labels": [-100] * len(e.ids) + [LABELS[not e.resolved]]}
        for b in work
        for e in b
    ]
    model = with_lora(new_model(None), 16) if GPU else new_model(torch.float32)
    settings = {"output_dir": tempfile.mkdtemp(), "bf16": True, "use_cpu": not GPU, "gradient_checkpointing": GPU}
    settings |= {"num_train_epochs": 1, "learning_rate": 7e-6, "optim": "adamw_torch_fused", "save_strategy": "no"}
    settings |= {"train_sampling_strategy": "sequential", "disable_tqdm": True}
    one_at_a_time = {"per_device_train_batch_size": 1, "gradient_accumulation_steps": BATCH}
    if trl:  # At its best: no padding, no logits for masked tokens, and no recomputation where memory allows.
        from trl import SFTConfig, SFTTrainer

        from swerm.model.toy import write_toy_model

        write_toy_model(folder := Path(settings["output_dir"]), [])
        arguments = SFTConfig(max_length=None, activation_offloading=GPU, **settings, **one_at_a_time)
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        trainer = SFTTrainer(
            model, arguments, train_dataset=Dataset.from_list(rows), processing_class=tokenizer, callbacks=[Clock()]
        )
    else:
        arguments = transformers.TrainingArguments(
            **settings, **(one_at_a_time if GPU else {"per_device_train_batch_size": BATCH})
        )
        rows = [row | {"attention_mask": [1] * len(row["input_ids"])} for row in rows]
        trainer = transformers.Trainer(model, arguments, pad, rows, callbacks=[Clock()])
    trainer.train()
    return ends


def scoring(work, plain):
    model = new_model(torch.bfloat16).eval()
    if not plain:
        answer_only(model)
    with torch.no_grad():
        score = (
            (lambda ids: model(torch.tensor([ids], device=model.device)))
            if plain
            else (lambda ids: margin(model, ids, LABELS))
        )
        return [([score(example.ids) is None for example in batch], now())[1] for batch in work]


CONTESTANTS = {
    "swerm": ours,
    "TRL": lambda work: peer(work, trl=True),
    "Trainer": lambda work: peer(work, trl=False),
    "swerm scoring": lambda work: scoring(work, plain=False),
    "plain forward": lambda work: scoring(work, plain=True),
}


def measure(name):
    work = [[Example([7] * 262_143, True)]] * 2 if name == "256k" else batches()
    ends = CONTESTANTS.get(name, ours)(work)
    peak = torch.cuda.max_memory_allocated() if GPU else resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    print(
        "\n" + json.dumps([sum(len(e.ids) + 1 for batch in work[1:] for e in batch) / (ends[-1] - ends[0]), peak / 1e9])
    )


def main():
    speeds = {}
    for name in [*CONTESTANTS, *["256k"] * GPU]:
        last = timed(sys.executable, "-m", "benchmarks.train", name, allow_failure=True).output.strip().split("\n")[-1]
        speeds[name], peak = json.loads(last) if last.startswith("[") else (0, 0)
        print(
            f"{name:14} {speeds[name]:8,.0f} tokens/s {peak:6.1f} GB" if peak else f"{name:14} failed: {last[:200]}",
            flush=True,
        )

    def target(peer, factor):
        ratio = speeds["swerm"] / speeds[peer] if speeds[peer] else float("nan")
        return {f"{ratio:.2f}x {peer} ({factor}x)": ratio >= factor}

    if GPU:
        fits = {"a 256k step fits": speeds["256k"] > 0, "4,200 tokens a second": speeds["swerm"] > 4200}
        verdict(fits | target(max(["TRL", "Trainer"], key=speeds.get), 2))
    verdict(target("Trainer", 2) | target("TRL", 1.25))


if __name__ == "__main__":
    measure(sys.argv[1]) if sys.argv[1:] else main()
