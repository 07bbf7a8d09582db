"""SWE-smith. Its images hold correct code, a row's `patch` is the bug, and the fix is that patch reversed."""

import re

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
    """Rust, C++ and PHP have `::` in their names too. pytest's begin with a file, though not always a `.py`."""
    files = [test.partition("::")[0] for test in tests if "::" in test]
    if any(file.endswith(".py") for file in files):
        return True
    return any("." in file for file in files) and any(change.path.endswith(".py") for change in bug)


def to_task(row: Row) -> Task:
    repo = upstream_repo(row["repo"])
    fail_to_pass, pass_to_pass = listed_tests(row, "FAIL_TO_PASS"), listed_tests(row, "PASS_TO_PASS")
    command, parser = EXCEPTIONS.get(repo, _DEFAULT)
    bug = parse_diff(row["patch"])
    if repo not in EXCEPTIONS and fail_to_pass and not _are_pytests(fail_to_pass + pass_to_pass, bug):
        raise Refused("its tests are not pytest's, and only Python tasks are supported")
    hidden, others = _files(repo, fail_to_pass), _files(repo, pass_to_pass)
    if repo == "python/mypy":
        command = with_arguments(command, [" or ".join(test.split("::")[-1] for test in fail_to_pass + pass_to_pass)])
    elif repo in LISTED_FILES_ONLY:
        command = with_arguments(command, hidden + others)
    return make_task(
        row,
        image=_image(row),
        command=command,
        parser=parser,
        bug_patch=row["patch"],
        gold_patch="".join(change.reversed().text() for change in bug),
        test_files=tuple(sorted({*hidden, *others})),
        # A doctest's file can be the one that holds the bug.
        hidden_files=tuple(path for path in hidden if all(path != change.path for change in bug)),
        base_commit="",
    )
