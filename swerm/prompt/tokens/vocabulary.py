"""Reads a tokenizer's files."""

import json
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from swerm.errors import UserError
from swerm.records import fingerprint
from swerm.support.hub import local_folder

CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
_FILES = ["tokenizer*.json", "special_tokens_map.json", "chat_template.jinja", "config.json", "*.tiktoken"]


@dataclass(frozen=True)
class Vocabulary:
    name: str
    file: Path | None
    """A tokenizer.json or a .tiktoken file. None for an encoding that tiktoken knows by name."""
    fingerprint: str
    """Of the files."""
    template: str = CHATML
    config: dict[str, Any] = field(default_factory=dict, hash=False)
    control_tokens: tuple[str, ...] = ()

    def special_tokens(self) -> dict[str, str]:
        """As transformers finds them. Older tokenizers keep them in a file of their own."""
        if self.file is None or self.file.suffix != ".json" or "added_tokens_decoder" in self.config:
            return named_tokens(self.config)
        return named_tokens(self.config | _read_settings(self.file.with_name("special_tokens_map.json")))


def named_tokens(config: dict[str, Any]) -> dict[str, str]:
    """The tokens that a template may use by name, such as `bos_token`."""
    return {
        key: value["content"] if isinstance(value, dict) else value
        for key, value in config.items()
        if key.endswith("_token") and isinstance(value, str | dict)
    }


def tokenizer_class(config: dict[str, Any]) -> str:
    return str(config.get("tokenizer_class") or "").removesuffix("Fast")


def read_vocabulary(name: str) -> Vocabulary:
    if re.fullmatch(r"\w+k_\w+", name) and not Path(name).exists():
        return Vocabulary(name, None, _fingerprint(name.encode(), CHATML, {}))
    file = _find(name)
    content = file.read_bytes()
    if file.suffix != ".json":
        return Vocabulary(name, file, _fingerprint(content, CHATML, {}))
    control_tokens = _control_tokens(file, content)
    config = _read_settings(file.with_name("tokenizer_config.json"))
    template = _chat_template(file, config)
    return Vocabulary(name, file, _fingerprint(content, template, config), template, config, control_tokens)


def _fingerprint(content: bytes, template: str, config: dict[str, Any]) -> str:
    """Manifests and stores hold this hash. It begins with the number of the first renderer, which they rely on."""
    return fingerprint(1, content, template, tokenizer_class(config), sorted(named_tokens(config).items()))


def _find(name: str) -> Path:
    path = local_folder(name, _FILES)
    candidates = [path / "tokenizer.json", *path.glob("*.tiktoken")] if path.is_dir() else [path]
    for file in candidates:
        if file.is_file():
            return file
    raise UserError(f"{name} has no tokenizer.json and no .tiktoken file. Name the model that you will train.")


def _read_settings(file: Path) -> dict[str, Any]:
    if not file.exists():
        return {}
    try:
        return dict(json.loads(file.read_bytes()))
    except (ValueError, TypeError) as error:
        raise UserError(f"{file} is not a JSON object ({error}). Download the model again.") from None


def _chat_template(file: Path, config: dict[str, Any]) -> str:
    own_file = file.with_name("chat_template.jinja")
    if own_file.exists():
        return own_file.read_text("utf-8")
    template = config.get("chat_template")
    if isinstance(template, list):
        template = {entry["name"]: entry["template"] for entry in template}.get("default")
    if not isinstance(template, str):
        raise UserError(f"{file.parent} has no chat template. Name an instruction model, or add chat_template.jinja.")
    return template


def _control_tokens(file: Path, content: bytes) -> tuple[str, ...]:
    try:
        sections = msgspec.json.decode(content, type=dict[str, msgspec.Raw])
        added = msgspec.json.decode(sections["added_tokens"])
    except (msgspec.DecodeError, ValueError, KeyError):
        raise UserError(f"{file} is not a tokenizer.json. Name a model's folder or Hub id.") from None
    texts = [token["content"] for token in added if token["special"] or token["content"][0] in "<["]
    return tuple(text for text in texts if len(text) > 1)
