"""Cursor's agent transcripts. They hold the agent's calls without their results, and no model's name."""

from pathlib import Path

from swerm.collectors.imports.formats.draft import SUB_AGENT, Draft, NoTrajectory
from swerm.messages import conversation, from_items, text
from swerm.support.files import Row


def read(lines: list[Row], path: Path) -> Draft:
    if path.parent.name == "subagents":
        raise NoTrajectory(SUB_AGENT)
    last = lines[-1]
    status = text(last.get("status")) if last.get("type") == "turn_ended" else ""
    trajectory = conversation(
        from_items({**line["message"], "role": line["role"]} for line in lines if "role" in line),
        scaffold="cursor",
        finished=status == "success" if status else None,
        exit_status=text(last.get("error") or status)[:200],
    )
    return Draft(trajectory)
