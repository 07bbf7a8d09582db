"""Rows that carry swebench 5's `eval_script`, as those of SWE-bench Multilingual and Verified do."""

import re

from swerm.records import Task
from swerm.sources.rows import Refused, build_script, make_task, official_image, parser_name
from swerm.support.files import Row

_APPLIES_TESTS = re.compile(r"^git apply[^\n]*<<\s*'?(\w+)'?\n.*?^\1$", re.M | re.S)
_AROUND_TESTS = re.compile(r"(.*)^[^\n]*>>>>> Start Test Output[^\n]*\n(.*?)\n[^\n]*>>>>> End Test Output", re.M | re.S)
# We activate the environment and restore the tests ourselves, and the other git calls only write to the log.
_OURS = re.compile(r"#|(\{ )?set [-+]|source \S*activate|conda activate|cd /testbed$|git (?!submodule)|rm -f |$")
_SHELL_OPTIONS = re.compile(r"(\{ )?set [-+]|$")
_INSTALLS = re.compile(r"\b(pip3? install|setup\.py|make|pdm|poetry install)\b")


def recognises(row: Row) -> bool:
    return bool(row.get("eval_script"))


def _parser(row: Row, command: str) -> str:
    """Two of swebench's parsers only choose among others, by the task's id. The command shows the same choice."""
    parser = parser_name(row["log_parser"])
    if parser == "jekyll":
        return "cucumber" if "cucumber" in command else "minitest"
    if parser == "immutable_js":
        return "jest_json" if "--json" in command else "jest"
    return parser


def to_task(row: Row) -> Task:
    """What the script does before it applies the test patch is set-up or installing. What follows is the build."""
    if (row.get("eval_type") or "pass_and_fail") != "pass_and_fail":
        raise Refused(f"its eval_type is `{row['eval_type']}`, and only `pass_and_fail` is supported")
    script = _APPLIES_TESTS.sub("\0", row["eval_script"].replace("\r\n", "\n"))
    parts = _AROUND_TESTS.match(script)
    if parts is None:
        raise Refused("eval_script has no `>>>>> Start Test Output` and `>>>>> End Test Output` around its tests")
    before, _, after = parts[1].partition("\0")
    preparation = [line for line in map(str.strip, before.split("\n")) if not _OURS.match(line)]
    build = [line for line in after.replace("\0", "").split("\n") if not _SHELL_OPTIONS.match(line.strip())]
    command = parts[2]
    parser = _parser(row, command)
    if parser == "maven":  # Its tests are named by the calls that the shell traces.
        command = f"set -x\n{command}"
    return make_task(
        row,
        image=row.get("image") or row.get("docker_image") or official_image("swebench", row),
        command=command,
        parser=parser,
        build=build_script(build),
        install="\n".join(line for line in preparation if _INSTALLS.search(line)),
        setup="\n".join(line for line in preparation if not _INSTALLS.search(line)),
    )
