"""The build step, which runs after the patch and before the tests, every time."""

import re
from pathlib import Path

from swerm.diffs import Change
from swerm.labelers.runners import RUNNERS
from swerm.labelers.runners.python import PYTHON
from swerm.labelers.scripts import OFFLINE_PIP, sourced
from swerm.records import Task

NETWORK_TROUBLE = r"Could not resolve host|ENOTFOUND|EAI_AGAIN|dial tcp|UnknownHostException|spurious network error"

_REFRESH = Path(__file__).with_name("refresh.sh").read_text()
# Without these, package managers spend minutes on trying a network that is not there.
_OFFLINE = f"{OFFLINE_PIP}export npm_config_offline=true CARGO_NET_OFFLINE=true GOPROXY=off COMPOSER_DISABLE_NETWORK=1"
# As under `set -e`, any command that fails ends the build. The tests then never start, so they run no old binary.
_BUILD = """\
trap 'say build-failed; exit 1' ERR
{build}
[ $? = 0 ]
trap - ERR"""

# How each toolchain names a package that it cannot get.
_MISSING_PACKAGE = re.compile(
    "|".join(
        [
            r"Cannot find (?:module|package) '([^']+)'",
            r"Failed to (?:load url|resolve import) \"?([^\s\"]+)",
            r"(?:module providing|provides) package ([^\s;:]+)",
            r"(?<!\S)([^\s@]+)@v\S+: (?:module lookup disabled|missing go\.sum entry|Get )",
            r"no matching package(?: named| found\s+searched package name:) `([^`]+)`",
            r"failed to (?:get|download) `([^` ]+)",
            r"(?:artifact|dependenc(?:y|ies)(?: at|:)|Could not (?:resolve|find)) [\w.-]+:([\w.-]+):",
            r"Could not find (?:gem ')?([\w-]+)",
            r"(?:Could NOT find |configuration file provided by \")(\w+)",
            r"cannot find -l(\w+)",
        ]
    )
)


def is_plain_python(task: Task) -> bool:
    """Whether nothing but Python's bytecode can stand between the task's source and its tests."""
    return RUNNERS[task.parser].files is PYTHON and not task.build


def script_files(task: Task, command: str, network: bool) -> dict[str, bytes]:
    """refresh.sh and command.sh, which test.sh sources. The tests run in the shell that the build leaves."""
    if is_plain_python(task):
        return {"refresh.sh": b"", "command.sh": command.encode()}
    steps = [
        "set -o pipefail",
        "" if network else _OFFLINE,
        _BUILD.format(build=task.build) if task.build else "",
        command,
        "return",
    ]
    return {"refresh.sh": sourced(_REFRESH), "command.sh": "\n".join(steps).encode()}


def unmet_need(task: Task, changes: list[Change], log: str) -> str:
    """Why a failed run says nothing of the patch: it declares a dependency that the image lacks. Or else ""."""
    files = RUNNERS[task.parser].files
    added = "\n".join(change.added_text() for change in changes if files.is_manifest(change.path))
    declared = {word.removeprefix("-l") for word in re.findall(r"[\w@][\w@./-]*|-l\w+", added)}
    if not declared:
        return ""
    for found in _MISSING_PACKAGE.finditer(log):
        package = next(filter(None, found.groups()))
        # What is imported can lie inside the package that is declared, as `lodash/fp` does.
        parts = package.split("/")
        if any("/".join(parts[:length]) in declared for length in range(1, len(parts) + 1)):
            return f"it declares the dependency {package}, which the image lacks"
    return ""
