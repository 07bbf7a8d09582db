"""Keeps a patch's changes to setup.cfg, tox.ini and pyproject.toml, except those to the test runner's section."""

import re
import tomllib
from typing import Any

_RUNNER_SECTION = re.compile(r"""\s*\[+\s*(tool\s*[.:]\s*)?["']?pytest["']?\s*[\].]""")


def _split(text: str, toml: bool) -> tuple[str, str]:
    """The lines outside the runner's sections, and those inside."""
    parts: tuple[list[str], list[str]] = ([], [])
    inside = False
    for line in text.removeprefix("\ufeff").splitlines(keepends=True):
        if re.match(r"\s*\[[^,=]*\]\s*(#.*)?$" if toml else r"\[.*\]\s*([#;].*)?$", line):
            inside = bool(_RUNNER_SECTION.match(line))
        parts[inside].append(line)
    return "".join(parts[0]), "".join(parts[1])


def _pytest_table(text: str) -> Any:
    try:
        tool = tomllib.loads(text).get("tool")
    except (ValueError, RecursionError):
        return _split(text, toml=True)[1].strip()
    return tool.get("pytest") if isinstance(tool, dict) else None


def restore_runner_section(name: str, patched: str, trusted: str) -> str:
    toml = name.endswith(".toml")
    (project, runner), (_, trusted_runner) = _split(patched, toml), _split(trusted, toml)
    merged = patched if runner.strip() == trusted_runner.strip() else f"{project}\n{trusted_runner}"
    # TOML can also reach a table through dotted keys and inline tables. A file that does not parse stays broken.
    smuggled = toml and not isinstance(table := _pytest_table(merged), str) and table != _pytest_table(trusted)
    return trusted if smuggled else merged
