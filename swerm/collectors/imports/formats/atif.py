"""Harbor's ATIF `trajectory.json`, alone or wrapped with its reward."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from swerm.collectors.imports.formats.claude_code import NO_MODEL
from swerm.collectors.imports.formats.draft import Draft, NoTrajectory, session_draft
from swerm.messages import call, conversation, decoded, dig, text
from swerm.records import Message
from swerm.support.files import Row, parse_json
from swerm.support.truth import parse_truth

_SUMMARY = ".summarization-"


def _steps(row: Row, path: Path, used: list[Path]) -> Iterator[Row]:
    """A long run goes on in other files of its folder, and sub-agents have files too. `used` gathers them."""

    def steps_in(reference: object) -> Iterator[Row]:
        name = Path(text(reference)).name
        other = path.parent / (path.name.rpartition("trajectory")[0] + name)
        if name and other != path and other not in used and other.is_file():
            used.append(other)
            yield from _steps(parse_json(other.read_bytes()), path, used)

    for step in row["steps"]:
        if step.get("is_copied_context"):
            continue
        yield step
        for result in dig(step, "observation", "results") or []:
            for reference in result.get("subagent_trajectory_ref") or []:
                if _SUMMARY not in text(reference.get("trajectory_path")):
                    yield from steps_in(reference.get("trajectory_path"))
    yield from steps_in(row.get("continued_trajectory_ref"))


def _messages(steps: list[Row]) -> Iterator[Message]:
    for step in steps:
        if step["source"] == "agent":
            calls = [
                call(c.get("function_name") or c["tool_name"], c.get("arguments")) for c in step.get("tool_calls") or []
            ]
            yield Message("assistant", text(step.get("message")), text(step.get("reasoning_content")), tuple(calls))
        elif step["source"] == "user":
            yield Message("user", text(step.get("message")))
        results = dig(step, "observation", "results") or []
        yield from (Message("tool", text(result["content"])) for result in results if result.get("content") is not None)


def _failure(steps: list[Row]) -> str:
    """The format has no status, but Claude Code's errors are converted as steps."""
    last = next((step for step in reversed(steps) if step["source"] == "agent"), {})
    return (text(last.get("message"))[:200] or "error") if last.get("model_name") == NO_MODEL else ""


def _read(row: Row, path: Path) -> Draft:
    used: list[Path] = []
    steps = list(_steps(row, path, used))
    models = [dig(row, "agent", "model_name"), *(step.get("model_name") for step in row["steps"])]
    trajectory = conversation(
        _messages(steps),
        scaffold=dig(row, "agent", "name"),
        scaffold_version=text(dig(row, "agent", "version")),
        policy=next((model for model in models if model and model != NO_MODEL), None),
        exit_status=_failure(steps),
        prompt_tokens=dig(row, "final_metrics", "total_prompt_tokens"),
        completion_tokens=dig(row, "final_metrics", "total_completion_tokens"),
        cost=dig(row, "final_metrics", "total_cost_usd"),
    )
    return session_draft(trajectory, row.get("session_id"), companions=tuple(used))


def read(row: Row, path: Path) -> Draft:
    if dig(row, "agent", "extra", "continuation_index") or _SUMMARY in path.name:
        raise NoTrajectory("it is a part of another trajectory")
    return _read(row, path)


def read_wrapped(row: Row, path: Path) -> Draft:
    draft = _read(decoded(row["trajectory"]), path)
    trajectory = replace(draft.trajectory, instance_id=text(row.get("task_name")))
    return Draft(trajectory, parse_truth(row.get("reward")), str(row.get("trial_id") or draft.attempt))
