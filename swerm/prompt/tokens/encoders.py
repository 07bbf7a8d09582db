"""Turns text into token ids, with gigatoken where it reads the vocabulary exactly."""

import base64
import threading
import unicodedata
from collections.abc import Callable, Sequence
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
    try:
        return Gigatoken(definition)
    except (RuntimeError, ValueError):  # It refuses the pipelines that it cannot run exactly.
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


def _byte_level_characters() -> list[str]:
    """The 256 characters that stand for bytes in a byte-level vocabulary: printable ones as they are, then the rest."""
    printable = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
    others = range(0x100, 0x200 - len(printable))
    return list(map(chr, [*printable, *others]))


def _with_every_byte(definition: str) -> tuple[str, int]:
    """The tokenizer with a new token for each byte that it lacks, and the id of the first of those."""
    tokenizer = msgspec.json.decode(definition)
    tokens = tokenizer["model"].get("vocab")
    is_byte_level = (tokenizer.get("decoder") or {}).get("type") == "ByteLevel"
    if not is_byte_level or not isinstance(tokens, dict):
        raise ValueError("its vocabulary is not made of bytes")
    first_new_id = 1 + max([*tokens.values(), *(token["id"] for token in tokenizer["added_tokens"])])
    missing = [character for character in _byte_level_characters() if character not in tokens]
    tokens.update({character: number for number, character in enumerate(missing, first_new_id)})
    return msgspec.json.encode(tokenizer).decode(), first_new_id


class Gigatoken:
    """About 200 times as fast as `tokenizers`, with the same ids.

    It needs a token for every byte, and SmolLM2 has none for some control characters. Such a vocabulary is given
    stand-ins, and the rare text in which one turns up is left to `tokenizers`.
    """

    def __init__(self, definition: str) -> None:
        import gigatoken

        self._first_stand_in: int | None = None
        try:
            self._tokenizer = gigatoken.Tokenizer.from_json(definition)
        except (RuntimeError, ValueError):
            completed, self._first_stand_in = _with_every_byte(definition)
            self._tokenizer = gigatoken.Tokenizer.from_json(completed)
        self._reference = cache(lambda: reference_encoder(definition))
        self._lock = threading.Lock()

    def __call__(self, text: str) -> Sequence[int]:
        with self._lock:  # Its cache admits one caller at a time.
            ids = self._tokenizer.encode(text)
        if self._first_stand_in is not None and ids.max(initial=0) >= self._first_stand_in:
            return self._reference()(text)
        return cast(Sequence[int], ids)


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
