"""SWE-smith. Its images hold correct code, a row's `patch` is the bug, and the fix is that patch reversed."""

import re
from pathlib import PurePosixPath
from typing import Any

from swerm.diffs import Change, parse_diff
from swerm.records import Task, upstream_repo
from swerm.sources.rows import Refused, listed_tests, make_task, with_arguments
from swerm.support.files import Row

_FLAGS = "--disable-warnings --color=no --tb=no --verbose"
_DEFAULT = (f"pytest {_FLAGS}", "pytest_verbose")
# The repositories whose command or parser is not the default.
EXCEPTIONS = {
    "mido/mido": (f"pytest {_FLAGS} -rs -c /dev/null", "pytest_verbose"),
    "paramiko/paramiko": ("pytest -rA --color=no --disable-warnings", "pytest"),
    "pydantic/pydantic": (f"/root/.local/bin/uv run pytest {_FLAGS}", "pytest_verbose"),
    "python/mypy": ("pytest --color=no -rA -k", "pytest"),
    "tkrajina/gpxpy": ("pytest test.py --verbose --color=no --tb=no --disable-warnings", "pytest_verbose"),
    "tornadoweb/tornado": ("python -m tornado.test --verbose", "unittest"),
    "un33k/python-slugify": ("python test.py --verbose", "unittest"),
}
# These run only the files of their listed tests. The others run their whole suite.
LISTED_FILES_ONLY = {
    "conan-io/conan",
    "dask/dask",
    "getmoto/moto",
    "iterative/dvc",
    "modin-project/modin",
    "pandas-dev/pandas",
    "project-monai/monai",
    "scrapy/scrapy",
    "sqlfluff/sqlfluff",
    "sunpy/sunpy",
    "sympy/sympy",
    "tobymao/sqlglot",
}
_CARGO = "cargo test --verbose"
# The Rust repositories whose command is not the default.
RUST_COMMANDS = {
    "burntsushi/ripgrep": "cargo test --all --verbose",
    "clap-rs/clap": "make test-full ARGS=--verbose",
    "huggingface/tokenizers": f"cd tokenizers && {_CARGO}",
    "hyperium/hyper": f"{_CARGO} --features full",
    "rust-itertools/itertools": f"{_CARGO} --all-features",
    "rust-lang/mdbook": "cargo test --workspace --verbose",
    "tokio-rs/tokio": f"{_CARGO} --features full -- --skip try_exists",
    "uuid-rs/uuid": f"{_CARGO} --all-features",
}


def recognises(row: Row) -> bool:
    return str(row.get("repo")).startswith("swesmith/") or "swesmith." in str(row.get("image_name"))


def _image(row: Row) -> str:
    """The oldest rows name their image in a form that cannot be pulled."""
    name = row.get("docker_image") or row.get("image_name") or ""
    if "/" in name:
        return name.replace("__", "_1776_")
    return "swebench/swesmith.x86_64." + str(row["repo"]).split("/")[-1].lower().replace("__", "_1776_")


def _files(repo: str, tests: tuple[str, ...]) -> list[str]:
    if repo == "un33k/python-slugify":
        return ["test.py"]
    if repo == "tornadoweb/tornado":
        modules = (re.search(r"\((.*)\.\w+\)", test) for test in tests)
        return sorted({module[1].replace(".", "/") + ".py" for module in modules if module})
    return sorted({test.split("::")[0].removeprefix("../dev/") for test in tests})


def _are_pytests(tests: tuple[str, ...], bug: list[Change]) -> bool:
    """C++ and PHP have `::` in their names too. pytest's begin with a file, though not always a `.py`."""
    files = [test.partition("::")[0] for test in tests if "::" in test]
    if any(file.endswith(".py") for file in files):
        return True
    return any("." in file for file in files) and any(change.path.endswith(".py") for change in bug)


def _python_fields(repo: str, row: Row, bug: list[Change]) -> dict[str, Any]:
    fail_to_pass, pass_to_pass = listed_tests(row, "FAIL_TO_PASS"), listed_tests(row, "PASS_TO_PASS")
    if repo not in EXCEPTIONS and not _are_pytests(fail_to_pass + pass_to_pass, bug):
        raise Refused("of SWE-smith, only the Python, Go and Rust tasks are supported")
    command, parser = EXCEPTIONS.get(repo, _DEFAULT)
    hidden, others = _files(repo, fail_to_pass), _files(repo, pass_to_pass)
    if repo == "python/mypy":
        cases = [test.split("::")[-1] for test in fail_to_pass + pass_to_pass]
        command = with_arguments(command, [" or ".join(cases)])
    elif repo in LISTED_FILES_ONLY:
        command = with_arguments(command, hidden + others)
    # A doctest's file can be the one that holds the bug.
    buggy = {change.path for change in bug}
    return {
        "command": command,
        "parser": parser,
        "test_files": tuple(sorted({*hidden, *others})),
        "hidden_files": tuple(path for path in hidden if path not in buggy),
    }


def _runner_fields(row: Row, bug: list[Change]) -> dict[str, Any]:
    """A row names neither its language nor its command. In Go and Rust, all repositories have nearly the same."""
    repo = upstream_repo(row["repo"])
    endings = {PurePosixPath(change.path).suffix for change in bug}
    is_pytest = any(".py::" in test for test in listed_tests(row, "FAIL_TO_PASS"))
    if ".go" in endings and not is_pytest:
        return {"command": "go test -v ./...", "parser": "gotest"}
    if ".rs" in endings and not is_pytest:
        return {"command": RUST_COMMANDS.get(repo, _CARGO), "parser": "cargo"}
    return _python_fields(repo, row, bug)


def to_task(row: Row) -> Task:
    if not listed_tests(row, "FAIL_TO_PASS"):
        raise Refused("FAIL_TO_PASS is empty, so nothing can show that a patch works")
    bug = parse_diff(row["patch"])
    return make_task(
        row,
        **_runner_fields(row, bug),
        image=_image(row),
        bug_patch=row["patch"],
        gold_patch="".join(change.reversed().text() for change in bug),
        base_commit="",
    )
