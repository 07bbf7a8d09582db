"""One reader for each trajectory format. A reader copies named fields only, so nothing else in a file can leak."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from swerm.collectors.formats import (
    atif,
    chat,
    cli_logs,
    hub_rows,
    mini,
    nemo,
    openhands,
    openhands_sdk,
    r2e,
    swe_agent,
)
from swerm.collectors.formats.draft import Draft
from swerm.files import Row

Reader = Callable[[Any, Path], Draft]

# An object is of the first format whose keys it has.
OBJECTS: list[tuple[set[str], Reader]] = [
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
    ({"messages", "info"}, mini.read),
    ({"messages"}, chat.read_row),
    ({"input"}, chat.read_row),
]
# A list, or a file of lines, is one trajectory if its first item has these keys.
SEQUENCES: list[tuple[set[str], Reader]] = [
    ({"sessionId", "type"}, cli_logs.read_claude_code),
    ({"leafUuid", "type"}, cli_logs.read_claude_code),
    ({"snapshot", "type"}, cli_logs.read_claude_code),
    ({"type", "payload"}, cli_logs.read_codex),
    ({"kind", "source"}, openhands_sdk.read_events),
    ({"action"}, openhands.read_events),
    ({"observation"}, openhands.read_events),
    ({"role"}, chat.read_list),
]


def reader_for(item: object, table: list[tuple[set[str], Reader]]) -> Reader | None:
    if not isinstance(item, Mapping):
        return None
    row: Row = item
    return next((read for keys, read in table if keys <= row.keys()), None)
