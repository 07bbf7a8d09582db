"""Exact token ids and counts, equal to transformers'."""

import threading
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property

from swerm.errors import UserError
from swerm.prompt import ANSWERS, VERSION, Chat, Renderer
from swerm.prompt.tokens.chat import CHAT_FORMAT, CHAT_FORMATS, PROBE, TemplateRefused
from swerm.prompt.tokens.encoders import Encode, Gigatoken, load_encoder
from swerm.prompt.tokens.vocabulary import CHATML, read_vocabulary
from swerm.records import Trajectory, fingerprint

__all__ = ["CHATML", "CHAT_FORMAT", "Tokenizer", "Uncountable"]


class Uncountable(Exception):
    """The tokenizer failed on a text."""


def _with_renderer(counter: str, renderer: int) -> str:
    """The first renderer adds nothing to a fingerprint, so its manifests and stored counts stay valid."""
    return counter if renderer == 1 else fingerprint(counter, "renderer", renderer)


class Tokenizer:
    """A model's vocabulary and chat template, from a Hub id, a folder, a file or the name of a tiktoken encoding.

    `chat_format` says how the template is applied, and `renderer` which version of the prompt is made. A saved model
    or a manifest asks for those that it was made with.
    """

    def __init__(self, name: str, chat_format: int = CHAT_FORMAT, renderer: int = VERSION) -> None:
        if chat_format not in CHAT_FORMATS:
            raise UserError(
                f"{name} was trained with chat format {chat_format}, which this swerm lacks. Upgrade swerm."
            )
        self.name = name
        self.chat_format = chat_format
        self._vocabulary = read_vocabulary(name)
        self._chat = CHAT_FORMATS[chat_format](self._vocabulary)
        self._lock = threading.Lock()
        self.renderer = Renderer(self._vocabulary.control_tokens, renderer)
        self.fingerprint = self._fingerprint()

    def _fingerprint(self) -> str:
        """Formats that give the same text have the same fingerprint, so that stored counts stay valid."""
        text = self.text(PROBE)
        try:
            first_text = CHAT_FORMATS[1](self._vocabulary).text(PROBE)
        except TemplateRefused:
            first_text = None
        files = self._vocabulary.fingerprint
        of_chat = files if text == first_text else fingerprint(files, text)
        return _with_renderer(of_chat, self.renderer.version)

    @classmethod
    def as_counted(cls, name: str, counter: str, renderer: int = VERSION) -> "Tokenizer":
        """The tokenizer in the chat format that has the fingerprint `counter`, or else in today's."""
        with suppress(TemplateRefused):
            current = cls(name, CHAT_FORMAT, renderer)
            if current.fingerprint == counter:
                return current
        in_first_format = _with_renderer(read_vocabulary(name).fingerprint, renderer)
        return cls(name, 1 if in_first_format == counter else CHAT_FORMAT, renderer)

    @cached_property
    def _encode(self) -> Encode:
        return load_encoder(self._vocabulary)

    def wants_processes(self) -> bool:
        """Whether to count in forked processes, and not in threads. Asking loads the vocabulary.

        gigatoken holds the interpreter's lock, so threads gain nothing. The other libraries release it, and have
        threads of their own, which do not survive a fork.
        """
        return isinstance(self._encode, Gigatoken)

    def encode(self, text: str) -> Sequence[int]:
        with self._lock:
            encode = self._encode
        try:
            return encode(text)
        except ValueError as error:
            raise Uncountable(str(error)) from error

    def text(self, chat: Chat) -> str:
        """All that the model reads before it answers."""
        return self._chat.text(chat)

    def ids(self, chat: Chat) -> Sequence[int]:
        return self.encode(self.text(chat))

    def count(self, chat: Chat) -> int:
        """The length of a row: the text before the answer, and the answer."""
        return len(self.ids(chat)) + 1

    def fit(self, trajectory: Trajectory, limit: int, length: int | None = None) -> tuple[Chat, int, bool]:
        """The prompt, its length, and whether it was shortened to fit. `length` is the full one, where known."""
        chat = self.renderer.render(trajectory)
        length = length or self.count(chat)
        if length <= limit:
            return chat, length, False
        try:
            return *self.renderer.shorten(trajectory, self.count, limit), True
        except ValueError as error:
            raise UserError(f"Raise max_tokens: {error}.") from None

    @cached_property
    def label_ids(self) -> tuple[int, int]:
        """The first tokens of YES and of NO, as they follow the prompt."""
        return self.label_ids_after(self.text(self.renderer.render(Trajectory("", ()))))

    def label_ids_after(self, text: str) -> tuple[int, int]:
        start = list(self.encode(text))
        yes, no = (list(self.encode(text + ANSWERS[answer])) for answer in (True, False))
        if yes[: len(start)] != start or no[: len(start)] != start or yes[len(start)] == no[len(start)]:
            raise UserError(f"In {self.name}, YES and NO do not begin with tokens of their own. Use another model.")
        return int(yes[len(start)]), int(no[len(start)])
