"""OpenHands: rows of `output.jsonl`, the event lists of 0.x, and logs of model calls."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from swerm.collectors.imports.formats import openhands_sdk
from swerm.collectors.imports.formats.draft import NO_STEP, Draft, NoTrajectory, session_draft
from swerm.messages import call, conversation, decoded, dig, from_items, text, with_exit_code
from swerm.records import Message
from swerm.support.files import Row
from swerm.support.truth import parse_truth

_NOT_STEPS = {"system", "recall", "null", "change_agent_state", "agent_state_changed", "condensation", "condense"}
_NOT_ARGUMENTS = {"id", "timestamp", "source", "message", "action", "thought", "tool_call_metadata", "llm_metrics"}


def _observation(event: Row) -> str:
    """The agent is also shown a command's exit code, or the note that it has not ended."""
    content, extras = text(event.get("content")), event.get("extras") or event
    note = text(dig(extras, "metadata", "suffix"))
    if note:
        return (content.removesuffix(note) + note).lstrip("\n")
    return with_exit_code(content, extras.get("exit_code", dig(extras, "metadata", "exit_code")))


def _failure(events: list[Row]) -> str:
    """Why the agent's last state is a failure, if it is one."""
    states = [event.get("extras") for event in events if event.get("observation") == "agent_state_changed"]
    state = dig(states[-1], "agent_state") if states else None
    if state not in ("error", "rate_limited"):
        return ""
    return text(dig(states[-1], "reason") or state)[:200]


def _messages(events: list[Row]) -> Iterator[Message]:
    for event in events:
        kind = event.get("action") or event.get("observation")
        arguments = event.get("args") or event  # The oldest events have theirs at the top.
        if kind in _NOT_STEPS:
            continue
        if not event.get("action"):
            yield Message("tool", _observation(event))
        elif kind == "message":
            yield Message("assistant" if event.get("source") == "agent" else "user", text(arguments.get("content")))
        else:
            metadata = event.get("tool_call_metadata") or {}
            choices = dig(metadata, "model_response", "choices") or [{}]
            calls = dig(choices[0], "message", "tool_calls") or []
            own = {key: value for key, value in arguments.items() if key not in _NOT_ARGUMENTS}
            written = [item["function"] for item in calls if item.get("id") == metadata.get("tool_call_id")]
            step = call(written[0]["name"], written[0]["arguments"]) if written else call(kind, own)
            reasoning = text(dig(choices[0], "message", "reasoning_content"))
            yield Message("assistant", "" if kind == "think" else text(arguments.get("thought")), reasoning, (step,))


def read_events(events: list[Row], path: Path) -> Draft:
    finished = any(event.get("action") == "finish" for event in events)
    failure = "" if finished else _failure(events)
    trajectory = conversation(_messages(events), scaffold="openhands", finished=finished, exit_status=failure)
    return session_draft(trajectory, events[0].get("timestamp"))


def read_row(row: Row, path: Path) -> Draft:
    # Early versions list pairs of an action and its observation.
    events = [e for item in decoded(row["history"]) or [] for e in (item if isinstance(item, list) else [item])]
    if not events:
        raise NoTrajectory(NO_STEP)
    draft = (openhands_sdk.read_events if events[0].get("kind") else read_events)(events, path)
    result, metadata = decoded(row.get("test_result")), decoded(row.get("metadata"))
    patches = [patch for patch in (dig(result, "git_patch"), row.get("git_patch")) if patch is not None]
    trajectory = replace(
        draft.trajectory,
        task=draft.trajectory.task or text(row.get("instruction")),
        instance_id=text(row.get("instance_id")),
        patch=text(max(patches, key=bool)) if patches else None,
        policy=text(dig(metadata, "llm_config", "model") or dig(metadata, "llm", "model")),
        finished=draft.trajectory.finished and not row.get("error"),
        exit_status=text(row.get("error"))[:200] or draft.trajectory.exit_status,
        cost=float(dig(row, "metrics", "accumulated_cost") or 0),
    )
    return replace(draft, trajectory=trajectory, resolved=harness_verdict(decoded(row.get("report"))))


def harness_verdict(report: Row | None) -> bool | None:
    """OpenHands writes `resolved: false` also when its evaluation broke."""
    return None if dig(report, "error_eval") else parse_truth(dig(report, "resolved"))


def read_llm_call(row: Row, path: Path) -> Draft:
    # Where calls are prompted as text, `messages` also holds a worked example of another task.
    response = row.get("fncall_response") or row["response"]
    messages = list(from_items([*(row.get("fncall_messages") or row["messages"]), response["choices"][0]["message"]]))
    finished = any(step.name == "finish" for step in messages[-1].tool_calls)
    trajectory = conversation(messages, scaffold="openhands", policy=response.get("model"), finished=finished)
    return Draft(trajectory, attempt=str(row.get("timestamp")))
