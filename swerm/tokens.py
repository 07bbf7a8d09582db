"""Exact token ids and counts, equal to transformers', by the fastest library that reads the vocabulary."""

import base64
import json
import re
import threading
import unicodedata
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from typing import Any, cast

from jinja2.sandbox import ImmutableSandboxedEnvironment

from swerm import prompt
from swerm.errors import UserError, require_extra
from swerm.hub import local_folder
from swerm.prompt import ANSWERS, Chat, Renderer
from swerm.records import Trajectory, fingerprint

Encode = Callable[[str], Sequence[int]]

CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
QWEN_RANKS = 151_643
QWEN_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_FILES = ["tokenizer*.json", "special_tokens_map.json", "chat_template.jinja", "config.json", "*.tiktoken"]
# transformers takes these classes' tokenizer.json as it stands. For others, it rebuilds parts of the pipeline.
_AS_SAVED = {"", "PreTrainedTokenizer", "TokenizersBackend", "Qwen2Tokenizer"}


class Uncountable(Exception):
    """The tokenizer failed on a text."""


class Tokenizer:
    """A model's vocabulary and chat template, from a Hub id, a folder, a file or the name of a tiktoken encoding."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._config: dict[str, Any] = {}
        self._lock = threading.Lock()
        self._file = None if re.fullmatch(r"\w+k_\w+", name) and not Path(name).exists() else _vocabulary_file(name)
        vocabulary = self._file.read_bytes() if self._file else name.encode()
        template, control = CHATML, []
        if self._file and self._file.suffix == ".json":
            if (config := self._file.with_name("tokenizer_config.json")).exists():
                self._config = json.loads(config.read_bytes())
            template, control = _chat_template(self._file, self._config), _control_tokens(self._file, vocabulary)
        self._template = _jinja().from_string(template)
        self._specials = {
            key: value["content"] if isinstance(value, dict) else value
            for key, value in self._config.items()
            if key.endswith("_token") and isinstance(value, str | dict)
        }
        self.renderer = Renderer(control)
        self.fingerprint = fingerprint(
            prompt.VERSION, vocabulary, template, self._class, sorted(self._specials.items())
        )

    @property
    def _class(self) -> str:
        return str(self._config.get("tokenizer_class") or "").removesuffix("Fast")

    @cached_property
    def _encode(self) -> Encode:
        if self._file is None or self._file.suffix != ".json":
            return _tiktoken(self._file or self.name)
        return _fastest(_as_transformers_reads(self._file, self._class, self._config))

    def wants_processes(self) -> bool:
        """Loads the vocabulary. gigatoken holds the interpreter's lock; the others' threads do not survive a fork."""
        return isinstance(self._encode, _Gigatoken)

    def encode(self, text: str) -> Sequence[int]:
        with self._lock:
            encode = self._encode
        try:
            return encode(text)
        except ValueError as error:
            raise Uncountable(str(error)) from error

    def text(self, chat: Chat) -> str:
        return self._template.render(messages=chat, add_generation_prompt=True, **self._specials)

    def ids(self, chat: Chat) -> Sequence[int]:
        return self.encode(self.text(chat))

    def count(self, chat: Chat) -> int:
        """The length of a row: the prompt, the generation prompt and the answer."""
        return len(self.ids(chat)) + 1

    def fit(self, trajectory: Trajectory, limit: int, length: int | None = None) -> tuple[Chat, int, bool]:
        """The prompt, its length, and whether it was shortened to fit. `length` is the full one, where known."""
        chat = self.renderer.render(trajectory)
        if (length := length or self.count(chat)) <= limit:
            return chat, length, False
        try:
            return *self.renderer.shorten(trajectory, self.count, limit), True
        except ValueError as error:
            raise UserError(f"Raise max_tokens: {error}.") from None

    @cached_property
    def label_ids(self) -> tuple[int, int]:
        """The first tokens of YES and of NO, as they follow the generation prompt."""
        return self.label_ids_after(self.text(self.renderer.render(Trajectory("", ()))))

    def label_ids_after(self, text: str) -> tuple[int, int]:
        start = list(self.encode(text))
        yes, no = (list(self.encode(text + ANSWERS[answer])) for answer in (True, False))
        if yes[: len(start)] != start or no[: len(start)] != start or yes[len(start)] == no[len(start)]:
            raise UserError(f"In {self.name}, YES and NO do not begin with tokens of their own. Use another model.")
        return int(yes[len(start)]), int(no[len(start)])


def _vocabulary_file(name: str) -> Path:
    path = local_folder(name, _FILES)
    for file in [path / "tokenizer.json", *path.glob("*.tiktoken")] if path.is_dir() else [path]:
        if file.is_file():
            return file
    raise UserError(f"{name} has no tokenizer.json and no .tiktoken file. Name the model that you will train.")


def _chat_template(file: Path, config: dict[str, Any]) -> str:
    if (own := file.with_name("chat_template.jinja")).exists():
        return own.read_text("utf-8")
    template = config.get("chat_template")
    if isinstance(template, list):
        template = {entry["name"]: entry["template"] for entry in template}.get("default")
    if not isinstance(template, str):
        raise UserError(f"{file.parent} has no chat template. Name an instruction model, or add chat_template.jinja.")
    return template


def _control_tokens(file: Path, vocabulary: bytes) -> list[str]:
    import msgspec

    try:
        added = msgspec.json.decode(msgspec.json.decode(vocabulary, type=dict[str, msgspec.Raw])["added_tokens"])
    except (msgspec.DecodeError, KeyError):
        raise UserError(f"{file} is not a tokenizer.json. Name a model's folder or Hub id.") from None
    texts = [token["content"] for token in added if token["special"] or token["content"][0] in "<["]
    return [text for text in texts if len(text) > 1]


def _jinja() -> ImmutableSandboxedEnvironment:
    def refuse(message: str) -> None:
        raise UserError(f"The model's chat template refuses the verifier's prompt: {message}")

    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.globals["raise_exception"] = refuse
    return environment


def _as_transformers_reads(file: Path, kind: str, config: dict[str, Any]) -> str:
    if kind in _AS_SAVED:
        return file.read_text("utf-8")
    if kind == "GPT2Tokenizer":  # transformers drops SmolLM2's own rule for digits.
        split = {"type": "ByteLevel", "trim_offsets": True, "use_regex": True}
        split["add_prefix_space"] = bool(config.get("add_prefix_space"))
        return json.dumps(json.loads(file.read_bytes()) | {"pre_tokenizer": split, "normalizer": None})
    require_extra("train", f"Counting with a {kind}")
    from transformers import AutoTokenizer

    return str(AutoTokenizer.from_pretrained(file.parent).backend_tokenizer.to_str())


class _Gigatoken:
    def __init__(self, definition: str) -> None:
        import gigatoken

        self._tokenizer, self._lock = gigatoken.Tokenizer.from_json(definition), threading.Lock()

    def __call__(self, text: str) -> Sequence[int]:
        with self._lock:  # Its cache admits one caller at a time.
            return cast(Sequence[int], self._tokenizer.encode(text))


def _fastest(definition: str) -> Encode:
    """Each library refuses the pipelines that it cannot run exactly."""
    with suppress(RuntimeError, ValueError):
        return _Gigatoken(definition)
    import fastokens

    @cache
    def reference() -> Any:
        import tokenizers

        tokenizer = tokenizers.Tokenizer.from_str(definition)
        tokenizer.no_truncation()
        return tokenizer

    def slowly(text: str) -> Sequence[int]:
        return cast(Sequence[int], reference().encode_batch_fast([text], add_special_tokens=False)[0].ids)

    def quickly(text: str) -> Sequence[int]:
        try:
            return memoryview(fast.encode_batch_flat([text])[0]).cast("I")
        except ValueError:  # A byte that the vocabulary lacks, as SmolLM2's does some control characters.
            return slowly(text)

    try:
        fast = fastokens.Tokenizer.from_json_str(definition)
    except (RuntimeError, ValueError):
        return slowly
    fast.no_truncation()
    return quickly


def _tiktoken(source: Path | str) -> Encode:
    import tiktoken

    if qwen := isinstance(source, Path):
        ranks = {base64.b64decode(a): int(b) for a, b in map(bytes.split, Path(source).read_bytes().splitlines())}
        if len(ranks) != QWEN_RANKS:
            raise UserError(f"{source} is not Qwen's, and does not say how to split text. Give a tokenizer.json.")
        pattern, first = QWEN_PATTERN, QWEN_RANKS
    else:
        try:
            base = tiktoken.get_encoding(str(source))
        except (ValueError, OSError) as error:
            raise UserError(f"tiktoken could not load the encoding {source}: {error}") from None
        ranks, pattern, first = base._mergeable_ranks, base._pat_str, base.n_vocab
    specials = {text: first + at for at, text in enumerate(["<|endoftext|>", "<|im_start|>", "<|im_end|>"])}
    encoding = tiktoken.Encoding("swerm", pat_str=pattern, mergeable_ranks=ranks, special_tokens=specials)
    return lambda text: encoding.encode(unicodedata.normalize("NFC", text) if qwen else text, allowed_special="all")
