"""What the rows of all task sets have in common."""

import json
import re
import shlex
from collections.abc import Iterable
from typing import Any

from swerm.diffs import parse_diff
from swerm.records import Task, upstream_repo
from swerm.support.files import Row
from swerm.support.task_ids import canonical_id

PYTHON_PARSERS = {
    *("pytest", "pytest_verbose", "pytest_options", "pytest_v2", "unittest", "django", "sympy", "matplotlib"),
    *("astroid", "astropy", "flask", "marshmallow", "pvlib", "pydicom", "pylint", "pyvista", "requests", "scikit"),
    *("seaborn", "sphinx", "sqlfluff", "xarray"),
}

# "csv" has no dot in the official harnesses either.
_NOT_TESTS = (".json", ".png", "csv", ".txt", ".md", ".jpg", ".jpeg", ".pkl", ".yml", ".yaml", ".toml")
# A step that fetches or cleans can fail without harm: an image holds its dependencies, and may hold nothing to clean.
_FETCHES_OR_CLEANS = re.compile(
    r"((python3? -m |uv )?pip3? install|(npm|pnpm|yarn|bundle|composer|poetry) (install|ci|update)|git submodule"
    r"|go mod (download|tidy)|cargo fetch|apt(-get)? )[^;&|#\\]*|make (dist)?clean|yarn"
)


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


def as_script(value: Any) -> str:
    """A field that holds a command, a list of commands, or nothing."""
    if value and not isinstance(value, str | list):
        raise Refused(f"{value!r} is neither a command nor a list of commands")
    return "\n".join(value) if isinstance(value, list) else value or ""


def build_script(lines: Iterable[str]) -> str:
    """A task's build step, which any line that fails will end, unless it only fetches or cleans."""
    return "\n".join(f"{line} || true" if _FETCHES_OR_CLEANS.fullmatch(line.strip()) else line for line in lines)


def build_script_of(value: Any) -> str:
    """The same for a field. The shell overlooks a failure before `&&`, unless `eval` makes one command of the list."""
    if not isinstance(value, list):
        return build_script(as_script(value).split("\n"))
    return build_script(f"eval {shlex.quote(step)}" if "&&" in step else step for step in value)


def official_image(namespace: str, row: Row, separator: str = "_1776_") -> str:
    """The name that swebench and its forks give a task's image. An image's name cannot hold `__`."""
    return f"{namespace}/sweb.eval.x86_64.{canonical_id(row['instance_id']).replace('__', separator)}:latest"


def parser_name(official: str) -> str:
    return official.strip().removeprefix("parse_log_")


def _without_line_numbers(tests: tuple[str, ...]) -> tuple[str, ...]:
    """Rust names a doctest by its line, which any patch to the file can move."""
    return tuple(dict.fromkeys(re.sub(r" \(line \d+\)", "", test) for test in tests))


def make_task(row: Row, **fields: Any) -> Task:
    """Reads the columns that all sets share. Where FAIL_TO_PASS is empty, the controls find both lists."""
    fail_to_pass, pass_to_pass = listed_tests(row, "FAIL_TO_PASS"), listed_tests(row, "PASS_TO_PASS")
    if not fields["image"]:
        raise Refused("no image")
    if fields["parser"] == "cargo":
        fail_to_pass = _without_line_numbers(fail_to_pass)
        pass_to_pass = tuple(test for test in _without_line_numbers(pass_to_pass) if test not in fail_to_pass)
    files = set()
    if fields["parser"] in PYTHON_PARSERS:
        files = {test.split("::")[0] for test in fail_to_pass + pass_to_pass if "::" in test}
    name = str(row["instance_id"]).strip()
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
