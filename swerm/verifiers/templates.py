"""The prompt that a language model is asked with: our own, or another verifier's from a user's Jinja template."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

from jinja2 import StrictUndefined, TemplateError
from jinja2.sandbox import SandboxedEnvironment

from swerm.errors import UserError
from swerm.prompt import Chat, Renderer
from swerm.prompt.shortening import drop_middle_steps
from swerm.records import Message, Trajectory

EMPTY_ATTEMPT = Trajectory("", ())


@dataclass(frozen=True)
class Prompt:
    chat: Chat
    answer_prefix: str = ""
    """The start of the model's answer, which YES or NO follows."""


Count = Callable[[Prompt], int]
"""The tokens of a prompt and its answer."""


class Template(Protocol):
    source: str | None
    """The text of a user's template."""

    def render(self, trajectory: Trajectory) -> Prompt: ...

    def shorten(self, trajectory: Trajectory, count: Count, limit: int) -> Prompt: ...


class OwnTemplate:
    source: str | None = None

    def __init__(self, renderer: Renderer) -> None:
        self._renderer = renderer

    def render(self, trajectory: Trajectory) -> Prompt:
        return Prompt(self._renderer.render(trajectory))

    def shorten(self, trajectory: Trajectory, count: Count, limit: int) -> Prompt:
        try:
            chat, _ = self._renderer.shorten(trajectory, lambda chat: count(Prompt(chat)), limit)
        except ValueError as error:
            raise UserError(f"Raise max_tokens: {error}.") from None
        return Prompt(chat)


class JinjaTemplate:
    """The template's output is the user message. It may set `system`, and an `answer_prefix` for YES or NO."""

    source: str | None

    def __init__(self, path: Path, renderer: Renderer) -> None:
        self._path, self._escape = path, renderer.escape
        try:
            self.source = path.read_text("utf-8-sig")
            self._template = SandboxedEnvironment(undefined=StrictUndefined).from_string(self.source)
        except (OSError, ValueError, TemplateError) as error:
            raise UserError(f"{path} is not a Jinja template: {error}") from None

    def _message(self, message: Message) -> dict[str, object]:
        escape = self._escape
        calls = [{"name": escape(call.name), "arguments": escape(call.arguments)} for call in message.tool_calls]
        return {
            "role": message.role,
            "content": escape(message.content),
            "reasoning": escape(message.reasoning),
            "tool_calls": calls,
        }

    def render(self, trajectory: Trajectory) -> Prompt:
        values = {
            "task": self._escape(trajectory.task),
            "messages": [self._message(message) for message in trajectory.messages],
            "patch": self._escape(trajectory.patch or ""),
        }
        try:
            module = self._template.make_module(values)
        except Exception as error:  # A template is the user's code, and can raise anything.
            raise UserError(f"{self._path}: {error}. A template is given task, messages and patch.") from None
        chat = [{"role": "system", "content": module.system}] if hasattr(module, "system") else []
        chat.append({"role": "user", "content": str(module).strip()})
        return Prompt(chat, str(getattr(module, "answer_prefix", "")))

    def shorten(self, trajectory: Trajectory, count: Count, limit: int) -> Prompt:
        """Leaves out middle steps until the prompt fits."""

        def with_steps(steps: tuple[Message, ...]) -> Prompt:
            return self.render(replace(trajectory, messages=steps))

        kept, length = drop_middle_steps(trajectory.messages, lambda steps: count(with_steps(steps)), limit)
        if length > limit:
            raise UserError(
                f"With no step at all, the template's prompt has {length - 1:,} tokens. Raise --max-tokens."
            )
        return with_steps(kept)


def load_template(path: Path | None, renderer: Renderer) -> Template:
    return JinjaTemplate(Path(path), renderer) if path else OwnTemplate(renderer)


def fitted_prompt(template: Template, trajectory: Trajectory, count: Count, limit: int) -> tuple[Prompt, int]:
    """A prompt of at most `limit` tokens, and the length that it has with nothing left out."""
    whole = template.render(trajectory)
    full_length = count(whole)
    if full_length <= limit:
        return whole, full_length
    return template.shorten(trajectory, count, limit), full_length


def refuse_answer_prefix(template: Template) -> None:
    """For a server that takes only messages."""
    if template.render(EMPTY_ATTEMPT).answer_prefix:
        raise UserError("A chat endpoint cannot begin an answer with the template's answer_prefix. Use vllm or sglang.")
