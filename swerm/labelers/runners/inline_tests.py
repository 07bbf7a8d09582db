"""Rust keeps tests inside its source files. This keeps a patch's changes to such a file, except those to its tests."""

import re
from dataclasses import dataclass

from swerm.labelers.runners.files import MixedFile

# Comments, raw strings, strings and characters: a brace in one of them opens or closes nothing.
_NOT_CODE = re.compile(
    r"""//[^\n]*|/\*.*?(?:\*/|\Z)|\bb?r(\#*)".*?(?:"\1|\Z)|"(?:[^"\\]|\\.)*+"?|'(?:[^'\\]|\\.[^'\n]{0,8})'""", re.S
)
_ITEM = re.compile(
    r"(?P<attributes>(?:#\[[^\]]{0,500}+\]\s*+){0,50}+)(?:pub(?:\([^)]{0,99}\))?\s+)?(?:async\s+)?"
    r"\b(?P<kind>mod|fn)\s+(?P<name>\w+)[^{;]{0,500}+[{;]"
)
_TEST_ATTRIBUTE = re.compile(r"#\[\s*(cfg\((all\()?\s*test\b|(\w+::)*test\b)")


@dataclass(frozen=True)
class _Item:
    """A module or a function, with the attributes above it."""

    name: str
    is_module: bool
    is_test: bool
    start: int
    end: int


def _closing_braces(code: str) -> dict[int, int]:
    """By the place after each opening brace, the place after the brace that closes it."""
    closing, still_open = {}, []
    for brace in re.finditer("[{}]", code):
        if brace[0] == "{":
            still_open.append(brace.end())
        elif still_open:
            closing[still_open.pop()] = brace.end()
    return closing


def _items(text: str) -> list[_Item]:
    code = _NOT_CODE.sub(lambda found: " " * len(found[0]), text)
    closing = _closing_braces(code)
    items = []
    for found in _ITEM.finditer(code):
        is_test = bool(_TEST_ATTRIBUTE.search(found["attributes"]))
        end = closing.get(found.end(), found.end())
        items.append(_Item(found["name"], found["kind"] == "mod", is_test, found.start(), end))
    return items


def _outermost(items: list[_Item]) -> list[_Item]:
    outer: list[_Item] = []
    for item in items:
        if not outer or item.start >= outer[-1].end:
            outer.append(item)
    return outer


def _trusted_tests(file: MixedFile) -> dict[tuple[str, bool], list[str]]:
    """The texts of the test modules and functions that hold a listed test, by their name and kind."""
    listed = {part for test in file.listed_tests for part in re.findall(r"\w+", test)[-2:]}
    listed -= {"test", "tests"}
    texts: dict[tuple[str, bool], list[str]] = {}
    for item in _outermost([item for item in _items(file.trusted) if item.is_test]):
        text = file.trusted[item.start : item.end]
        # A macro can write a test, so its name need not follow `fn`.
        defined = re.findall(r"(?:\b(?:fn|mod)\s+|!\s*[({]\s*)(\w+)", text)
        if not file.listed_tests or not listed.isdisjoint(defined):
            texts.setdefault((item.name, item.is_module), []).append(text)
    return texts


def restore_inline_tests(file: MixedFile) -> str:
    """Tests that are not listed stay as the patch has them, since they may call what only the gold patch has."""
    trusted = _trusted_tests(file)
    if not trusted or not file.patched:
        return file.patched
    stand_ins = [
        item
        for item in _items(file.patched)
        if (item.name, item.is_module) in trusted and (item.is_module or item.is_test)
    ]
    pieces, position = [], 0
    missing = {key: list(texts) for key, texts in trusted.items()}
    for item in _outermost(stand_ins):
        key = item.name, item.is_module
        text = missing[key].pop(0) if missing[key] else trusted[key][-1]
        pieces += [file.patched[position : item.start], text]
        position = item.end
    pieces.append(file.patched[position:])
    pieces += [f"\n{text}\n" for texts in missing.values() for text in texts]
    return "".join(pieces)
