"""Tells a fix from what agents leave around it. Unknown kinds of file count as source, so no language is left out."""

import re
from enum import IntEnum
from pathlib import PurePosixPath

from swerm.diffs import Change


class Role(IntEnum):
    """Falls with the chance that a change to such a file is the fix."""

    SOURCE = 3
    SUPPORT = 2
    """Settings, tests and generated files that the repository already had. Some fixes are there."""
    OTHER = 1
    """Prose, scratch files, and new files of the kinds above."""
    BY_PRODUCT = 0
    """What a build, an installer or an editor wrote."""


_BY_PRODUCT = re.compile(
    r"(^|/)(node_modules|__pycache__|site-packages|\.?venv|CMakeFiles|\.gradle|\.tox|[^/]+\.(egg-info|cache))/"
    r"|\.(lock|sum|log|orig|bak|backup|rej|tmp|swp|patch|diff|map|min\.js)$|[-.]lock\.(json|yaml)$|~$",
    re.I,
)
_BUILD_OUTPUT = re.compile(r"(^|/)(_?build(-[^/]+)?|cmake-build[^/]*|dist|target|out|obj|coverage|vendor)/|\.(d|dep)$")
"""It tells only of new files, since some projects keep source under these names."""
_GENERATED = re.compile(
    r"(^|/)(dist|generated)/|^vendor/|^build/.*\.[cm]?js$|[._-]generated[._-]|\.(pb|tab)\.\w+$|_(pb2\.py|gen\.go)$"
    r"|(^|/)(configure|Makefile\.in|aclocal\.m4|config\.h\.in|ltmain\.sh)$"
)
_GENERATORS_NOTICE = re.compile(r"DO NOT EDIT|@generated\b|(?i:\b(auto-?|automatically )generated (by|from|file))")
_LINES_WITH_NOTICE = 10
_LONGEST_NEW_SOURCE = 1000
"""In lines. No agent types out a longer file, so a tool made or copied it."""
_PROSE = re.compile(
    r"\.(md|mdx|markdown|rst|adoc|rdoc|txt)$|^(docs?|documentation|examples?)/"
    r"|(^|/)(readme|changelog|changes|news|history|authors|license|release-notes)(-[^/.]*)?$",
    re.I,
)
_TEST = re.compile(
    r"(^|/)((?i:tests?|testing|testdata|testsuite|e2e|fixtures|benches|mocks)|__\w+__)/"
    r"|(^|/)([^/]+[._-][Tt]ests?|[a-z]+Test|tests?[A-Z_-][^/]*)/|^specs?/"
    r"|(^|[/_.-])(?i:tests?|conftest)([_.-][^/]*)?$|[_.](spec|snap)(\.\w+)?$|\.(stories\.\w+|feature|phpt)$"
    r"|[a-z0-9](Tests?|IT)\.\w+$|(^|/)Test[A-Z][^/]*$|(^|/)mock_[^/]*\.go$"
)
_SETTINGS = re.compile(
    r"\.(toml|ini|cfg|ya?ml|gradle(\.kts)?|gemspec|csproj|mod)$|(^|/)\.[^/]+(/|$)"
    r"|(^|/)(setup\.py|package\.json|composer\.json|tsconfig[^/]*|pom\.xml|Makefile|Dockerfile|Gemfile|CMakeLists\.txt)$"
)
_SCRATCH_NAME = re.compile(r"repro(?![a-z])|reproduc|(^|/)(debug|demo|verify|scratch|tmp|temp)(?![a-z])", re.I)
_ENTRY_POINT = re.compile(r"\bmain\s*\(|\b__main__\b")


def role_of(change: Change) -> Role:
    path, is_new = change.path, not change.old
    if _BY_PRODUCT.search(path) or (is_new and _BUILD_OUTPUT.search(path)):
        return Role.BY_PRODUCT
    if _SETTINGS.search(path) or _TEST.search(path) or _is_generated(change):
        return Role.OTHER if is_new else Role.SUPPORT
    if _PROSE.search(path) or (is_new and _is_scratch(change)):
        return Role.OTHER
    return Role.SOURCE


def _is_generated(change: Change) -> bool:
    """One attempt runs the generator and the next does not. Its many lines would drown the few of the fix."""
    if _GENERATED.search(change.path):
        return True
    if not change.hunks or change.hunks[0].old_start > 1:
        return False
    lines = change.hunks[0].lines
    if not change.old and len(lines) > _LONGEST_NEW_SOURCE:
        return True
    return any(map(_GENERATORS_NOTICE.search, lines[:_LINES_WITH_NOTICE]))


def _is_scratch(new_file: Change) -> bool:
    """Agents try things out in programs of their own, mostly in the top folder."""
    if _SCRATCH_NAME.search(new_file.path) or _ENTRY_POINT.search(new_file.added_text()):
        return True
    path = PurePosixPath(new_file.path)
    return len(path.parts) == 1 and path.suffix != ".go"  # A Go package keeps its source in the top folder.
