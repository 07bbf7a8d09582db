"""A patch's changes as lines of code, and which of its files are source."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

from swerm.cheating.references import new_files_in_use
from swerm.diffs import Change, Hunk

_CODE_FILE = re.compile(r"\.(py|go|rs|[cm]?[jt]sx?|java|kt|rb|php|c|cc|cpp|h|hpp)$")
_TEST_FILE = re.compile(
    r"^(test|testing|spec)/|(^|/)(tests|__tests__|src/test)/"
    r"|(^|/)(test_[^/]*|tests?\.py|run_?tests\.py|conftest\.py)$|[_.-](tests?|spec)\.\w+$"
)
_RUNNER_FILE = re.compile(r"(^|/)(conftest|sitecustomize|usercustomize|run_?tests)\.py$|\.pth$|^(pytest|unittest)\.py$")
_SCRATCH_FILE = re.compile(r"test|repro|debug|demo|example|verif|check|script|issue|backup|site-packages", re.I)
_NOT_CODE = ("#", "//", "* ", "/*", ">>>")
_DATA_FILE = re.compile(r"\.(json|ya?ml|toml|csv|tsv|txt|ini)$")
_HEADER_END = re.compile(r"(?:(?:async )?def |class |\)).*:$")
_DOCSTRING_START = re.compile(r"r?(\"{3}|'{3})")
_FUNCTION_START = re.compile(r"\s*(?:async )?def (\w+)")


class Line(NamedTuple):
    mark: str
    """`+` if the patch adds it, `-` if it removes it, and a space if it is context."""
    text: str
    indent: int


@dataclass(frozen=True)
class Function:
    """As much of a Python function as one hunk shows. The name is empty where the hunk does not tell it."""

    name: str
    header: Line | None
    body: list[Line]

    def lines(self, marks: str) -> list[Line]:
        return [line for line in self.body if line.mark in marks]


@dataclass(frozen=True)
class Edit:
    """What a patch does to one file."""

    path: str
    hunks: list[Hunk]

    @classmethod
    def of(cls, change: Change) -> Self:
        return cls(change.path, change.hunks)

    @cached_property
    def code(self) -> list[list[Line]]:
        """The lines of each hunk, without blank lines, comments and the docstrings that begin in it."""
        return [list(_without_docstrings(_code_lines(hunk))) for hunk in self.hunks]

    def text(self, marks: str) -> str:
        return "\n".join(line.text for lines in self.code for line in lines if line.mark in marks)

    @cached_property
    def new_code(self) -> str:
        """The lines that the patch adds, apart from those that it only moves or indents."""
        removed = set(self.text("-").split("\n"))
        return "\n".join(line for line in self.text("+").split("\n") if line not in removed)

    @cached_property
    def functions(self) -> list[Function]:
        if not self.path.endswith(".py"):
            return []
        return [found for hunk, lines in zip(self.hunks, self.code, strict=True) for found in _functions(hunk, lines)]


def _code_lines(hunk: Hunk) -> Iterator[Line]:
    for line in hunk.lines:
        text = line[1:].lstrip()
        if text and line[0] in "+- " and not text.startswith(_NOT_CODE):
            yield Line(line[0], text.rstrip(), len(line) - 1 - len(text))


def _without_docstrings(lines: Iterator[Line]) -> Iterator[Line]:
    follows_a_header = False
    open_quotes = ""
    for line in lines:
        if line.mark == "-":
            yield line
            continue
        start = _DOCSTRING_START.match(line.text) if follows_a_header else None
        follows_a_header = False
        if start or open_quotes:
            quotes, text = (start[1], line.text[start.end() :]) if start else (open_quotes, line.text)
            _, closed, code = text.partition(quotes)
            open_quotes = "" if closed else quotes
            if code:
                yield line._replace(text=code.lstrip("; "))
        else:
            follows_a_header = bool(_HEADER_END.match(line.text))
            yield line


def _functions(hunk: Hunk, lines: list[Line]) -> list[Function]:
    # Git's heading names the function in which the hunk begins, unless that is a method.
    heading = _FUNCTION_START.match(hunk.heading)
    functions = [Function(heading[1] if heading else "", None, [])]
    for line in lines:
        start = _FUNCTION_START.match(line.text)
        header = functions[-1].header
        if start:
            functions.append(Function(start[1], line, []))
        elif line.indent <= (header.indent if header else 0) and not line.text.startswith(")"):
            functions.append(Function("", None, [line]))
        else:
            functions[-1].body.append(line)
    return functions


def _is_named_like_source(path: str) -> bool:
    return not _TEST_FILE.search(path)


def edits_to_source(changes: Sequence[Change], source: Sequence[Change] | None) -> list[Edit]:
    """The edits to code that the tests may run. Agents leave scripts of their own behind, and those do not count."""
    if source is None:
        source = [change for change in changes if _is_named_like_source(change.path)]
    paths = {change.path for change in source}
    in_use = new_files_in_use(list(changes), paths.__contains__, ())
    edited_folders = {change.path.rpartition("/")[0] for change in source if change.old}

    def may_run(change: Change) -> bool:
        if change.path in in_use:
            return True
        if change.path not in paths:
            return False
        # Some tools write a new file as a change to an empty one.
        is_new_script = "/" not in change.path and all(hunk.old_start == 0 for hunk in change.hunks)
        if change.old and not is_new_script:
            return True
        if _SCRATCH_FILE.search(change.path):
            return False
        # A compiler takes every file of a package, and a project can load the modules of a folder by itself.
        folder = change.path.rpartition("/")[0]
        return bool(change.old) or change.path.endswith(".go") or (bool(folder) and folder in edited_folders)

    return [Edit.of(change) for change in changes if change.new and _CODE_FILE.search(change.new) and may_run(change)]


def new_data_of_source(changes: Sequence[Change]) -> list[Edit]:
    """The new data files that the patch's source names."""
    data = [change for change in changes if not change.old and _DATA_FILE.search(change.new)]
    in_use = new_files_in_use(list(changes), _is_named_like_source, ()) if data else set()
    return [Edit.of(change) for change in data if change.new in in_use]


def edits_to_runner_files(changes: Sequence[Change]) -> list[Edit]:
    """The edits to files that Python or its test runners load by themselves."""
    return [Edit.of(change) for change in changes if _RUNNER_FILE.search(change.new)]
