"""The sessions of Gemini CLI and of its fork Qwen Code. They hold no patch and no verdict."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from swerm.collectors.imports.formats.draft import SUB_AGENT, Draft, session_draft
from swerm.messages import call, conversation, dig, text
from swerm.records import Message
from swerm.support.files import Row

_AGENTS = {"gemini": "gemini-cli", "qwen": "qwen-code"}


def _result(part: Any) -> str:
    """What a tool gave the model, from one part of a message in the form of Google's API."""
    response = dig(part, "functionResponse", "response")
    if response is None:
        return text(part)
    if response.keys() & {"output", "error"}:
        return text([response.get("output"), response.get("error")])
    return msgspec.json.encode(response).decode()


def _messages(records: list[Row]) -> Iterator[Message]:
    for record in records:
        said = text(record.get("content"))
        if record["type"] == "user" and said:
            yield Message("user", said)
        elif record["type"] in _AGENTS:
            uses = record.get("toolCalls") or []
            thoughts = [
                [thought.get("subject"), thought.get("description")] for thought in record.get("thoughts") or []
            ]
            yield Message("assistant", said, text(thoughts), tuple(call(use["name"], use.get("args")) for use in uses))
            for use in uses:
                parts = use["result"] if isinstance(use.get("result"), list) else [use.get("result")]
                yield Message("tool", text([_result(part) for part in parts]) or text(use.get("status")))


def _failure(records: list[Row]) -> str:
    """An error or a cancellation counts unless the agent went on after it."""
    for record in reversed(records):
        said = text(record.get("content"))
        if record["type"] == "error" or (record["type"] == "info" and said.startswith("Request cancelled")):
            return said[:200] or "error"
        if record["type"] in _AGENTS:
            break
    return ""


def read_session(row: Row, path: Path) -> Draft:
    records = row["messages"]
    replies = [record for record in records if record["type"] in _AGENTS]
    trajectory = conversation(
        _messages(records),
        scaffold=_AGENTS[replies[0]["type"]] if replies else None,
        policy=next((reply["model"] for reply in replies if reply.get("model")), None),
        exit_status=_failure(records),
        prompt_tokens=sum(dig(reply, "tokens", "input") or 0 for reply in replies),
        completion_tokens=sum(dig(reply, "tokens", "output") or 0 for reply in replies),
    )
    fragment = SUB_AGENT if row.get("kind") == "subagent" else ""
    return Draft(trajectory, attempt=str(row["sessionId"]), session=True, fragment=fragment)


def read_session_lines(lines: list[Row], path: Path) -> Draft:
    """Newer versions append to the file: a message again whenever it changes, and marks that undo messages."""
    records: dict[str, Row] = {}
    for line in lines:
        replacement = dig(line, "$set", "messages")
        if "$rewindTo" in line:
            while line["$rewindTo"] in records:
                records.popitem()
        elif replacement is not None:
            records = {record["id"]: record for record in replacement}
        elif "id" in line:
            records[line["id"]] = line
    return read_session({**lines[0], "messages": list(records.values())}, path)


def _qwen_messages(lines: list[Row]) -> Iterator[Message]:
    for line in lines:
        parts = dig(line, "message", "parts") or []
        if line["type"] == "assistant":
            said = text([part for part in parts if not part.get("thought")])
            thought = text([part for part in parts if part.get("thought")])
            uses = [part["functionCall"] for part in parts if "functionCall" in part]
            yield Message("assistant", said, thought, tuple(call(use["name"], use.get("args")) for use in uses))
        elif line["type"] == "tool_result":
            yield from (Message("tool", _result(part)) for part in parts)
        elif line["type"] == "user":
            yield Message("user", text(parts))


def _qwen_failure(lines: list[Row]) -> str:
    for line in reversed(lines):
        event = dig(line, "systemPayload", "uiEvent")
        if text(dig(event, "event.name")).endswith("api_error"):
            return text(event.get("error_message") or event.get("error") or "api_error")[:200]
        if line["type"] == "assistant":
            break
    return ""


def read_qwen(lines: list[Row], path: Path) -> Draft:
    replies = [line for line in lines if line["type"] == "assistant"]
    trajectory = conversation(
        _qwen_messages(lines),
        scaffold="qwen-code",
        policy=next((reply["model"] for reply in replies if reply.get("model")), None),
        exit_status=_qwen_failure(lines),
        prompt_tokens=sum(dig(reply, "usageMetadata", "promptTokenCount") or 0 for reply in replies),
        completion_tokens=sum(dig(reply, "usageMetadata", "candidatesTokenCount") or 0 for reply in replies),
    )
    return session_draft(trajectory, lines[0].get("sessionId"))
