"""Rows of the large public trajectory sets on the Hub."""

import re
from pathlib import Path

from swerm.collectors.imports.formats.draft import Draft
from swerm.messages import conversation, decoded, dig, from_items, text
from swerm.records import Message, upstream_repo
from swerm.support.files import Row, parse_json
from swerm.support.truth import parse_truth

_SMITH_MARKUP = re.compile(r"function|parameter|bash|command|path|file_text|(old|new)_str|insert_line|view_range")


def _task_id(row: Row) -> str:
    """Some exports number a task's attempts at the end of its id."""
    return re.sub(r"(-\d+)_\d+$", r"\1", row["instance_id"])


def read_nebius_swe_agent(row: Row, path: Path) -> Draft:
    roles = {"ai": "assistant", "user": "user"}
    trajectory = conversation(
        (
            Message(roles[item["role"]], text(item["text"]))
            for item in decoded(row["trajectory"])
            if item["role"] in roles
        ),
        instance_id=_task_id(row),
        patch=row.get("generated_patch"),
        scaffold="swe-agent",
        policy=row.get("model_name"),
        finished=row.get("exit_status") == "submitted",
        exit_status=row.get("exit_status"),
    )
    return Draft(trajectory, parse_truth(row["target"]), trajectory.policy)


def read_nebius_rebench(row: Row, path: Path) -> Draft:
    trajectory = conversation(
        from_items(decoded(row["trajectory"])),
        instance_id=_task_id(row),
        repo=upstream_repo(text(row.get("repo"))),
        source="swe-rebench",
        patch=row.get("model_patch"),
        scaffold="openhands",
        finished=row.get("exit_status") == "submit",
        exit_status=text(row.get("exit_status"))[:200],
    )
    return Draft(trajectory, parse_truth(row.get("resolved")), str(row["trajectory_id"]))


def read_swe_gym(row: Row, path: Path) -> Draft:
    result, messages = decoded(row["test_result"]), list(from_items(decoded(row["messages"])))
    trajectory = conversation(
        messages,
        instance_id=_task_id(row),
        source="swe-gym",
        patch=dig(result, "git_patch"),
        scaffold="openhands",
        policy=row["run_id"].split("_maxiter")[0],
        finished=any(step.name == "finish" for message in messages for step in message.tool_calls),
        exit_status=text(row.get("error"))[:200],
    )
    return Draft(
        trajectory, None if dig(result, "report", "error_eval") else parse_truth(row.get("resolved")), row["run_id"]
    )


def _smith_step(message: Message) -> str:
    """The same in the set's three renderings: the words of an action, and the end of an observation."""
    if message.role != "assistant":
        return " ".join(re.sub(r"^OBSERVATION:", "", message.content, flags=re.I)[-400:].split()[-20:])
    said = message.content
    for step in message.tool_calls:
        arguments = (
            parse_json(step.arguments) if step.arguments.startswith("{") and step.arguments.endswith("}") else {}
        )
        said += " ".join(["", step.name, *map(str, arguments.values())])
    return " ".join(sorted(word for word in set(re.findall(r"\w+", said)) if not _SMITH_MARKUP.fullmatch(word)))


def read_swe_smith(row: Row, path: Path) -> Draft:
    """The set's `patch` column belongs to other rows, so the patch is unknown."""
    trajectory = conversation(
        from_items(decoded(row["messages"])),
        instance_id=row["instance_id"],
        source="swe-smith",
        scaffold="swe-agent",
        policy=row.get("model"),
    )
    steps = list(trajectory.messages)
    while steps and steps[-1].role != "assistant":  # Some renderings end with the answer to `submit`.
        steps.pop()
    resolved = parse_truth(row.get("resolved"))
    return Draft(trajectory, resolved, f"{trajectory.policy} {resolved}", "\n".join(map(_smith_step, steps)))
