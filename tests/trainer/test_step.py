import random

import pytest
import torch
from transformers import AutoModelForCausalLM, GPT2Config, Qwen3Config, Qwen3MoeConfig

from swerm.model import attention, memory
from swerm.model.devices import training_dtype
from swerm.model.forward import answer_logits, answer_only, margin
from swerm.model.loading import load_model
from swerm.model.toy import SHAPE
from swerm.trainer.step import Example, Learner

LABELS = (5, 9)
CHANCE = random.Random(0)
BATCH = [Example([CHANCE.randrange(300) for _ in range(length)], length % 2 == 0) for length in (37, 8, 60)]


def padded_logits(model):
    """transformers' own way: one padded batch, and logits everywhere."""
    ids = torch.nn.utils.rnn.pad_sequence([torch.tensor([*e.ids, LABELS[not e.resolved]]) for e in BATCH], True, -1)
    labels = torch.full_like(ids, -100)
    for row, example in enumerate(BATCH):
        labels[row, len(example.ids)] = ids[row, len(example.ids)]
    return model(input_ids=ids.clamp(min=0), attention_mask=ids >= 0, labels=labels)


@pytest.fixture(scope="module")
def other(tmp_path_factory):
    """A model whose blocks we do not know."""
    config = GPT2Config(vocab_size=300, n_embd=32, n_layer=2, n_head=2, resid_pdrop=0, embd_pdrop=0, attn_pdrop=0)
    AutoModelForCausalLM.from_config(config).save_pretrained(folder := tmp_path_factory.mktemp("gpt2"))
    return folder


@pytest.mark.parametrize("kind", ["dense", "moe", "other"])
@pytest.mark.parametrize("recompute", ["never", "always", "offload"])
def test_loss_and_gradients_equal_plain_transformers(toy, other, kind, recompute, monkeypatch):
    folder = other if kind == "other" else toy / kind
    monkeypatch.setattr(memory, "CHUNK_TOKENS", 16 if recompute == "offload" else 99)
    plain = AutoModelForCausalLM.from_pretrained(folder)
    (expected := padded_logits(plain).loss).backward()
    learner = Learner(
        load_model(folder, torch.float32),
        LABELS,
        torch.device("cpu"),
        torch.float32,
        recompute=recompute,
        max_grad_norm=1e9,
    )
    gradients = {}
    learner.optimizer.register_step_pre_hook(
        lambda *_: gradients.update({n: w.grad.clone() for n, w in learner.weights.items()})
    )
    assert learner.step(BATCH, len(BATCH), 0.0) == pytest.approx(expected.item(), rel=1e-5)
    torch.testing.assert_close(
        gradients, {name: weight.grad for name, weight in plain.named_parameters()}, atol=1e-5, rtol=1e-3
    )


@pytest.mark.parametrize("kind", ["dense", "moe"])
def test_a_score_is_the_same_alone_and_in_a_padded_batch(toy, kind):
    logits, ours = (
        padded_logits(AutoModelForCausalLM.from_pretrained(toy / kind)).logits,
        load_model(toy / kind, torch.float32),
    )
    for row, example in enumerate(BATCH):
        yes, no = logits[row, len(example.ids) - 1, list(LABELS)].tolist()
        assert margin(ours, example.ids, LABELS) == pytest.approx(yes - no, abs=1e-5)


def test_updates_too_small_for_bf16_add_up(toy):
    learner = Learner(load_model(toy / "dense", torch.bfloat16), LABELS, torch.device("cpu"), torch.bfloat16)
    for _ in range(3):
        learner.step(BATCH, len(BATCH), 7e-6)
    assert (learner.weights["model.norm.weight"] - 1).abs().max() == pytest.approx(21e-6, rel=0.05)


def bytes_kept_for_backward(model, tokens):
    """Measured from the tensors that autograd saves, without the weights."""
    storages = {}

    def note(tensor):
        storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        logits = answer_logits(model, [CHANCE.randrange(300) for _ in range(tokens)])
    assert logits.requires_grad
    weights = {weight.untyped_storage().data_ptr() for weight in model.parameters()}
    return sum(size for address, size in storages.items() if address not in weights)


@pytest.mark.parametrize("experts", [False, True])
def test_a_row_keeps_no_more_than_the_free_memory_and_recomputes_only_what_it_must(experts, monkeypatch):
    shape = {"vocab_size": 300, "hidden_size": 64, "intermediate_size": 192, "num_hidden_layers": 12}
    shape |= {"num_attention_heads": 8, "num_key_value_heads": 2, "head_dim": 16}
    routing = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 48}
    config = Qwen3MoeConfig(**shape, **routing) if experts else Qwen3Config(**shape)
    model = answer_only(AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)).train()
    recomputation, tokens = memory.Recomputation(model, "auto"), 128
    everything = bytes_kept_for_backward(model, tokens)

    def kept_with(free_bytes):
        monkeypatch.setattr(memory, "_free_bytes", lambda device: free_bytes)
        recomputation.plan(tokens, 2)
        return bytes_kept_for_backward(model, tokens)

    assert kept_with(2 * everything) == everything
    for share in (0.9, 0.6):
        assert share / 3 < kept_with(share * everything) / everything < share and not recomputation.offloaded
    assert kept_with(everything / 50) < everything / 50 and recomputation.offloaded


@pytest.mark.parametrize(("offloaded", "tied"), [(["lm_head"], False), (["lm_head", "model.embed_tokens"], True)])
def test_a_model_with_an_offloaded_head_gives_the_same_margin(tmp_path, offloaded, tied):
    config = Qwen3Config(vocab_size=300, intermediate_size=64, tie_word_embeddings=tied, **SHAPE)
    AutoModelForCausalLM.from_config(config).save_pretrained(tmp_path)
    parts = ["model.embed_tokens", "model.layers", "model.norm", "model.rotary_emb", "lm_head"]
    places = {part: "disk" if part in offloaded else "cpu" for part in parts}
    spread = load_model(tmp_path, torch.float32, device_map=places, offload_folder=tmp_path / "offload")
    assert spread.lm_head.weight.is_meta
    expected = margin(load_model(tmp_path, torch.float32), BATCH[0].ids, LABELS)
    assert margin(spread, BATCH[0].ids, LABELS) == pytest.approx(expected, abs=1e-6)


def test_the_mask_of_a_shared_row_at_the_full_window_takes_no_memory():
    assert attention.EndAlignedMask(32_768, 262_144).untyped_storage().nbytes() == 0


def test_padding_a_row_to_a_round_length_changes_no_output_or_gradient(monkeypatch):
    monkeypatch.setattr(attention, "CUDNN_STEP_TOKENS", 16)
    parts = [torch.randn(1, heads, 21, 8, requires_grad=True) for heads in (4, 2, 2)]
    padded = attention.attend_at_round_length(*parts, scale=0.3)
    plain = torch.nn.functional.scaled_dot_product_attention(*parts, scale=0.3, is_causal=True, enable_gqa=True)
    torch.testing.assert_close(padded, plain)
    torch.testing.assert_close(*(torch.autograd.grad(output.square().sum(), parts) for output in (padded, plain)))


@pytest.mark.parametrize(
    ("has_instructions", "precision", "dtype"),
    [(True, "auto", torch.bfloat16), (False, "auto", torch.float32), (False, "bf16", torch.bfloat16)],
)
def test_the_default_precision_is_the_fast_one(monkeypatch, has_instructions, precision, dtype):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: has_instructions)
    assert training_dtype(precision, torch.device("cpu")) == dtype
