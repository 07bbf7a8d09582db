"""Claude Code's session files, with the work of its sub-agents. They hold no patch and no verdict."""

import heapq
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from swerm.collectors.imports.formats.draft import NO_STEP, SUB_AGENT, Draft, NoTrajectory, session_draft
from swerm.errors import UserError
from swerm.messages import conversation, dig, from_items, text
from swerm.support.files import Row, documents

_OWN_NOTE = re.compile(r"\s*(<local-command-|Caveat: The messages below)")
_COMMAND = re.compile(r"\s*<command-(name|message)>")
_ARGUMENTS = re.compile(r"<command-args>\s*[^<\s]")
NO_MODEL = "<synthetic>"
"""The program writes a provider's errors as replies of this model."""


def _said(turn: Row) -> str:
    return text(turn["message"].get("content"))


def _turns(lines: list[Row]) -> Iterator[Row]:
    """Some versions log a sub-agent's turns inside `progress` lines of the session."""
    for line in lines:
        if dig(line, "data", "type") == "agent_progress" and dig(line, "data", "message", "message"):
            yield {"timestamp": line.get("timestamp"), **line["data"]["message"], "isSidechain": True}
        elif line.get("type") in ("user", "assistant") and isinstance(line.get("message"), Mapping):
            yield line


def _is_housekeeping(turn: Row) -> bool:
    """Whether the program wrote the turn about itself, as it does for `/clear` or `/model`."""
    if turn.get("type") != "user":
        return False
    said = _said(turn)
    return bool(_OWN_NOTE.match(said) or (_COMMAND.match(said) and not _ARGUMENTS.search(said)))


def _sub_agents(path: Path, session: object) -> dict[Path, list[Row]]:
    """Their files lie in a folder named after the session, or in older versions beside the session's file."""
    folders = {path.stem, Path(str(session)).name}
    files = {file for folder in folders for file in (path.parent / folder / "subagents").rglob("*.jsonl")}
    for file in path.parent.glob("agent-*.jsonl"):
        first = next(documents(file), None)
        if dig(first, "isSidechain") and dig(first, "sessionId") == session:
            files.add(file)
    found = {}
    for file in sorted(files):
        lines = list(documents(file))
        if not all(isinstance(line, Mapping) for line in lines):
            raise UserError(f"the log of its sub-agent, {file.name}, is cut short or damaged")
        found[file] = list(_turns(lines))
    return found


def _failure(last: Row) -> str:
    said = _said(last)
    return said[:200] if last.get("isApiErrorMessage") or said.startswith("[Request interrupted by user") else ""


def read(lines: list[Row], path: Path) -> Draft:
    turns = [turn for turn in _turns(lines) if not _is_housekeeping(turn)]
    own = [turn for turn in turns if not turn.get("isSidechain")]
    if not own:
        raise NoTrajectory(SUB_AGENT if turns else "it has no messages")
    session = own[0].get("sessionId")
    sub_agents = _sub_agents(path, session)
    # A sub-agent that was asked nothing more than to warm the cache has a single exchange.
    at_work = [log for log in sub_agents.values() if len(log) > 2 or (log and _said(log[0]) != "Warmup")]
    in_order = heapq.merge(turns, *at_work, key=lambda turn: text(turn.get("timestamp")))
    once_each = {turn.get("uuid") or number: turn for number, turn in enumerate(in_order)}
    models = [dig(turn, "message", "model") for turn in own if turn["type"] == "assistant"]
    trajectory = conversation(
        from_items(turn["message"] for turn in once_each.values()),
        scaffold="claude-code",
        scaffold_version=text(own[0].get("version")),
        policy=next((model for model in models if model and model != NO_MODEL), None),
        exit_status=_failure(own[-1]),
    )
    draft = session_draft(trajectory, session, companions=tuple(sub_agents))
    return replace(draft, fragment=NO_STEP) if set(models) == {NO_MODEL} else draft
