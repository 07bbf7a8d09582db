"""The one renderer of the verifier's prompt, for counting, export, training, scoring and RL.

It reads three fields of a trajectory (task, messages, patch), so nothing else can reach a prompt.
"""

import re
from collections.abc import Callable, Iterable

from swerm.records import Message, Trajectory

VERSION = 1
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
_CUT = "\n<rm:omitted/>\n"


class Renderer:
    """Makes prompts in which the given control tokens, and our own tags, stay text."""

    def __init__(self, control_tokens: Iterable[str] = ()) -> None:
        rests: dict[str, list[str]] = {"<": [_ALWAYS_ESCAPED]}
        for token in sorted(control_tokens):
            if not re.fullmatch(f"<(?:{_ALWAYS_ESCAPED})", token):
                rests.setdefault(token[0], []).append(re.escape(token[1:]))
        self._starts = re.compile("|".join(f"{re.escape(first)}(?={'|'.join(rest)})" for first, rest in rests.items()))

    def escape(self, text: str) -> str:
        """Puts a backslash after a control token's first character, so every tokenizer and server reads text."""
        return self._starts.sub(lambda found: found[0] + "\\", text)

    def _step(self, message: Message) -> str:
        if message.role != "assistant":
            return f"<rm:observation>\n{self.escape(message.content)}\n</rm:observation>\n"
        lines = [f"<rm:reasoning>\n{self.escape(message.reasoning)}\n</rm:reasoning>"] if message.reasoning else []
        if message.content:
            lines.append(self.escape(message.content))
        lines += (f"<rm:call>{self.escape(f'{call.name} {call.arguments}')}</rm:call>" for call in message.tool_calls)
        return "<rm:agent>\n" + "\n".join(lines) + "\n</rm:agent>\n"

    def parts(self, trajectory: Trajectory) -> tuple[str, list[str], str]:
        """The task, the steps and the patch, as they stand in a prompt."""
        patch = "(not recorded)" if trajectory.patch is None else self.escape(trajectory.patch) or "(empty)"
        return self.escape(trajectory.task), [self._step(message) for message in trajectory.messages], patch

    def _chat(self, task: str, steps: list[str], patch: str) -> Chat:
        user = USER.format(task=task, steps="".join(steps), patch=patch)
        return [{"role": "system", "content": SYSTEM}, {"role": "user", "content": user}]

    def render(self, trajectory: Trajectory) -> Chat:
        return self._chat(*self.parts(trajectory))

    def shorten(self, trajectory: Trajectory, count: Callable[[Chat], int], limit: int) -> tuple[Chat, int]:
        """A prompt of at most `limit` tokens, and its length. Middle steps go first, then the middle of the patch
        (down to half of the room), then the middle of the task."""
        task, steps, patch = self.parts(trajectory)
        frame = count(self._chat(_CUT, [_CUT], _CUT))
        if frame >= limit:
            raise ValueError(f"a window of {limit} tokens cannot hold the {frame} of an empty prompt")
        room = min(len(task) + len(patch) + sum(map(len, steps)), 5 * (limit - frame))
        while True:
            short_patch = _cut_middle(patch, max(room - len(task), room // 2))
            short_task = _cut_middle(task, room - min(len(short_patch), room))
            chat = self._chat(short_task, _cut_steps(steps, room - len(task) - len(patch)), short_patch)
            if (length := count(chat)) <= limit or room == 0:
                return chat, length
            room = int(room * 0.99 * (limit - frame) / (length - frame))


def _cut_middle(text: str, room: int) -> str:
    return text if len(text) <= room else text[: room // 2] + _CUT + text[len(text) - room // 2 :]


def _cut_steps(steps: list[str], room: int) -> list[str]:
    """Keeps steps from both ends in turn, the last first, until neither end's next step fits."""
    head, tail, before = 0, len(steps), None
    while before != (head, tail):
        before = head, tail
        if head < tail and len(steps[tail - 1]) <= room:
            tail -= 1
            room -= len(steps[tail])
        if head < tail and len(steps[head]) <= room:
            room -= len(steps[head])
            head += 1
    return steps if head == tail else [*steps[:head], _CUT.lstrip(), *steps[tail:]]
