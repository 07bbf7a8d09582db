"""Turns the chat messages of any provider or scaffold into a trajectory."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import msgspec

from swerm.files import Row, parse_json
from swerm.records import Message, ToolCall, Trajectory


def dig(value: Any, *keys: str) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, Mapping) else None
    return value


def decoded(value: Any) -> Any:
    """Exports keep nested values as they are, or as JSON text."""
    return parse_json(value) if isinstance(value, str) else value


def label(value: Any) -> bool | None:
    """True and 1 are resolved, false and 0 are not. Anything else, such as a partial reward or -1, is no verdict."""
    return {"true": True, "1": True, "1.0": True, "false": False, "0": False, "0.0": False}.get(str(value).lower())


def text(content: Any) -> str:
    """A string, a list of blocks or null, as text. Blocks without text, such as images, are left out."""
    if isinstance(content, list):
        return "\n".join(filter(None, map(text, content)))
    if isinstance(content, Mapping):
        return text(content.get("text"))
    return "" if content is None else str(content)


def call(name: Any, arguments: Any) -> ToolCall:
    """Arguments get one spelling, whether they came as an object or as text."""
    try:
        arguments = decoded(arguments)
    except (ValueError, RecursionError):  # Models write broken JSON, and some tools take plain text.
        return ToolCall(str(name), arguments)
    if isinstance(arguments, dict):  # Parquet gives every call the keys of all others, as nulls.
        arguments = {key: value for key, value in sorted(arguments.items()) if value is not None}
    return ToolCall(str(name), msgspec.json.encode(arguments).decode())


def from_message(item: Row) -> Iterator[Message]:
    """A chat message in OpenAI's or Anthropic's form. A system prompt can name the model, and is dropped."""
    role, content = item.get("role"), item.get("content")
    blocks = [block for block in content if isinstance(block, Mapping)] if isinstance(content, list) else []
    if role == "assistant":
        functions = [c.get("function") or c for c in decoded(item.get("tool_calls")) or []]
        calls = [call(function["name"], function.get("arguments")) for function in functions]
        calls += [call(block["name"], block.get("input")) for block in blocks if block.get("type") == "tool_use"]
        thinking = [block.get("thinking") for block in blocks + list(item.get("thinking_blocks") or [])]
        reasoning = item.get("reasoning_content") or item.get("reasoning") or thinking
        yield Message("assistant", text(content), text(reasoning), tuple(calls))
    elif role in ("user", "tool", "function"):
        results = [Message("tool", text(b.get("content"))) for b in blocks if b.get("type") == "tool_result"]
        yield from results
        if (said := text(content)) or not results:
            yield Message("user" if role == "user" else "tool", said)


def from_items(items: Iterable[Row]) -> Iterator[Message]:
    """Chat messages, items of OpenAI's Responses API, or whole responses."""
    for item in items:
        kind = str(item.get("type"))
        if "role" in item:
            yield from from_message(item)
        elif kind.endswith("_call_output"):
            yield Message("tool", text(item.get("output")))
        elif kind.endswith("_call"):
            arguments = item.get("arguments", item.get("input", item.get("action")))
            yield Message("assistant", "", tool_calls=(call(item.get("name", kind), arguments),))
        elif kind == "reasoning":
            yield Message("assistant", "", text(item.get("content") or item.get("summary")))
        elif isinstance(item.get("output"), list):
            yield from from_items(item["output"])


def conversation(messages: Iterable[Message], **fields: Any) -> Trajectory:
    """What the user said before the agent's first turn is the task. Pieces of one turn are joined."""
    task: list[str] = []
    turns: list[Message] = []
    for message in messages:
        if not turns and message.role == "user":
            task.append(message.content)
        elif turns and message.role == turns[-1].role == "assistant":
            last = turns[-1]
            turns[-1] = replace(
                last,
                content=text([last.content, message.content]),
                reasoning=text([last.reasoning, message.reasoning]),
                tool_calls=last.tool_calls + message.tool_calls,
            )
        else:
            turns.append(message)
    known = {name: value for name, value in fields.items() if value is not None}
    for name in known.keys() & {"instance_id", "policy", "exit_status", "scaffold"}:
        known[name] = str(known[name])
    for name in known.keys() & {"cost", "prompt_tokens", "completion_tokens"}:
        known[name] = float(known[name]) if name == "cost" else int(known[name])
    if not isinstance(known.get("patch", ""), str):
        raise TypeError("the patch is not text")
    return Trajectory("\n\n".join(task), tuple(turns), **known)
