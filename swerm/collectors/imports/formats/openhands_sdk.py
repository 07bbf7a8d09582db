"""The events of the OpenHands SDK."""

from collections.abc import Iterator
from pathlib import Path

from swerm.collectors.imports.formats.draft import Draft, session_draft
from swerm.messages import call, conversation, dig, from_message, text, with_exit_code
from swerm.records import Message
from swerm.support.files import Row


def _messages(events: list[Row]) -> Iterator[Message]:
    for event in events:
        match event.get("kind"):
            case "MessageEvent":
                yield from from_message(event["llm_message"])
            case "ActionEvent":
                function = event["tool_call"].get("function") or event["tool_call"]
                step = call(function["name"], function["arguments"])
                yield Message("assistant", text(event.get("thought")), text(event.get("reasoning_content")), (step,))
            case "ObservationEvent":
                output = text(dig(event, "observation", "content") or dig(event, "observation", "output"))
                yield Message("tool", with_exit_code(output, dig(event, "observation", "exit_code")))
            case "AgentErrorEvent" | "UserRejectObservation":
                yield Message("tool", text(event.get("error") or event.get("rejection_reason")))


def read_events(events: list[Row], path: Path) -> Draft:
    ends = [text(event.get("code")) or "error" for event in events if event.get("kind") == "ConversationErrorEvent"]
    ends += ["stuck" for event in events if event.get("value") == "stuck"]
    trajectory = conversation(_messages(events), scaffold="openhands", finished=not ends, exit_status=text(ends[:1]))
    return session_draft(trajectory, events[0].get("id"))
