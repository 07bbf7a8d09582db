"""A tiny Qwen3 with random weights and a tokenizer of its own, for the example and for tests."""

from pathlib import Path

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

from swerm import prompt
from swerm.prompt.tokens import CHATML

SHAPE = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 16}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 64}


def write_toy_model(folder: Path, texts: list[str], *, experts: bool = True, window: int = 4096) -> None:
    """`texts` teach the tokenizer its vocabulary."""
    vocabulary = Tokenizer(models.BPE())
    vocabulary.pre_tokenizer, vocabulary.decoder = (
        pre_tokenizers.ByteLevel(add_prefix_space=False),
        decoders.ByteLevel(),
    )
    trainer = trainers.BpeTrainer(
        vocab_size=1024,
        special_tokens=["<|endoftext|>", "<|im_start|>", "<|im_end|>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    vocabulary.train_from_iterator([*texts, *[prompt.SYSTEM, prompt.USER, "YES", "NO"] * 20], trainer)
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=vocabulary, eos_token="<|im_end|>", pad_token="<|endoftext|>", chat_template=CHATML
    )
    tokenizer.save_pretrained(folder)
    shape = SHAPE | {"vocab_size": len(tokenizer), "max_position_embeddings": window, "intermediate_size": 128}
    config = transformers.Qwen3MoeConfig(**shape, **EXPERTS) if experts else transformers.Qwen3Config(**shape)
    transformers.logging.disable_progress_bar()
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
