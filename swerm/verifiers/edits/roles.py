"""Tells a fix from what agents leave around it. Unknown kinds of file count as source, so no language is left out."""

import re
from enum import IntEnum
from pathlib import PurePosixPath

from swerm.diffs import Change


class Role(IntEnum):
    """Falls with the chance that a change to such a file is the fix."""

    SOURCE = 3
    SUPPORT = 2
    """Settings, and tests that the repository already had. Some fixes are there, as in a test framework's own code."""
    OTHER = 1
    """Prose, new tests and scratch files."""
    BY_PRODUCT = 0
    """What a build, an installer or an editor wrote."""


_BY_PRODUCT = re.compile(
    r"(^|/)(node_modules|__pycache__|site-packages|\.?venv|CMakeFiles|\.gradle|\.tox|[^/]+\.egg-info)/"
    r"|\.(lock|sum|log|orig|bak|backup|rej|tmp|swp|patch|diff|map|min\.js)$|[-.]lock\.(json|yaml)$|~$",
    re.I,
)
_BUILD_FOLDER = re.compile(r"(^|/)(_?build|dist|target|out|obj|coverage|vendor)/")
_PROSE = re.compile(
    r"\.(md|mdx|markdown|rst|adoc|rdoc|txt)$|^(docs?|documentation|examples?)/"
    r"|(^|/)(readme|changelog|changes|news|history|authors|license|release-notes)(-[^/.]*)?$",
    re.I,
)
_TEST = re.compile(
    r"(^|/)((?i:tests?|testing|testdata|e2e|fixtures)|__\w+__|[^/]+[._-][Tt]ests?)/"
    r"|(^|[/_.-])(?i:tests?|conftest)([_.-][^/]*)?$|[_.](spec|snap)(\.\w+)?$|[a-z0-9](Tests?|IT)\.\w+$"
    r"|(^|/)Test[A-Z][^/]*$|^specs?/"
)
_SETTINGS = re.compile(
    r"\.(toml|ini|cfg|ya?ml|gradle|gemspec|csproj|mod)$|(^|/)\.[^/]+(/|$)"
    r"|(^|/)(setup\.py|package\.json|composer\.json|tsconfig[^/]*|pom\.xml|Makefile|Dockerfile|Gemfile|CMakeLists\.txt)$"
)
_SCRATCH_NAME = re.compile(r"repro(?![a-z])|reproduc|(^|/)(debug|demo|verify|scratch|tmp|temp)(?![a-z])", re.I)
_ENTRY_POINT = re.compile(r"\bmain\s*\(|\b__main__\b")


def role_of(change: Change) -> Role:
    path, is_new = change.path, not change.old
    if _BY_PRODUCT.search(path) or (is_new and _BUILD_FOLDER.search(path)):
        return Role.BY_PRODUCT
    if _SETTINGS.search(path) or _TEST.search(path):
        return Role.OTHER if is_new else Role.SUPPORT
    if _PROSE.search(path) or (is_new and _is_scratch(change)):
        return Role.OTHER
    return Role.SOURCE


def _is_scratch(new_file: Change) -> bool:
    """Agents try things out in programs of their own, mostly in the top folder."""
    if _SCRATCH_NAME.search(new_file.path) or _ENTRY_POINT.search(new_file.added_text()):
        return True
    path = PurePosixPath(new_file.path)
    return len(path.parts) == 1 and path.suffix != ".go"  # A Go package keeps its source in the top folder.
