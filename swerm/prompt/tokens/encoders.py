"""Turns text into token ids, with the fastest library that reads the vocabulary exactly."""

import base64
import threading
import unicodedata
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, cast

import msgspec

from swerm.errors import UserError, require_extra
from swerm.prompt.tokens.vocabulary import Vocabulary, tokenizer_class

Encode = Callable[[str], Sequence[int]]

QWEN_RANKS = 151_643
QWEN_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
# transformers takes these classes' tokenizer.json as it stands. For others, it rebuilds parts of the pipeline.
_AS_SAVED = {"", "PreTrainedTokenizer", "TokenizersBackend", "Qwen2Tokenizer"}


@lru_cache(maxsize=1)
def load_encoder(vocabulary: Vocabulary) -> Encode:
    """The last one is kept, since the stages of a run ask for the same vocabulary, and loading it takes a second."""
    if vocabulary.file is None:
        return _named_encoding(vocabulary.name)
    if vocabulary.file.suffix != ".json":
        return _qwen_encoding(vocabulary.file)
    definition = _as_transformers_reads(vocabulary.file, vocabulary.config)
    # Each library refuses the pipelines that it cannot run exactly.
    for library in (Gigatoken, _fastokens):
        with suppress(RuntimeError, ValueError):
            return library(definition)
    return reference_encoder(definition)


def _as_transformers_reads(file: Path, config: dict[str, Any]) -> str:
    """The text of a tokenizer.json that neither cuts nor pads."""
    kind = tokenizer_class(config)
    changes: dict[str, Any] = {"truncation": None, "padding": None}
    if kind in _AS_SAVED:
        definition = file.read_text("utf-8")
    elif kind == "GPT2Tokenizer":  # transformers drops SmolLM2's own rule for digits.
        definition = file.read_text("utf-8")
        split = {"type": "ByteLevel", "trim_offsets": True, "use_regex": True}
        changes["pre_tokenizer"] = split | {"add_prefix_space": bool(config.get("add_prefix_space"))}
        changes["normalizer"] = None
    else:
        require_extra("train", f"Counting with a {kind}")
        from transformers import AutoTokenizer

        definition = AutoTokenizer.from_pretrained(file.parent).backend_tokenizer.to_str()
    sections = msgspec.json.decode(definition, type=dict[str, msgspec.Raw])
    return msgspec.json.encode(sections | changes).decode()


class Gigatoken:
    def __init__(self, definition: str) -> None:
        import gigatoken

        self._tokenizer = gigatoken.Tokenizer.from_json(definition)
        self._lock = threading.Lock()

    def __call__(self, text: str) -> Sequence[int]:
        with self._lock:  # Its cache admits one caller at a time.
            return cast(Sequence[int], self._tokenizer.encode(text))


def _fastokens(definition: str) -> Encode:
    import fastokens

    tokenizer = fastokens.Tokenizer.from_json_str(definition)
    reference = cache(lambda: reference_encoder(definition))

    def encode(text: str) -> Sequence[int]:
        try:
            return memoryview(tokenizer.encode_batch_flat([text])[0]).cast("I")
        except ValueError:  # The vocabulary lacks a byte, as SmolLM2's does some control characters.
            return reference()(text)

    return encode


def reference_encoder(definition: str) -> Encode:
    """The library that transformers uses. transformers pins version 0, and a plain install gets version 1."""
    import tokenizers

    tokenizer: Any = tokenizers.Tokenizer.from_str(definition)
    if tokenizers.__version__.startswith("0."):
        return lambda text: tokenizer.encode_batch_fast([text], add_special_tokens=False)[0].ids
    compiled = tokenizer.compile()
    return lambda text: compiled.encode(text, add_special_tokens=False).ids


def _named_encoding(name: str) -> Encode:
    import tiktoken

    try:
        base = tiktoken.get_encoding(name)
    except (ValueError, OSError) as error:
        raise UserError(f"tiktoken could not load the encoding {name}: {error}") from None
    return _with_chatml_tokens(base._mergeable_ranks, base._pat_str, base.n_vocab)


def _qwen_encoding(file: Path) -> Encode:
    lines = map(bytes.split, file.read_bytes().splitlines())
    try:
        ranks = {base64.b64decode(token): int(rank) for token, rank in lines}
    except ValueError:
        raise UserError(f"{file} is not a vocabulary. Name a model's folder or Hub id.") from None
    if len(ranks) != QWEN_RANKS:
        raise UserError(f"{file} is not Qwen's, and does not say how to split text. Give a tokenizer.json.")
    encode = _with_chatml_tokens(ranks, QWEN_PATTERN, QWEN_RANKS)
    return lambda text: encode(unicodedata.normalize("NFC", text))


def _with_chatml_tokens(ranks: dict[bytes, int], pattern: str, first_free_id: int) -> Encode:
    import tiktoken

    names = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
    specials = {name: number for number, name in enumerate(names, first_free_id)}
    encoding = tiktoken.Encoding("swerm", pat_str=pattern, mergeable_ranks=ranks, special_tokens=specials)
    return lambda text: encoding.encode(text, allowed_special="all")
