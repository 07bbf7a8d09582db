"""A policy's reply, in one form whichever server gave it."""

import re
import uuid
from dataclasses import dataclass, field
from typing import Any

import msgspec

from swerm.collectors.rollouts.gateway.errors import ModelOutage
from swerm.messages import dig, text
from swerm.support.files import Row

_INLINE_REASONING = re.compile(r"<(think|thinking)>(.*?)</\1>(.*)", re.DOTALL)
# These must go back to the provider with the next request, or it refuses to go on.
_SIGNED_FIELDS = ("thinking_blocks", "provider_specific_fields")


@dataclass(frozen=True)
class Reply:
    message: dict[str, Any]
    """The assistant's message, in the form of OpenAI's chat completions."""
    finish_reason: str = "stop"
    prompt_tokens: int = 0
    completion_tokens: int = 0
    cost: float = 0.0
    id: str = field(default_factory=lambda: f"chatcmpl-{uuid.uuid4().hex}")

    @property
    def is_withheld(self) -> bool:
        """Whether the provider filtered it, or sent it blank.

        A reply that used up its tokens on hidden reasoning is blank too, but that is the policy's own doing.
        """
        has_text = bool(text(self.message.get("content")).strip())
        is_blank = not (has_text or self.message.get("tool_calls") or self.message.get("reasoning_content"))
        return self.finish_reason == "content_filter" or (is_blank and self.finish_reason != "length")


def _tool_call(given: Row) -> dict[str, Any]:
    """Some servers leave out a call's id, or give its arguments as an object."""
    function = given["function"]
    arguments = function.get("arguments") or ""
    if not isinstance(arguments, str):
        arguments = msgspec.json.encode(arguments).decode()
    return {
        **given,
        "id": str(given.get("id") or f"call_{uuid.uuid4().hex}"),
        "type": "function",
        "function": {"name": str(function.get("name") or ""), "arguments": arguments},
    }


def _message(given: Row) -> dict[str, Any]:
    content = None if given.get("content") is None else text(given["content"])
    reasoning = text(given.get("reasoning_content") or given.get("reasoning"))
    inline = _INLINE_REASONING.match(content or "")
    if inline and not reasoning:  # The server has no reasoning parser.
        reasoning, content = inline[2], inline[3]
    optional = {name: given.get(name) for name in _SIGNED_FIELDS}
    optional["reasoning_content"] = reasoning
    optional["tool_calls"] = [_tool_call(call) for call in given.get("tool_calls") or []]
    return {"role": "assistant", "content": content} | {name: value for name, value in optional.items() if value}


def read_reply(completion: Any) -> Reply:
    """Reads a chat completion. A server can answer 200 for a reply that it broke off, which raises ModelOutage."""
    try:
        choice = completion["choices"][0]
        reasons = {
            choice.get("finish_reason"),
            choice.get("native_finish_reason"),
            dig(choice, "provider_specific_fields", "native_finish_reason"),
        }
        if reasons & {"abort", "error"}:
            raise ModelOutage("the server broke off its reply")
        return Reply(
            _message(choice["message"]),
            str(choice.get("finish_reason") or "stop"),
            int(dig(completion, "usage", "prompt_tokens") or 0),
            int(dig(completion, "usage", "completion_tokens") or 0),
        )
    except (LookupError, TypeError, ValueError, AttributeError):
        raise ModelOutage("the server's answer holds no chat reply") from None
