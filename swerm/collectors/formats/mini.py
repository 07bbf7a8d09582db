"""mini-swe-agent's `.traj.json`, versions 1 and 2."""

from pathlib import Path

from swerm.collectors.formats.draft import Draft
from swerm.files import Row
from swerm.messages import conversation, dig, from_items


def read(row: Row, path: Path) -> Draft:
    info = row.get("info") or {}
    messages = list(from_items(row["messages"]))
    if messages and messages[-1].role == "user" and messages[-1].content == info.get("submission"):
        messages.pop()  # Version 1 repeats the patch as a last message.
    responses = [response for item in row["messages"] if isinstance(response := dig(item, "extra", "response"), dict)]
    trajectory = conversation(
        messages,
        instance_id=row.get("instance_id"),
        patch=(info.get("submission") or "") if info else None,
        scaffold="mini-swe-agent",
        policy=dig(info, "config", "model", "model_name"),
        finished=info.get("exit_status") == "Submitted" if info else None,
        exit_status=info.get("exit_status"),
        prompt_tokens=sum(dig(response, "usage", "prompt_tokens") or 0 for response in responses),
        completion_tokens=sum(dig(response, "usage", "completion_tokens") or 0 for response in responses),
        cost=dig(info, "model_stats", "instance_cost"),
    )
    return Draft(trajectory, attempt=f"{trajectory.policy} {trajectory.cost} {responses and responses[0].get('id')}")
