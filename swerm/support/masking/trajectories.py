"""Masks a whole trajectory."""

from dataclasses import replace

import msgspec

from swerm.records import Message, ToolCall, Trajectory
from swerm.support.masking import MASK, VERSION, mask, may_hold_secret


def _texts(trajectory: Trajectory) -> bytes:
    texts = [trajectory.task, trajectory.messages, trajectory.patch, trajectory.exit_status, trajectory.cut_short]
    return msgspec.json.encode(texts)


def _masked_message(message: Message) -> Message:
    calls = tuple(ToolCall(call.name, mask(call.arguments)) for call in message.tool_calls)
    return Message(message.role, mask(message.content), mask(message.reasoning), calls)


def mask_trajectory(trajectory: Trajectory) -> Trajectory:
    """Masks every text, counts the masks and records the version of the rules. The id and the digest stay."""
    before = _texts(trajectory)
    if not may_hold_secret(before):
        return replace(trajectory, masking=VERSION)
    clean = replace(
        trajectory,
        task=mask(trajectory.task),
        messages=tuple(map(_masked_message, trajectory.messages)),
        patch=trajectory.patch and mask(trajectory.patch),
        exit_status=mask(trajectory.exit_status),
        cut_short=mask(trajectory.cut_short),
    )
    new_masks = _texts(clean).count(MASK.encode()) - before.count(MASK.encode())
    return replace(clean, masked=trajectory.masked + new_masks, masking=VERSION)


def masked_by_todays_rules(stored: Trajectory) -> Trajectory:
    """A row that older rules stored can hold secrets that they missed."""
    return stored if stored.masking == VERSION else mask_trajectory(stored)
