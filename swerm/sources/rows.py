"""What the rows of all task sets have in common."""

import json
import shlex
from collections.abc import Iterable
from typing import Any

from swerm.diffs import parse_diff
from swerm.records import Task, upstream_repo
from swerm.support.files import Row

# "csv" has no dot in the official harnesses either.
_NOT_TESTS = (".json", ".png", "csv", ".txt", ".md", ".jpg", ".jpeg", ".pkl", ".yml", ".yaml", ".toml")


class Refused(Exception):
    """A row that cannot become a task."""


def listed_tests(row: Row, column: str) -> tuple[str, ...]:
    value = row.get(column) or []
    try:
        tests = json.loads(value) if isinstance(value, str) else value
    except ValueError:
        tests = None
    if not isinstance(tests, list | tuple) or not all(isinstance(test, str) for test in tests):
        raise Refused(f"{column} is neither a list of names nor one in JSON")
    return tuple(dict.fromkeys(tests))


def files_to_run(row: Row) -> list[str]:
    """The official harnesses run the files of `test_patch`, never the listed ids. One that is deleted cannot run."""
    paths = [change.new for change in parse_diff(row.get("test_patch") or "") if change.new]
    return [path for path in paths if not path.endswith(_NOT_TESTS)]


def with_arguments(command: str, arguments: Iterable[str]) -> str:
    return " ".join([command, *map(shlex.quote, arguments)])


def make_task(row: Row, **fields: Any) -> Task:
    fail_to_pass, pass_to_pass = listed_tests(row, "FAIL_TO_PASS"), listed_tests(row, "PASS_TO_PASS")
    if not fail_to_pass:
        raise Refused("FAIL_TO_PASS is empty, so nothing can show that a patch works")
    if not fields["image"]:
        raise Refused("no image")
    name = str(row["instance_id"]).strip()
    files = {test.split("::")[0] for test in fail_to_pass + pass_to_pass if "::" in test}
    defaults: dict[str, Any] = {
        "instance_id": name,
        "repo": upstream_repo(row.get("repo") or "") or upstream_repo(name),
        "statement": (row.get("problem_statement") or "").strip(),
        "fail_to_pass": fail_to_pass,
        "pass_to_pass": pass_to_pass,
        "gold_patch": row["patch"] or "",
        "test_patch": row.get("test_patch") or "",
        "test_files": tuple(sorted(files)),
        "base_commit": row.get("base_commit") or "",
    }
    return Task(**defaults | fields)


def parser_name(official: str) -> str:
    return official.removeprefix("parse_log_")
