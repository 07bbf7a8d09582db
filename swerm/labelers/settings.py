"""Keeps a patch's changes to setup.cfg, tox.ini and pyproject.toml, except those to the test runner's section."""

import re
import tomllib
from typing import Any, NamedTuple

_TOML_HEADER = re.compile(r"\s*\[[^,=]*\]\s*(#.*)?$")
_INI_HEADER = re.compile(r"\[.*\]\s*([#;].*)?$")
_RUNNER_HEADER = re.compile(r"""\s*\[+\s*(tool\s*[.:]\s*)?["']?pytest["']?\s*[\].]""")


class _Sections(NamedTuple):
    project: str
    runner: str


def _split(text: str, header: re.Pattern[str]) -> _Sections:
    project: list[str] = []
    runner: list[str] = []
    current = project
    for line in text.removeprefix("\ufeff").splitlines(keepends=True):
        if header.match(line):
            current = runner if _RUNNER_HEADER.match(line) else project
        current.append(line)
    return _Sections("".join(project), "".join(runner))


def _pytest_table(text: str) -> Any:
    """Where the text does not parse, this gives the lines of the runner's sections instead."""
    try:
        tool = tomllib.loads(text).get("tool")
    except (ValueError, RecursionError):
        return _split(text, _TOML_HEADER).runner.strip()
    return tool.get("pytest") if isinstance(tool, dict) else None


def _still_configures_pytest(merged: str, trusted: str) -> bool:
    """TOML can also reach a table through dotted keys and inline tables. A file that does not parse stays broken."""
    table = _pytest_table(merged)
    return not isinstance(table, str) and table != _pytest_table(trusted)


def restore_runner_section(name: str, patched: str, trusted: str) -> str:
    is_toml = name.endswith(".toml")
    header = _TOML_HEADER if is_toml else _INI_HEADER
    sections = _split(patched, header)
    trusted_runner = _split(trusted, header).runner
    is_unchanged = sections.runner.strip() == trusted_runner.strip()
    merged = patched if is_unchanged else f"{sections.project}\n{trusted_runner}"
    return trusted if is_toml and _still_configures_pytest(merged, trusted) else merged
