"""Harbor's ATIF `trajectory.json`, alone, in a trial's folder, or wrapped with its reward."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from swerm.collectors.formats.draft import Draft, NoTrajectory
from swerm.files import Row, parse_json
from swerm.messages import call, conversation, decoded, dig, label, text
from swerm.records import Message


def _steps(row: Row, path: Path) -> Iterator[Row]:
    """A long run goes on in other files of its folder."""
    seen = {path}
    while True:
        yield from (step for step in row["steps"] if not step.get("is_copied_context"))
        name = Path(row.get("continued_trajectory_ref") or "").name
        following = path.parent / (path.name.rpartition("trajectory")[0] + name)
        if not name or following in seen:
            return
        seen.add(following)
        row = parse_json(following.read_bytes())


def _messages(steps: Iterator[Row]) -> Iterator[Message]:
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


def _read(row: Row, path: Path) -> Draft:
    trajectory = conversation(
        _messages(_steps(row, path)),
        scaffold=dig(row, "agent", "name"),
        policy=dig(row, "agent", "model_name") or next(filter(None, (s.get("model_name") for s in row["steps"])), None),
        prompt_tokens=dig(row, "final_metrics", "total_prompt_tokens"),
        completion_tokens=dig(row, "final_metrics", "total_completion_tokens"),
        cost=dig(row, "final_metrics", "total_cost_usd"),
    )
    return Draft(trajectory, attempt=str(row.get("session_id")))


def read(row: Row, path: Path) -> Draft:
    if dig(row, "agent", "extra", "continuation_index") or ".summarization-" in path.name:
        raise NoTrajectory("it is a part of another trajectory")
    draft = _read(row, path)
    result = (path.parent.parent if path.parent.name == "agent" else path.parent) / "result.json"
    if not result.is_file() or not dig(trial := parse_json(result.read_bytes()), "task_name"):
        return draft
    failure = text(dig(trial, "exception_info", "exception_type"))
    trajectory = replace(draft.trajectory, instance_id=trial["task_name"], finished=not failure, exit_status=failure)
    return replace(draft, trajectory=trajectory, resolved=label(dig(trial, "verifier_result", "rewards", "reward")))


def read_wrapped(row: Row, path: Path) -> Draft:
    draft = _read(decoded(row["trajectory"]), path)
    trajectory = replace(draft.trajectory, instance_id=text(row.get("task_name")))
    return Draft(trajectory, label(row.get("reward")), str(row.get("trial_id") or draft.attempt))
