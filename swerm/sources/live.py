"""SWE-bench-Live, and its MultiLang set, whose rows each bring a parser of their own as Python source."""

import re

from swerm.records import Task
from swerm.sources.rows import Refused, as_script, build_script_of, make_task, official_image
from swerm.support.files import Row

# A few images keep the repository one folder down. Patches are applied there, but commands start from the top.
_FIND_REPOSITORY = """\
export TESTBED=$PWD
[ -e .git ] || for folder in */.git; do [ -e "$folder" ] && cd "${folder%/.git}" && break; done"""
_GO_TO_TOP = 'cd "$TESTBED"'


def recognises(row: Row) -> bool:
    return bool(row.get("test_cmds"))


def _kept_for_the_parser(commands: str) -> str:
    return f'{{\n{commands}\n}} 2>&1 | tee "$SWERM_IO/printed"'


def to_task(row: Row) -> Task:
    image = row.get("docker_image") or official_image("starryzhang", row)
    tests, printing = as_script(row["test_cmds"]), as_script(row.get("print_cmds"))
    build = build_script_of(row.get("rebuild_cmds"))
    source = row.get("log_parser") or row.get("parser") or "pytest"
    if "sweb.eval.win." in image:
        raise Refused("it needs a Windows image")
    if re.search(r"\bdotnet\b", tests):
        raise Refused("there is no runner for the language `c#`")
    if source.strip().lower() == "pytest":
        return make_task(row, image=image, parser="pytest", command=f"{tests}\n{printing}".strip(), build=build)
    if not re.search(r"\bparser\b", source):
        raise Refused("its log_parser is neither `pytest` nor source that defines `parser`")
    return make_task(
        row,
        image=image,
        parser="row_parser",
        parser_source=source,
        setup=_FIND_REPOSITORY,
        build=f"{_GO_TO_TOP}\n{build}",
        command=f"{tests}\n{_kept_for_the_parser(printing)}" if printing.strip() else _kept_for_the_parser(tests),
    )
