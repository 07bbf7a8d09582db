"""Completes what a reader returns, and checks it before it is stored."""

from dataclasses import replace

from swerm.collectors.imports.formats.draft import NO_STEP
from swerm.records import Trajectory

NO_TASK = "it does not say what the task was"
_NO_REQUEST = "The log does not record the request."


def stand_in_for_request(name: str) -> str:
    return f"Resolve {name}. {_NO_REQUEST}"


def has_request(trajectory: Trajectory) -> bool:
    return not trajectory.task.endswith(_NO_REQUEST)


def with_request(trajectory: Trajectory) -> Trajectory:
    """Finds the task of a session that opens with something else, such as a greeting or a change of state."""
    if trajectory.task.strip():
        return trajectory
    messages = trajectory.messages
    # Where actions are written as text, the user's role also carries what the agent saw.
    has_tools = any(message.tool_calls for message in messages)
    acted = False
    for number, message in enumerate(messages):
        if message.role == "user" and message.content.strip() and (has_tools or not acted):
            return replace(trajectory, task=message.content, messages=messages[:number] + messages[number + 1 :])
        acted |= message.role == "assistant"
    return trajectory


def has_step(trajectory: Trajectory) -> bool:
    turns = (message for message in trajectory.messages if message.role == "assistant")
    return any(turn.tool_calls or turn.content.strip() or turn.reasoning.strip() for turn in turns)


def flaw(trajectory: Trajectory) -> str:
    """Why it is no trajectory, or "" if it is one."""
    if not has_step(trajectory):
        return NO_STEP
    return "" if trajectory.task.strip() else NO_TASK


def plain_policy(name: str) -> str:
    """Gateways mark a provider with `@`, so one run can have both `@google/x` and `google/x`."""
    return name.strip().removeprefix("@")
