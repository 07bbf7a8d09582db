"""mini-swe-agent's `.traj.json`, versions 1 and 2."""

from pathlib import Path
from typing import Any, NotRequired, TypedDict

from swerm.collectors.imports.formats.draft import Draft
from swerm.collectors.imports.formats.endings import NO_END
from swerm.messages import ChatFields, conversation, dig, from_items, text
from swerm.support.files import Row, narrowed


class _Response(TypedDict, total=False):
    id: Any
    usage: Any


class _Extra(TypedDict, total=False):
    response: _Response


class _Message(ChatFields):
    """`extra` repeats the whole response and the whole output."""

    extra: NotRequired[_Extra]


def read(row: Row, path: Path) -> Draft:
    info = row.get("info") or {}
    items = narrowed(row, "messages", list[_Message])
    messages = list(from_items(items))
    if messages and messages[-1].role == "user" and messages[-1].content == info.get("submission"):
        messages.pop()  # Version 1 repeats the patch as a last message.
    extras = (dig(item, "extra", "response") for item in items if "extra" in item)
    responses = [response for response in extras if isinstance(response, dict)]
    # The file is saved after every step, with an empty or null status until the end.
    has_end = info.get("exit_status") or info.get("submission")
    has_no_fields_for_it = "exit_status" not in info and ("submission" in info or "trajectory_format" not in row)
    running = not has_end and not has_no_fields_for_it
    trajectory = conversation(
        messages,
        instance_id=row.get("instance_id"),
        patch=None if running else info.get("submission"),
        scaffold="mini-swe-agent",
        scaffold_version=text(info.get("mini_version")),
        policy=dig(info, "config", "model", "model_name"),
        finished=info.get("exit_status") == "Submitted" if info else None,
        exit_status=info.get("exit_status"),
        cut_short=NO_END if running else None,
        prompt_tokens=sum(dig(response, "usage", "prompt_tokens") or 0 for response in responses),
        completion_tokens=sum(dig(response, "usage", "completion_tokens") or 0 for response in responses),
        cost=dig(info, "model_stats", "instance_cost"),
    )
    return Draft(trajectory, attempt=f"{trajectory.policy} {trajectory.cost} {responses and responses[0].get('id')}")
