"""Makes a prompt fit a window. Manifests and saved models depend on exactly where these functions cut."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

OMITTED = "\n<rm:omitted/>\n"
_MOST_CHARACTERS_A_TOKEN = 5
"""The first try keeps this much text. Real trajectories have fewer characters a token, so it is not too little."""
_AIM = 0.99
"""Each later try aims a little below the limit, so that few tries are needed."""

Prompt = TypeVar("Prompt")
Step = TypeVar("Step")


@dataclass(frozen=True, slots=True)
class Parts:
    """The task, the steps and the patch, as they stand in a prompt."""

    task: str
    steps: list[str]
    patch: str


def _first_that_fits(
    cut_to: Callable[[int], Prompt],
    count: Callable[[Prompt], int],
    limit: int,
    room: int,
    less_room: Callable[[int, int], int],
) -> tuple[Prompt, int]:
    """Cuts to less and less room, until the prompt fits or no room is left. Returns it with its length in tokens.

    Token counts do not add up across pieces of text, so each try is counted whole.
    """
    while True:
        prompt = cut_to(room)
        length = count(prompt)
        if length <= limit or room == 0:
            return prompt, length
        room = less_room(room, length)


def shorten(parts: Parts, count: Callable[[Parts], int], limit: int) -> tuple[Parts, int]:
    """For our own prompt: parts that take at most `limit` tokens, and their length. Each cut is marked."""
    frame = count(Parts(OMITTED, [OMITTED], OMITTED))
    if frame >= limit:
        raise ValueError(f"a window of {limit} tokens cannot hold the {frame} of an empty prompt")
    characters = len(parts.task) + len(parts.patch) + sum(map(len, parts.steps))
    return _first_that_fits(
        lambda room: _cut_parts(parts, room),
        count,
        limit,
        room=min(characters, _MOST_CHARACTERS_A_TOKEN * (limit - frame)),
        less_room=lambda room, length: int(room * _AIM * (limit - frame) / (length - frame)),
    )


def drop_middle_steps(
    steps: tuple[Step, ...], count: Callable[[tuple[Step, ...]], int], limit: int
) -> tuple[tuple[Step, ...], int]:
    """For another verifier's prompt, which has no mark for a cut: the steps to keep, and the length with them.

    The length is still over the limit if the prompt is too long with no step at all.
    """

    def ends(kept: int) -> tuple[Step, ...]:
        first = kept // 2
        return steps[:first] + steps[len(steps) - (kept - first) :]

    def fewer(kept: int, length: int) -> int:
        without_answer = length - 1
        return min(kept - 1, kept * limit // without_answer)

    return _first_that_fits(ends, count, limit, room=len(steps), less_room=fewer)


def _cut_parts(parts: Parts, room: int) -> Parts:
    """Middle steps go first, then the middle of the patch (down to half of the room), then the middle of the task."""
    steps = _cut_steps(parts.steps, room - len(parts.task) - len(parts.patch))
    patch = _cut_middle(parts.patch, max(room - len(parts.task), room // 2))
    task = _cut_middle(parts.task, max(room - len(patch), 0))
    return Parts(task, steps, patch)


def _cut_middle(text: str, room: int) -> str:
    if len(text) <= room:
        return text
    half = room // 2
    return text[:half] + OMITTED + text[len(text) - half :]


def _cut_steps(steps: list[str], room: int) -> list[str]:
    """Keeps steps from both ends in turn, the last first, until neither end's next step fits."""
    head, tail = 0, len(steps)
    while head < tail:
        left_out = tail - head
        if len(steps[tail - 1]) <= room:
            tail -= 1
            room -= len(steps[tail])
        if head < tail and len(steps[head]) <= room:
            room -= len(steps[head])
            head += 1
        if tail - head == left_out:
            return [*steps[:head], OMITTED.lstrip(), *steps[tail:]]
    return steps
