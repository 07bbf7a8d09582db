"""Applies a model's chat template, up to the place where the model answers."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from os.path import commonprefix
from typing import Protocol

from swerm.errors import UserError
from swerm.prompt import SYSTEM, Chat
from swerm.prompt.tokens.dialect import compile_as_transformers, plain_jinja
from swerm.prompt.tokens.vocabulary import Vocabulary, named_tokens

_QUESTION = "SwermQuestion"
_ANSWER = "SwermAnswer"
PROBE = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": f"<a>\n\n 'é' & \"b\"\n{_QUESTION}"}]
"""A chat that shows what a template does. It has the characters that filters treat differently."""

# The text that opens a block of reasoning, and the text that leads from there to the answer.
THINK_BLOCKS = {
    "<think>": "</think>",
    "<thinking>": "</thinking>",
    "<thought>": "</thought>",
    "<seed:think>": "</seed:think>",
    "[THINK]": "[/THINK]",
    "<|START_THINKING|>": "<|END_THINKING|>",
    "<|channel>thought": "<channel|>",
    "<|channel|>analysis<|message|>": "<|end|><|start|>assistant<|channel|>final<|message|>",
}
_SPEAKS_OF_THINKING = re.compile("think|thought|reason|analysis", re.IGNORECASE)


class TemplateRefused(UserError):
    """A chat template cannot give the verifier's prompt."""

    def __init__(self, name: str, reason: str) -> None:
        super().__init__(
            f"The chat template of {name} cannot give the verifier's prompt: {reason}. "
            "Use another model, or put another chat_template.jinja in a copy of its folder."
        )
        self.reason = reason


@contextmanager
def _running_template(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # A template is a program, and can raise anything.
        raise TemplateRefused(name, str(error).rstrip(".") or type(error).__name__) from None


class ChatFormat(Protocol):
    def text(self, chat: Chat) -> str:
        """All that the model reads before it answers."""


class AfterGenerationPrompt:
    """Format 1, in which some saved models and manifests were made: plain Jinja, and thinking left as it is."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._name = vocabulary.name
        self._tokens = named_tokens(vocabulary.config)
        with _running_template(self._name):
            self._template = plain_jinja().from_string(vocabulary.template)

    def text(self, chat: Chat) -> str:
        with _running_template(self._name):
            return self._template.render(messages=chat, add_generation_prompt=True, **self._tokens)


class AtTheAnswer:
    """Format 2: transformers' text with thinking turned off, and then whatever still stands before an answer."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._name = vocabulary.name
        self._tokens = vocabulary.special_tokens()
        with _running_template(self._name):
            self._template = compile_as_transformers(vocabulary.template)
        self._lead_in = self._find_lead_in()

    def text(self, chat: Chat) -> str:
        return self._render(chat, add_generation_prompt=True) + self._lead_in

    def _render(self, chat: Chat, *, add_generation_prompt: bool) -> str:
        with _running_template(self._name):
            return self._template.render(
                messages=chat, add_generation_prompt=add_generation_prompt, enable_thinking=False, **self._tokens
            )

    def _find_lead_in(self) -> str:
        """The text between the generation prompt and the answer, such as an empty think block or a channel's name."""
        _, question, opening = self._render(PROBE, add_generation_prompt=True).rpartition(_QUESTION)
        if not question:
            raise TemplateRefused(self._name, "it leaves out the text of the user's message")
        finished = self._opening_of_finished_turn()
        lead_in = finished.removeprefix(opening) if finished.startswith(opening) else ""
        # A space before the answer is part of the answer's first token.
        lead_in = lead_in.rstrip(" ")
        lead_in += _end_of_open_block(opening + lead_in)
        # A finished turn is not inside a think block, so only text that it lacks can open one of an unknown kind.
        shared = commonprefix([opening + lead_in, finished])  # noqa: RUF071
        extra = (opening + lead_in).removeprefix(shared)
        if _SPEAKS_OF_THINKING.search(extra) and not extra.rstrip().endswith(tuple(THINK_BLOCKS.values())):
            raise TemplateRefused(self._name, f"it starts to think with {extra!r}, and shows no way to stop")
        return lead_in

    def _opening_of_finished_turn(self) -> str:
        """What the template puts between a question and an answer that has no reasoning."""
        try:
            text = self._render([*PROBE, {"role": "assistant", "content": _ANSWER}], add_generation_prompt=False)
        except TemplateRefused:  # Some templates take only chats that end with the user's turn.
            return ""
        before_answer, answer, _ = text.rpartition(_QUESTION)[2].partition(_ANSWER)
        return before_answer if answer else ""


def _end_of_open_block(opening: str) -> str:
    for start, end in THINK_BLOCKS.items():
        _, found, inside = opening.rpartition(start)
        if found and end not in inside:
            # Models that start a block on a line of its own also end it on one, and leave a blank line after it.
            return f"\n{end}\n\n" if start.endswith(">") and inside.endswith("\n") else end
    return ""


CHAT_FORMATS: dict[int, Callable[[Vocabulary], ChatFormat]] = {1: AfterGenerationPrompt, 2: AtTheAnswer}
CHAT_FORMAT = 2
