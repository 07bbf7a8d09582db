"""Another verifier's prompt, from a user's Jinja template, so that it can be scored as a baseline."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from jinja2 import StrictUndefined, TemplateError
from jinja2.sandbox import SandboxedEnvironment

from swerm.errors import UserError
from swerm.prompt.shortening import drop_middle_steps
from swerm.prompt.tokens import Tokenizer
from swerm.records import Message, Trajectory


class PromptTemplate:
    """The template's output is the user message. It may set `system`, and an `answer_prefix` for YES or NO."""

    def __init__(self, path: Path, tokenizer: Tokenizer) -> None:
        self._path, self._tokenizer = path, tokenizer
        try:
            self.source = path.read_text("utf-8-sig")
            self._template = SandboxedEnvironment(undefined=StrictUndefined).from_string(self.source)
        except (OSError, ValueError, TemplateError) as error:
            raise UserError(f"{path} is not a Jinja template: {error}") from None
        self.label_ids = tokenizer.label_ids_after(self._text(Trajectory("", ())))

    def _message(self, message: Message) -> dict[str, object]:
        escape = self._tokenizer.renderer.escape
        calls = [{"name": escape(call.name), "arguments": escape(call.arguments)} for call in message.tool_calls]
        return {
            "role": message.role,
            "content": escape(message.content),
            "reasoning": escape(message.reasoning),
            "tool_calls": calls,
        }

    def _text(self, trajectory: Trajectory) -> str:
        escape = self._tokenizer.renderer.escape
        messages = [self._message(message) for message in trajectory.messages]
        try:
            values = {"task": escape(trajectory.task), "messages": messages, "patch": escape(trajectory.patch or "")}
            module = self._template.make_module(values)
        except Exception as error:  # A template is the user's code, and can raise anything.
            raise UserError(f"{self._path}: {error}. A template is given task, messages and patch.") from None
        chat = [{"role": "system", "content": module.system}] if hasattr(module, "system") else []
        chat.append({"role": "user", "content": str(module).strip()})
        return self._tokenizer.text(chat) + str(getattr(module, "answer_prefix", ""))

    def fit_ids(self, trajectory: Trajectory, limit: int) -> tuple[Sequence[int], int]:
        """Leaves out middle steps until the prompt fits. Also gives the row's length with every step."""

        @cache
        def ids_with(steps: tuple[Message, ...]) -> Sequence[int]:
            return self._tokenizer.encode(self._text(replace(trajectory, messages=steps)))

        kept, length = drop_middle_steps(trajectory.messages, lambda steps: len(ids_with(steps)) + 1, limit)
        if length > limit:
            raise UserError(
                f"With no step at all, the template's prompt has {length - 1:,} tokens. Raise --max-tokens."
            )
        return ids_with(kept), len(ids_with(trajectory.messages)) + 1
