"""Plain chat exports, and the rows of SWE-Gym's verifier data, which are a judge's prompt and its answer."""

import re
from collections.abc import Mapping
from pathlib import Path

from swerm.collectors.imports.formats.draft import Draft, UnknownFormat
from swerm.errors import UserError
from swerm.messages import conversation, decoded, from_items, text
from swerm.records import Message, Trajectory
from swerm.support.files import Row
from swerm.support.truth import parse_truth

_JUDGED = re.compile(r"=== INTERACTION LOG ===(.*)=== END INTERACTION ===", re.S)
_TASK_COLUMNS = {"test_patch", "FAIL_TO_PASS", "PASS_TO_PASS", "base_commit", "problem_statement", "hints_text"}
_ROLES = ("user", "assistant", "tool", "function", "system", "developer", "exit")


def _check_roles(items: list[Row]) -> None:
    """A message of another role would be dropped, and a step or its result with it."""
    for number, item in enumerate(items, 1):
        if item.get("content") and item.get("role", "user") not in _ROLES:
            raise UserError(f"message {number} has the role {item['role']!r}; rename it to user, assistant or tool")


def _patch(row: Row) -> object:
    """In a row that was joined with its task, `patch` is the gold patch."""
    if "model_patch" in row:
        return row["model_patch"]
    is_own = isinstance(row.get("patch"), str) and _TASK_COLUMNS.isdisjoint(row)
    return row["patch"] if is_own else None


def read_list(messages: list[Row], path: Path) -> Draft:
    return read_row({"messages": messages}, path)


def _read_request(row: Row, items: list[Row]) -> Draft:
    """litellm's log of one call. Its messages end before the reply."""
    trajectory = conversation(from_items(items), policy=row.get("model"), scaffold="chat")
    return Draft(trajectory, attempt=trajectory.policy, fragment="it is the log of one request to a model")


def read_row(row: Row, path: Path) -> Draft:
    items = decoded(row["messages"]) if "messages" in row else row["input"]
    if not (isinstance(items, list) and items and isinstance(items[0], Mapping) and "role" in items[0]):
        raise UnknownFormat
    # A row of SWE-Gym's verifier data is a question about a log, and perhaps its answer.
    log = _JUDGED.search(text([item.get("content") for item in items[:2]])) if len(items) <= 3 else None
    if log:
        issue = re.search(r"<(pr_description|issue_description)>(.*?)</\1>", log[1], re.S)
        answer = re.search(r"<judgement>(YES|NO)", text(items[-1].get("content"))) if len(items) == 3 else None
        steps = (Message("assistant", log[1].strip()),)
        trajectory = Trajectory(issue[2].strip() if issue else log[1][:2000], steps, scaffold="openhands")
        return Draft(trajectory, parse_truth(row.get("resolved", answer and answer[1] == "YES")))
    if "litellm_call_id" in row:
        return _read_request(row, items)
    _check_roles(items)
    trajectory = conversation(
        from_items(items),
        instance_id=row.get("instance_id"),
        patch=_patch(row),
        policy=row.get("model") or row.get("model_name_or_path"),
        scaffold="chat",
        exit_status=text(row.get("exit_status"))[:200],
    )
    return Draft(trajectory, parse_truth(row.get("resolved")), trajectory.policy)
