"""Users' own tasks, and SWE-rebench, whose form they take: rows that carry their image and an `install_config`."""

import json
import re
import shlex
from typing import Any

from swerm.records import Task
from swerm.sources.rows import (
    PYTHON_PARSERS,
    Refused,
    as_script,
    build_script_of,
    files_to_run,
    make_task,
    parser_name,
    with_arguments,
)
from swerm.support.files import Row

# `$NAME`, `${NAME}`, and `${NAME:-word}` or `${NAME:+word}` where the word holds nothing that a shell would run.
_REFERENCE = r"\$[A-Za-z_]\w*|\$\{[A-Za-z_]\w*(?::?[-+](?:[\w/:.,=@%+ -]|\$[A-Za-z_])*)?\}"
_PIECES = re.compile(rf"(\\\$|{_REFERENCE})", re.A)


def recognises(row: Row) -> bool:
    return bool(row.get("install_config"))


def install_config(row: Row) -> dict[str, Any]:
    config = row["install_config"]
    config = json.loads(config) if isinstance(config, str) else config
    if not config.get("test_cmd"):
        raise Refused("install_config has no test_cmd")
    return dict(config)


def _export(name: str, value: str) -> str:
    """As in a Dockerfile's ENV, other variables are expanded, `\\$` is a dollar sign, and all else is text."""
    if not re.fullmatch(r"[A-Za-z_]\w*", name, re.A):
        raise Refused(f"env_vars has {name!r}, which is no variable's name")
    words = []
    for piece in _PIECES.split(value):
        if piece == "\\$":
            words.append("'$'")
        elif _PIECES.fullmatch(piece):
            words.append(f'"{piece}"')
        elif piece:
            words.append(shlex.quote(piece))
    return f"export {name}={''.join(words)}"


def to_task(row: Row) -> Task:
    config = install_config(row)
    parser = parser_name(config.get("log_parser") or "pytest")
    command = as_script(config["test_cmd"])
    if parser in PYTHON_PARSERS:
        command = with_arguments(command, files_to_run(row))
    variables = {"LANG": "C.UTF-8", "LC_ALL": "C.UTF-8"} | dict(config.get("env_vars") or {})
    exports = [_export(name, str(value)) for name, value in variables.items() if value is not None]
    return make_task(
        row,
        image=row.get("docker_image") or row.get("image_name"),
        parser=parser,
        command=command,
        build=build_script_of(config.get("build")),
        install=as_script(config.get("install")),
        setup="\n".join([*exports, as_script(config.get("eval_commands"))]),
        workdir=row.get("workdir") or "/testbed",
    )
