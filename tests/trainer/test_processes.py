"""Real processes on the CPU."""

import json
import sys
from pathlib import Path

import pytest
import torch
from transformers import AutoModelForCausalLM, LlamaConfig, Qwen3MoeConfig

from benchmarks.common import ROOT
from benchmarks.gpu import torchrun
from swerm.model.loading import load_for_training
from swerm.model.stored import StoredWeight, unread_model
from swerm.model.toy import EXPERTS, SHAPE
from tests import servers


def run_in(processes, *program):
    variables = {"GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": ""}
    done = servers.run(sys.executable, "-m", *torchrun(processes), *program, env=variables, cwd=ROOT)
    assert done.code == 0, done.out + done.err[-3000:]
    return done


@pytest.mark.parametrize(("processes", "layouts"), [(2, 4), pytest.param(4, 5, marks=pytest.mark.slow)])
def test_processes_with_unequal_free_memory_give_the_gradients_of_one(processes, layouts):
    lines = run_in(processes, "-m", "benchmarks.gradients").out.splitlines()
    assert sum(line.startswith("met ") for line in lines) == 2 * 2 * layouts  # fp32 and bf16, all weights and LoRA.


@pytest.mark.slow
def test_no_process_holds_more_than_its_shards_and_a_layer_while_experts_load(toy, tmp_path):
    sizes = {"hidden_size": 256, "num_hidden_layers": 12, "num_experts": 32, "moe_intermediate_size": 256}
    config = Qwen3MoeConfig(vocab_size=1000, **SHAPE | EXPERTS | sizes)
    model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    model.save_pretrained(tmp_path, max_shard_size="50MB")
    layer_bytes = 4 * sum(weight.numel() for weight in model.model.layers[0].parameters())
    run_in(4, Path(__file__).with_name("loading_memory.py"), toy / "moe", tmp_path)
    reports = [json.loads(path.read_text()) for path in tmp_path.glob("report-*.json")]
    print(layer_bytes, reports)
    assert [report["own"] for report in reports] == [model.num_parameters()] * 4  # A quarter, at four bytes each.
    for report in reports:
        assert report["own"] / 2 < report["peak"] < report["own"] + 1.5 * layer_bytes
        assert report["whole weights left"] == 0


@pytest.mark.parametrize(
    "config",
    [
        Qwen3MoeConfig(vocab_size=301, **SHAPE, **EXPERTS),
        LlamaConfig(vocab_size=301, intermediate_size=64, tie_word_embeddings=True, **SHAPE),
    ],
    ids=["experts", "tied head"],
)
def test_rows_that_are_read_from_the_files_are_those_that_transformers_loads(tmp_path, config):
    AutoModelForCausalLM.from_config(config).save_pretrained(tmp_path, max_shard_size="100KB")
    expected = dict(AutoModelForCausalLM.from_pretrained(tmp_path, dtype=torch.bfloat16).named_parameters())
    unread = dict(unread_model(str(tmp_path), tmp_path, torch.bfloat16).named_parameters())
    assert unread.keys() == expected.keys()
    for name, weight in unread.items():
        rows = torch.empty(2, *weight.shape[1:])
        weight.read_rows(1, into=rows)
        assert rows.equal(expected[name][1:3].float())


def test_files_in_another_layout_are_left_to_transformers(toy, tmp_path):
    model = AutoModelForCausalLM.from_pretrained(toy / "dense")
    model.config.save_pretrained(tmp_path)
    torch.save(model.state_dict(), tmp_path / "pytorch_model.bin")
    loaded = load_for_training(str(tmp_path), torch.float32, None, unread=True)
    assert not isinstance(loaded.lm_head.weight, StoredWeight) and loaded.lm_head.weight.equal(model.lm_head.weight)
