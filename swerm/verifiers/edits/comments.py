"""Takes comments and docstrings out of a hunk.

A hunk can begin or end inside a comment, so no lexer for whole files can read it. The rules here are approximate. A
mistake costs little: every candidate's hunks go through the same rules, and the result is only compared.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import pairwise
from pathlib import PurePosixPath

STRING = r""""(?:[^"\\\n]|\\.)*+"?|'(?:[^'\\\n]|\\.)*+'?"""
"""One that is never closed ends with its line, so no text is scanned twice."""
_SENTENCE = re.compile(r"[ \t]*(?=.*\b(?:the|an|that|be|are|will|of)\b)(?:[A-Za-z][a-z']*[,.]? ){5}[^=;{}]*")
_LONGEST_SENTENCE = 200
_BEFORE_AN_OPENING = re.compile(r"(?:[:=(,]|#.*+)\s*+[rfbu]{0,2}$")


@dataclass(frozen=True)
class Syntax:
    line: str
    """A pattern for the start of a comment that ends with its line."""
    block: tuple[str, str] | None = None
    """The marks around a comment of several lines."""

    @cached_property
    def pattern(self) -> re.Pattern[str]:
        """Finds comments, as the group `comment`, and strings, in which a comment's mark means nothing."""
        comment = f"(?:{self.line}).*"
        if self.block:
            start, end = map(re.escape, self.block)
            # After a backslash or a star, the mark is part of a pattern such as **/*.go.
            comment = rf"(?<![\\*]){start}(?s:.*?)(?:{end}|\Z)|{comment}"
        return re.compile(f"(?P<comment>{comment})|{STRING}")


_C_BLOCK = ("/*", "*/")
_DOCSTRING = ('"""', '"""')
_SLASHES = Syntax(r"(?<![:\\])//", _C_BLOCK)
_SUFFIXES = {
    Syntax("#", _DOCSTRING): "py pyi pyx pxd jl ex exs",
    Syntax(r"(?<!\S)#(?!\{)"): "rb rake sh bash zsh pl pm r nim cr ps1 tcl cmake yml yaml toml cfg ini",
    Syntax(r"(?<!:)//|(?<!\S)#(?!\[)", _C_BLOCK): "php tf hcl nix",
    Syntax("--", _C_BLOCK): "sql",
    Syntax("--"): "lua hs elm ada adb vhd",
    Syntax(";"): "clj cljs cljc el lisp scm rkt asm",
    Syntax("%"): "erl hrl tex",
    Syntax("!"): "f90 f95",
    Syntax("<!--", ("<!--", "-->")): "html xml svg",
}
_BY_SUFFIX = {f".{suffix}": syntax for syntax, suffixes in _SUFFIXES.items() for suffix in suffixes.split()}


@cache
def _syntax_of(suffix: str) -> Syntax:
    """Most languages write comments as C does."""
    return _BY_SUFFIX.get(suffix.lower(), _SLASHES)


def without_comments(lines: Sequence[str], path: str) -> list[str]:
    """As many lines as were given, with their comments cut out. The lines follow each other in the file at `path`."""
    if not lines:
        return []
    syntax = _syntax_of(PurePosixPath(path).suffix)
    text = "\n".join(lines)
    if syntax.block and _begins_inside(text, *syntax.block):
        text = syntax.block[0] + " " + text
    code = syntax.pattern.sub(_blank_comment, text).split("\n")
    return ["" if _is_sentence(line) else line for line in code]


def _blank_comment(found: re.Match[str]) -> str:
    return "\n" * found[0].count("\n") if found["comment"] else found[0]


def _is_sentence(line: str) -> bool:
    """A hunk from the middle of a long comment shows neither of its marks."""
    return len(line) < _LONGEST_SENTENCE and _SENTENCE.fullmatch(line) is not None


def _begins_inside(text: str, start: str, end: str) -> bool:
    """Whether the text begins inside a comment of several lines."""
    if start == end:
        return _begins_inside_docstring(text.split(start))
    before, found, after = text.partition(end)
    if found:
        return start not in before and not after.partition("\n")[0].strip()
    return all(re.match(r"\s*\*(\s|$)", line) for line in text.split("\n"))


def _begins_inside_docstring(parts: list[str]) -> bool:
    """`parts` lie between the marks, which open and close in turn. The first mark that shows its side decides."""
    for number, (before, after) in enumerate(pairwise(parts)):
        has_text_after = bool(after.partition("\n")[0].strip(" \r)"))
        if has_text_after or _BEFORE_AN_OPENING.search(before[-_LONGEST_SENTENCE:]):
            return number % 2 == 1
        if before.strip():
            return number % 2 == 0
    # A lone mark starts the hunk. Most hunks change code, so it is taken to close a docstring.
    return len(parts) > 1
