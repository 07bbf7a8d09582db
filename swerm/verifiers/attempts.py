"""Checks what a caller's program gives us to score. Values may come from numpy, pandas or torch."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import fields, replace
from typing import Any

from swerm.errors import UserError
from swerm.messages import conversation, from_items
from swerm.records import Trajectory
from swerm.support.task_ids import canonical_id
from swerm.support.truth import parse_truth

Attempt = Trajectory | Mapping[str, Any]
"""A record, or a mapping with chat `messages` and, where known, `patch` and `instance_id`."""

_KNOWN_KEYS = {"resolved", "trajectory_id", *(field.name for field in fields(Trajectory))}
_ROLES = ("system", "developer", "user", "assistant", "tool", "function", "exit")  # mini-swe-agent ends with "exit".
_MESSAGE_BODIES = {"content", "tool_calls", "reasoning", "reasoning_content", "thinking_blocks"}


class BadAttempt(UserError, ValueError):
    """No true score or reward can be computed from what was given."""


def known(value: Any) -> Any:
    """The plain Python value of a scalar, or None for any library's way to say that it is missing."""
    if hasattr(value, "shape") and math.prod(value.shape) == 1:
        value = value.item()
    is_missing = (isinstance(value, float) and math.isnan(value)) or type(value).__name__ == "NAType"
    return None if is_missing else value


def _plain(value: Any) -> Any:
    """Nested values as Python's own. A row from pandas holds arrays for lists, and NaN for what is missing."""
    if isinstance(value, str):
        # A byte that was not UTF-8 arrives as half a character, which no tokenizer takes.
        return value.encode(errors="replace").decode()
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0:
        return [_plain(item) for item in value]
    return known(value)


def truth(value: Any, name: str) -> bool | None:
    """None where the value is missing. Anything else that is not plainly true or false is an error."""
    value = known(value)
    if value is None:
        return None
    result = parse_truth(value)
    if result is None:
        raise BadAttempt(f"`{name}` is {value!r}. It must be true or false, 1 or 0, or None where it is not known.")
    return result


def task_key(attempt: Trajectory) -> str:
    """What the attempts at one task have in common: its id in any case or, where there is none, its text."""
    return canonical_id(attempt.instance_id) or attempt.task


def to_trajectory(attempt: Attempt, *, needs_steps: bool = True) -> Trajectory:
    """Unless it `needs_steps`, a mapping may have a patch and no messages."""
    if isinstance(attempt, Trajectory):
        return attempt
    if not isinstance(attempt, Mapping):
        raise BadAttempt(
            f"Give a list of mappings with `messages` and `patch`. One item is a {type(attempt).__name__}."
        )
    unknown_keys = sorted(map(str, attempt.keys() - _KNOWN_KEYS))
    if unknown_keys and "patch" not in attempt:
        raise BadAttempt(
            f"An attempt has no `patch`, and has keys that are not read: {', '.join(unknown_keys)}. "
            "Give the diff as `patch`, or None if it is not known."
        )
    is_bare_patch = not needs_steps and "messages" not in attempt and "patch" in attempt
    messages = [] if is_bare_patch else _checked_messages(attempt.get("messages"))
    try:
        patch = _plain(known(attempt.get("patch")))
        trajectory = conversation(from_items(messages), patch=patch, instance_id=known(attempt.get("instance_id")))
    except (TypeError, ValueError, LookupError, AttributeError) as error:
        raise BadAttempt(f"An attempt's messages or patch cannot be read: {error!r}.") from None
    if not trajectory.task and isinstance(attempt.get("task"), str):
        trajectory = replace(trajectory, task=_plain(attempt["task"]))
    if not (trajectory.task or trajectory.messages or is_bare_patch):
        raise BadAttempt("An attempt's `messages` hold no task and no step.")
    return trajectory


def _checked_messages(messages: Any) -> list[Mapping[str, Any]]:
    """The readers of messages pass over what they do not know, which would leave it out of the prompt."""
    if not isinstance(messages, Iterable) or isinstance(messages, str | bytes | Mapping):
        raise BadAttempt("An attempt needs `messages`: a list of chat messages, each with `role` and `content`.")
    items = list(map(_plain, messages))
    for number, item in enumerate(items, 1):
        if not _is_message(item):
            raise BadAttempt(
                f"Message {number} of an attempt needs `content`, and a `role` among {', '.join(_ROLES)}. "
                f"It is {str(item)[:100]}."
            )
    return items


def _is_message(item: Any) -> bool:
    if not isinstance(item, Mapping):
        return False
    if "role" not in item:
        return _is_responses_item(item)
    content = item.get("content")
    if isinstance(content, Mapping) and "text" not in content:
        return False
    has_only_a_role = len(item) == 1
    has_body = not _MESSAGE_BODIES.isdisjoint(item)
    return item["role"] in _ROLES and (has_body or has_only_a_role)


def _is_responses_item(item: Mapping[str, Any]) -> bool:
    """Whether it is an item of OpenAI's Responses API, or a whole response, whose text our readers find."""
    if "type" not in item and "output" not in item:
        return False
    has_text = not item.keys().isdisjoint({"content", "text", "data"})
    return not has_text or any(from_items([item]))
