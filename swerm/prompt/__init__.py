"""The one renderer of the verifier's prompt, for counting, export, training, scoring and RL.

It reads three fields of a trajectory (task, messages, patch), so nothing else can reach a prompt.
"""

import re
from collections.abc import Callable, Iterable

from swerm.errors import UserError
from swerm.prompt import shortening
from swerm.prompt.issue import issue_text
from swerm.prompt.shortening import Parts
from swerm.records import Message, Trajectory

VERSION = 2
"""The renderer of new data sets. A manifest or a saved model keeps the one that it was made with."""
TASK_TEXTS: dict[int, Callable[[str], str]] = {1: lambda request: request, 2: issue_text}
"""By renderer: what `<rm:task>` holds of all that the user said before the agent's first turn."""
ANSWERS = {True: "YES", False: "NO"}
SYSTEM = (
    "You review the work of a software engineering agent. You are given its task, everything that it did and saw, "
    "and its final patch. Judge whether the work solves the task. Answer YES or NO."
)
USER = (
    "<rm:task>\n{task}\n</rm:task>\n\n"
    "<rm:trajectory>\n{steps}</rm:trajectory>\n\n"
    "<rm:patch>\n{patch}\n</rm:patch>\n\n"
    "Does this work solve the task? Answer YES or NO."
)
Chat = list[dict[str, str]]

_ALWAYS_ESCAPED = r"\|[^\s|]{1,40}\|>|/?rm:|/?(?:think|tool_call|tool_response)>"


def _first_characters_of(control_tokens: Iterable[str]) -> re.Pattern[str]:
    """Matches the first character of each control token and of each of our tags."""
    rests_by_first: dict[str, list[str]] = {"<": [_ALWAYS_ESCAPED]}
    for token in sorted(control_tokens):
        if not re.fullmatch(f"<(?:{_ALWAYS_ESCAPED})", token):
            rests_by_first.setdefault(token[0], []).append(re.escape(token[1:]))
    choices = [f"{re.escape(first)}(?={'|'.join(rests)})" for first, rests in rests_by_first.items()]
    return re.compile("|".join(choices))


def _chat(parts: Parts) -> Chat:
    user = USER.format(task=parts.task, steps="".join(parts.steps), patch=parts.patch)
    return [{"role": "system", "content": SYSTEM}, {"role": "user", "content": user}]


class Renderer:
    """Makes prompts in which the given control tokens, and our own tags, stay text."""

    def __init__(self, control_tokens: Iterable[str] = (), version: int = VERSION) -> None:
        if version not in TASK_TEXTS:
            raise UserError(f"This swerm has renderers up to {VERSION}, and lacks renderer {version}. Upgrade swerm.")
        self.version = version
        self._token_starts = _first_characters_of(control_tokens)

    def escape(self, text: str) -> str:
        """Puts a backslash after a control token's first character, so every tokenizer and server reads text."""
        return self._token_starts.sub(lambda found: found[0] + "\\", text)

    def _step(self, message: Message) -> str:
        if message.role != "assistant":
            return f"<rm:observation>\n{self.escape(message.content)}\n</rm:observation>\n"
        lines = [f"<rm:reasoning>\n{self.escape(message.reasoning)}\n</rm:reasoning>"] if message.reasoning else []
        if message.content:
            lines.append(self.escape(message.content))
        lines += (f"<rm:call>{self.escape(f'{call.name} {call.arguments}')}</rm:call>" for call in message.tool_calls)
        return "<rm:agent>\n" + "\n".join(lines) + "\n</rm:agent>\n"

    def _patch(self, patch: str | None) -> str:
        if patch is None:
            return "(not recorded)"
        return self.escape(patch) or "(empty)"

    def parts(self, trajectory: Trajectory) -> Parts:
        task = TASK_TEXTS[self.version](trajectory.task)
        steps = [self._step(message) for message in trajectory.messages]
        return Parts(self.escape(task), steps, self._patch(trajectory.patch))

    def render(self, trajectory: Trajectory) -> Chat:
        return _chat(self.parts(trajectory))

    def shorten(self, trajectory: Trajectory, count: Callable[[Chat], int], limit: int) -> tuple[Chat, int]:
        """A prompt of at most `limit` tokens, and its length."""
        short, length = shortening.shorten(self.parts(trajectory), lambda parts: count(_chat(parts)), limit)
        return _chat(short), length
