"""One reader for each trajectory format. A reader copies named fields only, so nothing else in a file can leak."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from swerm.collectors.imports.formats import (
    atif,
    chat,
    claude_code,
    codex,
    cursor,
    gemini,
    hub_rows,
    mini,
    nemo,
    openhands,
    openhands_sdk,
    r2e,
    streams,
    swe_agent,
)
from swerm.collectors.imports.formats.draft import Draft, NoTrajectory
from swerm.messages import dig
from swerm.support.files import Row

VERSION = 1
"""Rises with any change to what a reader makes of a file."""

Reader = Callable[[Any, Path], Draft]


def _read_stray_part(row: Row, path: Path) -> Draft:
    raise NoTrajectory("it is a part of a swerm store or pool; import the folder that has its swerm-store.json")


def _read_session(lines: list[Row], path: Path) -> Draft:
    """Qwen Code's lines have the keys of Claude Code's, around messages of another form."""
    is_qwen = any(dig(line, "message", "parts") for line in lines)
    return (gemini.read_qwen if is_qwen else claude_code.read)(lines, path)


# An object is of the first format whose keys it has.
OBJECTS: list[tuple[set[str], Reader]] = [
    ({"messages", "digest", "slot", "held_out"}, _read_stray_part),
    ({"trajectory_format", "messages"}, mini.read),
    ({"schema_version", "steps"}, atif.read),
    ({"trajectory_steps"}, r2e.read),
    ({"trajectory", "history", "info"}, swe_agent.read),
    ({"history", "instruction"}, openhands.read_row),
    ({"history", "test_result"}, openhands.read_row),
    ({"history", "instance_id"}, openhands.read_row),
    ({"messages", "response", "kwargs"}, openhands.read_llm_call),
    ({"trajectory", "target"}, hub_rows.read_nebius_swe_agent),
    ({"trajectory", "trajectory_id"}, hub_rows.read_nebius_rebench),
    ({"trajectory", "task_name"}, atif.read_wrapped),
    ({"trajectory", "reward"}, atif.read_wrapped),
    ({"messages", "run_id", "test_result"}, hub_rows.read_swe_gym),
    ({"messages", "traj_id"}, hub_rows.read_swe_smith),
    ({"responses_create_params", "response"}, nemo.read),
    ({"messages", "sessionId", "projectHash"}, gemini.read_session),
    ({"messages", "info"}, mini.read),
    ({"messages"}, chat.read_row),
    ({"input"}, chat.read_row),
]
# A list, or a file of lines, is one trajectory if one of its first items has these keys.
SEQUENCES: list[tuple[set[str], Reader]] = [
    ({"sessionId", "projectHash"}, gemini.read_session_lines),
    ({"sessionId", "type"}, _read_session),
    ({"session_id", "type"}, streams.read),
    ({"thread_id", "type"}, codex.read_exec),
    ({"type", "payload"}, codex.read_session),
    ({"kind", "source"}, openhands_sdk.read_events),
    ({"action"}, openhands.read_events),
    ({"observation"}, openhands.read_events),
    ({"role", "content"}, chat.read_list),
    ({"role", "message"}, cursor.read),
    ({"role"}, chat.read_list),
]


def reader_for(item: object, table: list[tuple[set[str], Reader]]) -> Reader | None:
    if not isinstance(item, Mapping):
        return None
    present = set(item)
    return next((read for keys, read in table if keys <= present), None)
