"""Turns the chat messages of any provider or scaffold into a trajectory."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby
from operator import attrgetter
from typing import Any, Required, TypedDict

import msgspec

from swerm.records import Message, ToolCall, Trajectory
from swerm.support.files import Row, parse_json

_OBJECT = (dict, Mapping)  # Nearly all are dicts, and the test for a Mapping is several times slower.


class ChatFields(TypedDict, total=False):
    """All that `from_message` reads. Items of the Responses API have no role, and so are not of this shape."""

    role: Required[Any]
    content: Any
    tool_calls: Any
    reasoning: Any
    reasoning_content: Any
    thinking_blocks: Any


def dig(value: Any, *keys: str) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, _OBJECT) else None
        if value is None:
            break
    return value


def decoded(value: Any) -> Any:
    """Exports keep nested values as they are, or as JSON text."""
    return parse_json(value) if isinstance(value, str) else value


def text(content: Any) -> str:
    """A string, a list of blocks or null, as text. Blocks without text, such as images, are left out."""
    if isinstance(content, str):
        return content
    if content is None:
        return ""
    if isinstance(content, list):
        return "\n".join(filter(None, map(text, content)))
    if isinstance(content, _OBJECT):
        return text(content.get("text"))
    return str(content)


def with_exit_code(output: str, code: Any) -> str:
    """A command's output, for formats that keep its exit code apart. A command that is still running has -1 or none."""
    return output if code in (None, -1) else f"{output}\n[exit code {code}]".lstrip("\n")


def call(name: Any, arguments: Any) -> ToolCall:
    """Arguments get one spelling, whether they came as an object or as text."""
    try:
        arguments = decoded(arguments)
    except (ValueError, RecursionError):  # Models write broken JSON, and some tools take plain text.
        return ToolCall(str(name), arguments)
    if isinstance(arguments, dict):  # Parquet gives every call the keys of all others, as nulls.
        arguments = {key: value for key, value in sorted(arguments.items()) if value is not None}
    return ToolCall(str(name), msgspec.json.encode(arguments).decode())


def _function_call(function: Row) -> ToolCall:
    return call(function["name"], function.get("arguments"))


def from_message(item: Row) -> Iterator[Message]:
    """A chat message in OpenAI's or Anthropic's form. A system prompt can name the model, and is dropped."""
    role, content = item.get("role"), item.get("content")
    if isinstance(content, str) and role in ("user", "tool"):  # Half of most logs is of this kind.
        yield Message(role, content)
        return
    blocks = [block for block in content if isinstance(block, _OBJECT)] if isinstance(content, list) else []
    if role == "assistant":
        functions = decoded(item.get("tool_calls"))
        calls = [_function_call(function.get("function") or function) for function in functions] if functions else []
        reasoning = item.get("reasoning_content") or item.get("reasoning")
        if blocks or item.get("thinking_blocks"):
            calls += [call(block["name"], block.get("input")) for block in blocks if block.get("type") == "tool_use"]
            thinking = [block.get("thinking") for block in blocks + list(item.get("thinking_blocks") or [])]
            reasoning = reasoning or thinking
        yield Message("assistant", text(content), text(reasoning or None), tuple(calls))
    elif role in ("user", "tool", "function"):
        results = [Message("tool", text(b.get("content"))) for b in blocks if b.get("type") == "tool_result"]
        yield from results
        said = text(content)
        if said or not results:
            yield Message("user" if role == "user" else "tool", said)


def from_items(items: Iterable[Row]) -> Iterator[Message]:
    """Chat messages, items of OpenAI's Responses API, or whole responses."""
    for item in items:
        if "role" in item:
            yield from from_message(item)
            continue
        kind = str(item.get("type"))
        if kind.endswith("_call_output"):
            yield Message("tool", text(item.get("output")))
        elif kind.endswith("_call"):
            arguments = item.get("arguments", item.get("input", item.get("action")))
            yield Message("assistant", "", tool_calls=(call(item.get("name", kind), arguments),))
        elif kind == "reasoning":
            yield Message("assistant", "", text(item.get("content") or item.get("summary")))
        elif isinstance(item.get("output"), list):
            yield from from_items(item["output"])


def _joined(pieces: list[Message]) -> Message:
    """One turn of the agent, from the pieces in which it was logged."""
    if len(pieces) == 1:
        return pieces[0]
    content = text([piece.content for piece in pieces])
    reasoning = text([piece.reasoning for piece in pieces])
    return Message("assistant", content, reasoning, tuple(step for piece in pieces for step in piece.tool_calls))


def conversation(messages: Iterable[Message], **fields: Any) -> Trajectory:
    """What the user said before the agent's first turn is the task. Pieces of one turn are joined."""
    task: list[str] = []
    turns: list[Message] = []
    for role, group in groupby(messages, attrgetter("role")):
        if role == "user" and not turns:
            task += [message.content for message in group]
        elif role == "assistant":
            turns.append(_joined(list(group)))
        else:
            turns += group
    known = {name: value for name, value in fields.items() if value is not None}
    for name in known.keys() & {"instance_id", "policy", "exit_status", "scaffold"}:
        known[name] = str(known[name])
    for name in known.keys() & {"cost", "prompt_tokens", "completion_tokens"}:
        known[name] = float(known[name]) if name == "cost" else int(known[name])
        if abs(known[name]) >= 1 << 63:
            raise ValueError(f"{name} is too large")
    if not isinstance(known.get("patch", ""), str):
        raise TypeError("the patch is not text")
    return Trajectory("\n\n".join(task), tuple(turns), **known)
