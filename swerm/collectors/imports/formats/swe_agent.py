"""SWE-agent's `.traj`, versions 0.x and 1.x."""

from pathlib import Path
from typing import Any

from swerm.collectors.imports.formats.draft import Draft
from swerm.collectors.imports.formats.endings import NO_END
from swerm.messages import ChatFields, conversation, decoded, dig, from_items, text
from swerm.records import Message
from swerm.support.files import Row, last_item, narrowed


class _Entry(ChatFields, total=False):
    """An entry of `history` also repeats its content as a thought and an action."""

    is_demo: Any


def read(row: Row, path: Path) -> Draft:
    info, stats = row["info"], row["info"].get("model_stats") or {}
    history = narrowed(row, "history", list[_Entry])
    messages = list(from_items(item for item in history if not item.get("is_demo")))
    lacks_last_observation = messages and messages[-1].role == "assistant"
    last_step = last_item(row, "trajectory") if lacks_last_observation else None
    if last_step:
        messages.append(Message("user", text(last_step.get("observation"))))
    trajectory = conversation(
        messages,
        instance_id=None if row.get("environment") == "swe_main" or ".traj" in path.name else row.get("environment"),
        patch=info.get("submission"),
        scaffold="swe-agent",
        scaffold_version=text(info.get("swe_agent_version")),
        policy=dig(decoded(row.get("replay_config")), "agent", "model", "name"),
        finished=info.get("exit_status") == "submitted",
        exit_status=info.get("exit_status"),
        cut_short=None if info.get("exit_status") or info.get("submission") else NO_END,
        prompt_tokens=stats.get("tokens_sent"),
        completion_tokens=stats.get("tokens_received"),
        cost=stats.get("instance_cost"),
    )
    return Draft(trajectory, attempt=str(sorted(stats.items())))
