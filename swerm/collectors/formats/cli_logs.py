"""The logs of the Claude Code and Codex command lines. They hold no patch and no verdict."""

from pathlib import Path

from swerm.collectors.formats.draft import Draft
from swerm.files import Row
from swerm.messages import conversation, dig, from_items, text


def read_claude_code(lines: list[Row], path: Path) -> Draft:
    turns = [line for line in lines if line.get("type") in ("user", "assistant") and not line.get("isSidechain")]
    trajectory = conversation(
        from_items(line["message"] for line in turns),
        scaffold="claude-code",
        policy=next(filter(None, (dig(line, "message", "model") for line in turns)), None),
    )
    return Draft(trajectory, attempt=str(turns and turns[0].get("sessionId")))


def read_codex(lines: list[Row], path: Path) -> Draft:
    """All turns of a file make one trajectory, since a verdict beside it is for the state that they leave."""
    items = [line["payload"] for line in lines if line["type"] == "response_item"]
    events = [line["payload"].get("type") for line in lines if line["type"] == "event_msg"]
    trajectory = conversation(
        from_items(item for item in items if not text(item.get("content")).startswith("<environment_context>")),
        scaffold="codex",
        policy=next((line["payload"].get("model") for line in lines if line["type"] == "turn_context"), None),
        finished=events.count("task_complete") >= max(1, events.count("task_started")),
    )
    return Draft(trajectory, attempt=str(lines[0]["payload"].get("id")))
