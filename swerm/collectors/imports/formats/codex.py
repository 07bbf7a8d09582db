"""Codex: its session files, and the events of `codex exec --json`. They hold no patch and no verdict."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from swerm.collectors.imports.formats.draft import SUB_AGENT, Draft, session_draft
from swerm.collectors.imports.formats.endings import NO_END
from swerm.messages import call, conversation, dig, from_items, text, with_exit_code
from swerm.records import Message
from swerm.support.files import Row

_PREAMBLES = ("<environment_context>", "<user_instructions>", "# AGENTS.md instructions")
_NOT_ARGUMENTS = {"id", "type", "item_type", "status", "result", "error"}


def _session_failure(events: list[Row]) -> str:
    """An error counts unless the agent went on after it."""
    for event in reversed(events):
        # A turn that failed is also marked complete.
        if event.get("type") == "task_complete" and event.get("error"):
            return text(dig(event, "error", "message") or "error")[:200]
        if event.get("type") in ("error", "turn_aborted"):
            return text(event.get("message") or event.get("reason") or event["type"])[:200]
        if event.get("type") in ("agent_message", "task_started"):
            break
    return ""


def read_session(lines: list[Row], path: Path) -> Draft:
    """All turns of a file make one trajectory, since a verdict beside it is for the state that they leave."""
    items = [line["payload"] for line in lines if line["type"] == "response_item"]
    events = [line["payload"] for line in lines if line["type"] == "event_msg"]
    marks = [event for event in events if event.get("type") in ("task_started", "task_complete")]
    failure = _session_failure(events)
    # Some versions record no error, so that only the missing answer tells of one.
    if not failure and marks and marks[-1].get("last_agent_message", "") is None:
        failure = "its last turn ended with no answer"
    last_mark = marks[-1]["type"] if marks else ""
    trajectory = conversation(
        from_items(item for item in items if not text(item.get("content")).startswith(_PREAMBLES)),
        scaffold="codex",
        scaffold_version=text(dig(lines[0], "payload", "cli_version")),
        policy=next((line["payload"].get("model") for line in lines if line["type"] == "turn_context"), None),
        finished=last_mark == "task_complete" and not failure,
        exit_status=failure,
        cut_short=NO_END if last_mark == "task_started" and not failure else None,
    )
    draft = session_draft(trajectory, lines[0]["payload"].get("id"))
    return replace(draft, fragment=SUB_AGENT) if dig(lines[0], "payload", "source", "subagent") else draft


def _item_messages(item: Row) -> Iterator[Message]:
    kind = item.get("type") or item["item_type"]
    if kind in ("agent_message", "assistant_message"):
        yield Message("assistant", text(item["text"]))
    elif kind == "reasoning":
        yield Message("assistant", "", text(item["text"]))
    elif kind == "command_execution":
        yield Message("assistant", "", tool_calls=(call("shell", {"command": item["command"]}),))
        yield Message("tool", with_exit_code(text(item.get("aggregated_output")), item.get("exit_code")))
    elif kind != "error":
        arguments = {key: value for key, value in item.items() if key not in _NOT_ARGUMENTS}
        outcome = dig(item, "result", "content") or dig(item, "error", "message") or item.get("status")
        yield Message("assistant", "", tool_calls=(call(kind, arguments),))
        yield Message("tool", text(outcome))


def read_exec(events: list[Row], path: Path) -> Draft:
    """The stream has neither the request nor the model's name."""
    items = (event["item"] for event in events if event["type"] == "item.completed")
    turns = [event for event in events if event["type"].startswith("turn.")]
    last = turns[-1] if turns else {"type": "turn.started"}
    failure = text(dig(last, "error", "message") or last["type"]) if last["type"] == "turn.failed" else ""
    trajectory = conversation(
        (message for item in items for message in _item_messages(item)),
        scaffold="codex",
        finished=last["type"] == "turn.completed",
        exit_status=failure[:200],
        cut_short=NO_END if last["type"] == "turn.started" else None,
        prompt_tokens=dig(last, "usage", "input_tokens"),
        completion_tokens=dig(last, "usage", "output_tokens"),
    )
    return session_draft(trajectory, events[0].get("thread_id"), omits_request=True)
