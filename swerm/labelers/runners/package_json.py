"""Keeps a patch's changes to package.json, except those to how its tests run."""

import json
import re
from typing import Any

from swerm.labelers.runners.files import MixedFile

_RUNNER_KEYS = ("jest", "jest-junit", "mocha", "vitest", "ava", "tap", "jasmine", "qunit", "nyc", "c8")
# A test script can call any other, so only the scripts that build the project are the patch's to change.
_BUILD_SCRIPT = re.compile(r"(pre|post)?(build|compile|bundle)\b")


def _parse(text: str) -> dict[str, Any] | None:
    try:
        package = json.loads(text.encode("latin-1"))
    except (ValueError, RecursionError):
        return None
    return package if isinstance(package, dict) else None


def _scripts(package: dict[str, Any], that_build: bool) -> dict[str, Any]:
    scripts = package.get("scripts")
    if not isinstance(scripts, dict):
        return {}
    return {name: script for name, script in scripts.items() if bool(_BUILD_SCRIPT.match(name)) == that_build}


def _test_settings(package: dict[str, Any]) -> dict[str, Any]:
    settings = {key: package[key] for key in _RUNNER_KEYS if key in package}
    return settings | {"scripts": _scripts(package, that_build=False)}


def restore_test_settings(file: MixedFile) -> str:
    """A file that does not parse stays broken."""
    patched = _parse(file.patched)
    trusted = _test_settings(_parse(file.trusted) or {})
    if patched is None or _test_settings(patched) == trusted:
        return file.patched
    merged = {key: value for key, value in patched.items() if key not in _RUNNER_KEYS} | trusted
    merged["scripts"] = trusted["scripts"] | _scripts(patched, that_build=True)
    return json.dumps(merged, indent=2) + "\n"
