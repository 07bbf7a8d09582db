"""What Claude Code, Qwen Code, Cursor and Gemini CLI print with `--output-format stream-json`."""

from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

import msgspec

from swerm.collectors.imports.formats.draft import Draft, session_draft
from swerm.collectors.imports.formats.endings import NO_END
from swerm.messages import call, conversation, dig, from_message, text
from swerm.records import Message
from swerm.support.files import Row


def _cursor_call(event: Row) -> Iterator[Message]:
    """The tool's name is a key, as in `shellToolCall`. Its result includes the exit code."""
    for name, use in event["tool_call"].items():
        if name.endswith("ToolCall") or name == "function":
            step = call(use.get("name") or name.removesuffix("ToolCall"), use.get("args", use.get("arguments")))
            yield Message("assistant", "", tool_calls=(step,))
            yield Message("tool", msgspec.json.encode(use.get("result")).decode())


def _messages(event: Row) -> Iterator[Message]:
    match event["type"]:
        case "user" | "assistant":
            yield from from_message({"role": event["type"], **event["message"]})
        case "tool_call" if event.get("subtype") == "completed":
            yield from _cursor_call(event)
        case "tool_use":
            yield Message("assistant", "", tool_calls=(call(event["tool_name"], event.get("parameters")),))
        case "tool_result":
            yield Message("tool", text([event.get("output"), dig(event, "error", "message")]))


def _all_messages(events: list[Row]) -> Iterator[Message]:
    """Gemini CLI prints a message in pieces, which may end in the middle of a word."""
    for role, group in groupby(events, lambda event: event["role"] if event["type"] == "message" else None):
        if role:
            yield Message(role, "".join(text(event["content"]) for event in group))
        else:
            yield from (message for event in group for message in _messages(event))


def _exit_status(result: Row) -> str:
    status = text(result.get("subtype") or result.get("status"))
    if status == "success" and result.get("is_error"):  # Claude Code reports a provider's error in this way.
        return text(result.get("result"))[:200] or "error"
    return " ".join(filter(None, [status, dig(result, "error", "type"), dig(result, "error", "message")]))[:200]


def _scaffold(events: list[Row]) -> str:
    if events[0]["type"] == "init":
        return "gemini-cli"
    if any("qwen_code_version" in event for event in events):
        return "qwen-code"
    return "claude-code" if any("tools" in event for event in events) else "cursor"


def read(events: list[Row], path: Path) -> Draft:
    ends = [event for event in events if event["type"] in ("result", "assistant")]
    result = ends[-1] if ends and ends[-1]["type"] == "result" else {}
    status = _exit_status(result)
    trajectory = conversation(
        _all_messages(events),
        scaffold=_scaffold(events),
        policy=next((event["model"] for event in events if event.get("model")), None),
        finished=status == "success",
        exit_status=status,
        cut_short=None if result else NO_END,
        cost=result.get("total_cost_usd"),
    )
    return session_draft(trajectory, events[0].get("session_id"), omits_request=True)
