"""Any OpenAI-compatible chat endpoint that gives log-probabilities, such as llama.cpp's.

Such a server takes messages, applies its own chat template, and lists only the likeliest first tokens.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import urlsplit

import numpy as np

from swerm.errors import UserError
from swerm.prompt import Chat
from swerm.records import fingerprint
from swerm.verifiers.remote.connection import Refused
from swerm.verifiers.remote.server import Server, checked_margin, is_logprob, reading_reply

USUAL_LIST = 20
"""The most tokens that OpenAI's protocol lists."""
SHORT_LIST = 5
"""The limit of some hosts."""
LONG_LIST = 5000
"""llama.cpp has no limit. It is asked for this many where a label is not among the usual ones."""
TEMPLATE_TOKENS = 32
"""By how much the server's chat template may differ from ours."""

_OPENS_THOUGHTS = re.compile(r"\s*[<\[].*(think|thought|channel).*[>\]]\s*", re.IGNORECASE)
_PADDING = " 1 2 3 4 5 6 7 8"


@dataclass(frozen=True)
class Reply:
    tokens_read: int | None
    """None where the server does not say."""
    likeliest: list[tuple[str, object]]
    """The first tokens that the server lists, with their log-probabilities."""
    thinks_first: bool


class ChatServer(Server):
    reads_token_ids = False
    models_route = "/models"
    _list_size = USUAL_LIST
    _longest_uncut = 0
    """The most tokens that the server was shown to read without cutting a prompt."""

    @staticmethod
    def root_of(address: str) -> str:
        """An address with a path is a base URL as OpenAI's clients take it, which need not end in /v1."""
        if not urlsplit(address).path:
            return f"{address}/v1"
        return address.removesuffix("/chat/completions")

    @property
    def listed_models(self) -> list[str]:
        return [listed.name for listed in self.listed]

    def stated_window(self) -> int | None:
        """llama.cpp, vLLM and others each list it under a name of their own."""
        details = self.served.card | (self.served.card.get("meta") or {})
        stated = (details.get(name) for name in ("n_ctx", "max_model_len", "context_length"))
        return next((tokens for tokens in stated if isinstance(tokens, int) and tokens > 0), None)

    def window(self, native: int) -> int:
        return min(native, self.stated_window() or native) - TEMPLATE_TOKENS

    def identity(self) -> str:
        weights = [self.served.card.get("root"), (self.served.card.get("meta") or {}).get("size")]
        return fingerprint("chat", self.endpoint, self.served.name, weights)

    def _ask(self, chat: Chat, list_size: int) -> Reply:
        body = {
            "model": self.served.name,
            "messages": chat,
            "max_tokens": 1,
            "temperature": 0,
            "logprobs": True,
            "top_logprobs": list_size,
        }
        reply = self.connection.request("/chat/completions", body)
        with reading_reply(self.endpoint):
            choice = reply["choices"][0]
            message = choice.get("message") or {}
            first = choice["logprobs"]["content"][0]
            has_thoughts = message.get("reasoning_content") or message.get("reasoning")
            return Reply(
                tokens_read=int((reply.get("usage") or {}).get("prompt_tokens") or 0) or None,
                likeliest=[(str(entry["token"]), entry["logprob"]) for entry in first["top_logprobs"]],
                thinks_first=bool(has_thoughts or _OPENS_THOUGHTS.fullmatch(first["token"])),
            )

    def _ask_for_usual_list(self, chat: Chat) -> Reply:
        list_size = self._list_size
        try:
            return self._ask(chat, list_size)
        except Refused:
            if list_size == SHORT_LIST:
                raise
        reply = self._ask(chat, SHORT_LIST)
        self._list_size = SHORT_LIST
        return reply

    def _label_logprobs(self, reply: Reply) -> list[float] | None:
        """Of YES and of NO. None if one is not listed, since its probability is then not known."""
        found = [
            [value for token, value in reply.likeliest if token in spellings and is_logprob(value)]
            for spellings in self.model.label_texts
        ]
        return [float(np.logaddexp.reduce(values)) for values in found] if all(found) else None

    def _refuse_if_cut(self, chat: Chat, read: int, expected: int) -> None:
        """Some servers cut a long prompt without a word. A low count may also come from another tokenizer.

        To tell which, the prompt is sent again with a few more tokens. If it was cut, the count does not grow.
        """
        is_plausible = read <= self._longest_uncut and read >= expected / 2
        if read >= expected - TEMPLATE_TOKENS or is_plausible:
            return
        longer = [*chat[:-1], chat[-1] | {"content": chat[-1]["content"] + _PADDING}]
        with suppress(Refused):  # A server that refuses a longer prompt does not cut them.
            if (self._ask(longer, 1).tokens_read or 0) <= read:
                raise UserError(
                    f"{self.endpoint} read only {read:,} tokens of a longer prompt. "
                    "Turn its truncation off, or lower --max-tokens."
                )
        self._longest_uncut = max(self._longest_uncut, read)

    def judge(self, chat: Chat, expected_tokens: int) -> tuple[float, int | None]:
        """The margin, and how many tokens the server says that it read."""
        reply = self._ask_for_usual_list(chat)
        if reply.thinks_first:
            raise UserError(f"The model at {self.endpoint} thinks before it answers. Turn that off on the server.")
        if reply.tokens_read is not None:
            self._refuse_if_cut(chat, reply.tokens_read, expected_tokens)
        logprobs = self._label_logprobs(reply)
        if logprobs is None:
            with suppress(Refused):
                logprobs = self._label_logprobs(self._ask(chat, LONG_LIST))
        if logprobs is None:
            raise UserError(
                f"{self.endpoint} did not list both YES and NO among its likeliest first tokens. "
                "Let it list more (--max-logprobs in vLLM), or use a model that answers with one word."
            )
        yes, no = logprobs
        return checked_margin(yes, no, self.endpoint), reply.tokens_read

    def margin(self, chat: Chat, ids: Sequence[int]) -> float:
        margin, _ = self.judge(chat, len(ids))
        return margin
