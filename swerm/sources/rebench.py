"""SWE-rebench, its V2, and users' own tasks: rows that carry their image and commands."""

import json
import re
import shlex
from typing import Any

from swerm.records import Task
from swerm.sources.rows import Refused, files_to_run, make_task, parser_name, with_arguments
from swerm.support.files import Row

# `$NAME`, `${NAME}`, and `${NAME:-word}` or `${NAME:+word}` where the word holds nothing that a shell would run.
_REFERENCE = r"\$[A-Za-z_]\w*|\$\{[A-Za-z_]\w*(?::?[-+](?:[\w/:.,=@%+ -]|\$[A-Za-z_])*)?\}"
_PIECES = re.compile(rf"(\\\$|{_REFERENCE})", re.A)


def recognises(row: Row) -> bool:
    return bool(row.get("install_config"))


def _script(value: Any) -> str:
    return "\n".join(value) if isinstance(value, list) else value or ""


def _export(name: str, value: str) -> str:
    """As in a Dockerfile's ENV, other variables are expanded, `\\$` is a dollar sign, and all else is text."""
    if not re.fullmatch(r"[A-Za-z_]\w*", name, re.A):
        raise Refused(f"env_vars has {name!r}, which is no variable's name")
    words = []
    for at, piece in enumerate(_PIECES.split(value)):
        if piece == "\\$":
            words.append("'$'")
        elif at % 2:
            words.append(f'"{piece}"')
        elif piece:
            words.append(shlex.quote(piece))
    return f"export {name}={''.join(words)}"


def to_task(row: Row) -> Task:
    config = row["install_config"]
    config = json.loads(config) if isinstance(config, str) else config
    if not (command := _script(config.get("test_cmd"))):
        raise Refused("install_config has no test_cmd")
    common = {
        "image": row.get("docker_image") or row.get("image_name"),
        "parser": parser_name(config.get("log_parser") or "pytest"),
    }
    if "language" in row and not row.get("docker_image"):  # V2 has no install step, and its commands name the tests.
        workdir = "/" + row["repo"].split("/")[-1]
        return make_task(row, **common, command=command, workdir=workdir, setup="git reset -q --hard HEAD")
    variables = {"LANG": "C.UTF-8", "LC_ALL": "C.UTF-8"} | dict(config.get("env_vars") or {})
    exports = [_export(name, str(value)) for name, value in variables.items() if value is not None]
    return make_task(
        row,
        **common,
        command=with_arguments(command, files_to_run(row)),
        install=_script(config.get("install")),
        setup="\n".join([*exports, _script(config.get("eval_commands"))]),
        workdir=row.get("workdir") or "/testbed",
    )
