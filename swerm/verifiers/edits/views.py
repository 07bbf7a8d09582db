"""Eight views of a patch, from where it edits to what it writes. Each view is a set, so that overlap can be counted."""

import re
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, pairwise

from swerm.diffs import BadDiff, Change, Hunk, parse_diff
from swerm.verifiers.edits.comments import STRING, without_comments
from swerm.verifiers.edits.inline_tests import without_inline_tests
from swerm.verifiers.edits.roles import Role, role_of

VIEWS = ("files", "functions", "positions", "lines", "removed", "tokens", "token_pairs", "whole")
NEARBY_LINES = 3
"""Edits this close to each other share some of their positions."""

_TOKEN = re.compile(r"\w+|[^\w\s]")
_STRING_OR_TOKEN = re.compile(f"{STRING}|{_TOKEN.pattern}")
_KEYWORD_DEFINITION = re.compile(
    r"\b(?:def|defp|fn|fun|func|function|sub|class|struct|impl|trait|interface|module)\s+(?:\([^()]*\)\s*)?([\w.]+)"
)
# As in C and Java: a type, a name and an opening bracket, on a line that is no statement.
_TYPED_DEFINITION = re.compile(
    r"\s*+(?!(?:return|else|new|throw|await|if|for|while|switch|raise|yield|assert|elif|with|not|and|or)\b)"
    r"(?:[\w<>\[\]:,*&]++\s++)+?[*&]*+([\w:~]++)\([^;]*$"
)
_LONGEST_DEFINITION = 300


@dataclass(frozen=True)
class ChangedLine:
    sign: str
    """`+` or `-`."""
    tokens: tuple[str, ...]
    position: int
    """Its line number in the file before the patch."""
    function: str
    """The name of the nearest definition above it, or "" where the hunk shows none."""


@dataclass
class Edit:
    """What a patch does to the files of one role, without comments and spacing."""

    views: dict[str, set[Hashable]] = field(default_factory=lambda: {name: set() for name in VIEWS})
    added: int = 0
    removed: int = 0

    def __bool__(self) -> bool:
        return bool(self.views["files"])


def changes_of(patch: str | None) -> list[Change]:
    """A broken diff cannot be applied, so it changes nothing."""
    try:
        return parse_diff(patch or "")
    except BadDiff:
        return []


def comparable_edits(patches: Sequence[Sequence[Change]]) -> list[Edit]:
    """The edits of one task's patches to its source or, if they show that the fix is elsewhere, to other files too."""
    edits = [_edit(changes, Role.SOURCE) for changes in patches]
    if all(edits):
        return edits
    with_support = [_edit(changes, Role.SUPPORT) for changes in patches]
    if 2 * sum(map(bool, edits)) < sum(map(bool, with_support)):
        return with_support
    return edits if any(edits) else [_edit(changes, Role.OTHER) for changes in patches]


def _edit(changes: Sequence[Change], least_role: Role) -> Edit:
    edit = Edit()
    changed: list[ChangedLine] = []
    for change in changes:
        if role_of(change) >= least_role:
            lines = [line for hunk in change.hunks for line in _changed_lines(hunk, change.path)]
            _add_places(edit, change, lines)
            changed += lines
    _add_content(edit, changed)
    return edit


def _add_places(edit: Edit, change: Change, lines: Sequence[ChangedLine]) -> None:
    path, views = change.path, edit.views
    if lines or change.move:
        views["files"].add(path)
    for line in lines:
        views["functions"].add((path, line.function))
        nearby = range(line.position - NEARBY_LINES, line.position + NEARBY_LINES + 1)
        views["positions"].update((path, position) for position in nearby)
        if line.sign == "-":
            views["removed"].add((path, line.tokens))


def _add_content(edit: Edit, lines: Sequence[ChangedLine]) -> None:
    """A new line repeats most of the line that it replaces, so only the tokens that come or go are counted."""
    added = [line.tokens for line in lines if line.sign == "+"]
    removed = [line.tokens for line in lines if line.sign == "-"]
    edit.added, edit.removed = len(added), len(removed)
    edit.views["lines"].update((line.sign, line.tokens) for line in lines)
    edit.views["tokens"] = _difference(chain(*added), chain(*removed))
    edit.views["token_pairs"] = _difference(chain(*map(pairwise, added)), chain(*map(pairwise, removed)))
    if lines:
        edit.views["whole"].add(frozenset(edit.views["lines"]))


def _difference(added: Iterable[Hashable], removed: Iterable[Hashable]) -> set[Hashable]:
    new, old = set(added), set(removed)
    return {("+", item) for item in new - old} | {("-", item) for item in old - new}


def _changed_lines(hunk: Hunk, path: str) -> list[ChangedLine]:
    """Leaves out the lines that only lose or gain a comment, spacing or a line end."""
    lines = list(_lines_of_code(hunk, path))
    removed = [line.tokens for line in lines if line.sign == "-"]
    added = [line.tokens for line in lines if line.sign == "+"]
    unchanged = Counter(removed) & Counter(added)
    to_skip = {"-": unchanged, "+": unchanged.copy()}
    changed = []
    for line in lines:
        if to_skip[line.sign][line.tokens]:
            to_skip[line.sign][line.tokens] -= 1
        else:
            changed.append(line)
    if changed or _is_only_respaced(hunk, path):
        return changed
    return lines  # To move or indent code, or to space a string, can be a whole fix.


def _code(hunk: Hunk, path: str, sign: str) -> list[str]:
    """The hunk's lines before the patch, for `-`, or after it, for `+`."""
    code = without_comments([line[1:] for line in hunk.lines if line[0] in (" ", sign)], path)
    return without_inline_tests(code, path, hunk.heading)


def _is_only_respaced(hunk: Hunk, path: str) -> bool:
    def layout(sign: str) -> list[tuple[int, list[str]]]:
        lines = filter(str.strip, _code(hunk, path, sign))
        return [(len(line) - len(line.lstrip()), _STRING_OR_TOKEN.findall(line)) for line in lines]

    return layout("-") == layout("+")


def _lines_of_code(hunk: Hunk, path: str) -> Iterator[ChangedLine]:
    """The removed and added lines that hold code."""
    before, after = iter(_code(hunk, path, "-")), iter(_code(hunk, path, "+"))
    position, function = hunk.old_start, _defined_name(hunk.heading)
    for line in hunk.lines:
        sign = line[0]
        if sign == "\\":
            continue
        old = next(before) if sign != "+" else ""
        new = next(after) if sign != "-" else ""
        function = _defined_name(old) or function
        tokens = () if sign == " " else tuple(_TOKEN.findall(old or new))
        if tokens:
            yield ChangedLine(sign, tokens, position, function)
        if sign != "+":
            position += 1


def _defined_name(line: str) -> str:
    line = line[:_LONGEST_DEFINITION]
    found = _KEYWORD_DEFINITION.search(line) or _TYPED_DEFINITION.match(line)
    return found[1] if found else ""
