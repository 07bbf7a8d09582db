"""Compares the training step's gradients with those of plain transformers in fp32, on a small random MoE model.

Under torchrun it tries each way to spread the work, while every process sees another amount of free memory.
"""

import os
import random
import tempfile
from pathlib import Path

import torch
import torch.distributed as dist
import transformers
from accelerate import PartialState
from torch.distributed.tensor import DTensor

from benchmarks.common import verdict
from swerm.model import attention, memory
from swerm.model.forward import answer_only
from swerm.model.lora import with_lora
from swerm.model.stored import unread_model
from swerm.trainer.step import Example, Learner
from swerm.trainer.teams import process_count

GPU = torch.cuda.is_available()
LABELS = (5, 9)
# The vocabulary and the experts do not divide among four processes. On a GPU, the longest row goes to cuDNN.
SHAPE = {"vocab_size": 301, "hidden_size": 64, "num_hidden_layers": 3, "num_experts": 5, "moe_intermediate_size": 32}
SHAPE |= {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 64 if GPU else 16}
LENGTHS = (attention.CUDNN_FROM_TOKENS + 77, 1501, 60) if GPU else (83, 37, 60)
TOLERANCES = {torch.float32: 1e-3, torch.bfloat16: 0.1}
"""Of each weight's gradient, as a share of its norm. A row or a process that counts twice, or not, is far beyond."""


def write_model(folder, dtype):
    """In bf16 all experts are active, since rounding would now and then send a token to another."""
    torch.manual_seed(0)
    config = transformers.Qwen3MoeConfig(num_experts_per_tok=2 if dtype == torch.float32 else 5, **SHAPE)
    transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(folder)


def with_adapters(model):
    """New adapters are half zeros, which would make half of their gradients zero."""
    torch.manual_seed(1)
    model = with_lora(model, 4)
    for name, weight in model.named_parameters():
        if "lora_B" in name:
            torch.nn.init.normal_(weight, std=0.02)
    return model


def plain_gradients(folder, batch, lora, device):
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    model = (with_adapters(model) if lora else model).to(device)
    for example in batch:
        ids = torch.tensor([[*example.ids, LABELS[not example.resolved]]], device=device)
        labels = torch.full_like(ids, -100)
        labels[0, -1] = ids[0, -1]
        (model(input_ids=ids, labels=labels).loss / len(batch)).backward()
    return {name: weight.grad for name, weight in model.named_parameters() if weight.requires_grad}


def our_gradients(folder, batch, lora, device, dtype, shard, context_parallel):
    if shard:
        model = unread_model(str(folder), folder, dtype)
    else:
        model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=dtype)
    model = with_adapters(answer_only(model)) if lora else answer_only(model)
    learner = Learner(model, LABELS, device, dtype, shard=shard, context_parallel=context_parallel, max_grad_norm=1e9)
    gradients = {}

    def keep_gradients(*_):
        for name, weight in learner.weights.items():
            gradients[name] = weight.grad.full_tensor() if isinstance(weight.grad, DTensor) else weight.grad.clone()

    learner.optimizer.register_step_pre_hook(keep_gradients)
    places = learner.own_share([len(example.ids) for example in batch])
    learner.step([None if at is None else batch[at] for at in places], len(batch), 0.0)
    return gradients


def worst_error(ours, expected):
    errors = [(ours[name] - plain).norm() / plain.norm() for name, plain in expected.items()]
    worst = torch.stack(errors).nan_to_num(torch.inf).max()
    if process_count() > 1:
        dist.all_reduce(worst, dist.ReduceOp.MAX)
    return float(worst)


def layouts():
    """Each is whether weights are sharded, and how many processes share a row."""
    processes = process_count()
    if processes == 1:
        return [(False, 1)]
    return sorted({(False, 1), (False, 2), (True, 1), (True, 2), (True, processes)})


def vary_free_memory(rank):
    """From too little for the layers' inputs to room for everything."""
    chance = random.Random(rank)
    memory._free_bytes = lambda device: max(LENGTHS) * 10 ** chance.uniform(3.3, 5)


def compare(folder, device):
    chance = random.Random(0)
    batch = [Example([chance.randrange(300) for _ in range(length)], length % 2 == 0) for length in LENGTHS]
    checks = {}
    for dtype, tolerance in TOLERANCES.items():
        model_folder = folder / str(dtype)
        if int(os.environ.get("RANK", 0)) == 0:
            write_model(model_folder, dtype)
        if process_count() > 1:
            dist.barrier()
        for lora in (False, True):
            expected = plain_gradients(model_folder, batch, lora, device)
            for shard, team in layouts():
                error = worst_error(our_gradients(model_folder, batch, lora, device, dtype, shard, team), expected)
                layout = f"{process_count()} x {device.type}, {'sharded' if shard else 'whole'}, {team} to a row"
                kind = "LoRA" if lora else "all weights"
                checks[f"{dtype}, {kind}, {layout}: gradients within {error:.1e} ({tolerance})"] = error < tolerance
    return checks


def main():
    transformers.logging.disable_progress_bar()
    state = PartialState(cpu=not GPU)
    memory.CHUNK_TOKENS = max(LENGTHS) // 2
    vary_free_memory(state.process_index)
    with tempfile.TemporaryDirectory() as own_folder:
        folders = [own_folder]
        if process_count() > 1:
            dist.broadcast_object_list(folders)
        checks = compare(Path(folders[0]), state.device)
    state.destroy_process_group()
    if state.is_main_process:
        verdict(checks)


if __name__ == "__main__":
    main()
