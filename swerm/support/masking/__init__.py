"""Masks keys, tokens and passwords, by their shape and by their context, in time linear in the text.

Hyperscan finds the few places where a secret could stand. Python judges the text near each, and reads a whole text only
if it holds a secret.
"""

import re
import threading
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator
from functools import cache, lru_cache
from typing import Any

from swerm.support.masking import shapes
from swerm.support.masking.contexts import CONTEXTS
from swerm.support.masking.values import Span

MASK = "[MASKED SECRET]"
VERSION = 1
"""Of the rules. Manifests and cached token counts depend on it."""

_FINDERS: list[Callable[[str], Iterator[Span]]] = [shapes.secrets_by_shape, *(context.secrets for context in CONTEXTS)]

# The scanner reports each hit by a number. That is the index in `_FINDERS` of the finder that judges it, or one of two
# numbers after those: for a secret too long to judge from an excerpt, and for a word that a colour code splits.
_BY_SHAPE = 0
_TOO_LONG_TO_JUDGE = len(_FINDERS)
_SPLIT_WORD = len(_FINDERS) + 1

_BYTES_BEFORE, _BYTES_AFTER = 200, 240
"""The excerpt around a hit that its finder is shown."""
_BYTES_JUDGED_TOO = 32
"""A hit this soon after one of the same kind lies well inside that one's excerpt, and needs none of its own."""

# A colour code or an escaped character, as in the JSON of a tool call, must hide no secret.
_COLOUR = r"(?:\x1b|\\{1,8}(?:u001[bB]|x1[bB]|033|e))\[[0-9;]{0,20}[mK]"
_ESCAPE = re.compile(rf"""{_COLOUR}|\\{{1,15}}["'nrt]|&quot;""")
# grep colours what it found, which can be a part of a name or of a key. Such a text is also read without its colours.
_COLOUR_IN_WORD = r"(?:^|[^\\])[A-Za-ln-z_-](?:(?:\x1b|\\+u001b)\[[0-9;]*[mK])+[\w-]{2}"
_JSON_SYNTAX = re.compile(r'\\u001b|\\.|"')
_JSON_MEANING = {'"': "\n", '\\"': '"', "\\\\": "\\", "\\n": "\n", "\\r": "\r", "\\t": "\t", "\\u001b": "\x1b"}
_scanning = threading.Lock()


@cache
def _scanner() -> Any:
    import hyperscan

    triggers = [(trigger, _BY_SHAPE, 0) for trigger in shapes.TRIGGERS]
    triggers += [(trigger, _TOO_LONG_TO_JUDGE, 0) for trigger in shapes.LONG_TRIGGERS]
    triggers += [(_COLOUR_IN_WORD, _SPLIT_WORD, hyperscan.HS_FLAG_SINGLEMATCH)]
    triggers += [(context.trigger, place, hyperscan.HS_FLAG_CASELESS) for place, context in enumerate(CONTEXTS, 1)]
    expressions, ids, flags = zip(*triggers, strict=True)
    scanner = hyperscan.Database()
    scanner.compile([expression.encode() for expression in expressions], list(ids), flags=list(flags))
    return scanner


def _without_escapes(text: str) -> str:
    """The text with each escape replaced by plain characters of the same length, so that positions stay."""

    def replace(escape: re.Match[str]) -> str:
        length, last = len(escape[0]), escape[0].replace("&quot;", '"')[-1]
        if last in "\"'":
            return last * length
        return ("\n" if last == "n" else " ").rjust(length)

    return _ESCAPE.sub(replace, text)


@lru_cache(maxsize=4096)
def _holds_secret(finder: int, excerpt: bytes, is_json: bool) -> bool:
    text = excerpt.decode(errors="replace")
    if is_json:
        text = _JSON_SYNTAX.sub(lambda found: _JSON_MEANING.get(found[0], found[0]), text)
    return any(_FINDERS[finder](_without_escapes(text)))


def _excerpt(data: bytes, finder: int, end: int) -> bytes:
    """The text around a trigger. It is kept to one line where that is enough, since the same lines come often."""
    before, after = data[max(0, end - _BYTES_BEFORE) : end], data[end : end + _BYTES_AFTER]
    if finder == _BY_SHAPE or not CONTEXTS[finder - 1].spans_lines:
        before = before.rpartition(b"\n")[2].rpartition(b"\\n")[2]
        after = after.partition(b"\n")[0].partition(b"\\n")[0]
    return before + after


def _is_suspect(data: bytes, *, is_json: bool, has_colours: bool = True) -> bool:
    """Whether the text near any of the scanner's hits holds a secret."""
    hits: list[tuple[int, int]] = []
    with _scanning:
        _scanner().scan(data, lambda finder, start, end, flags, context: hits.append((finder, end)))
    judged_to: dict[int, int] = {}
    for finder, end in hits:
        if finder == _TOO_LONG_TO_JUDGE:
            return True
        if finder == _SPLIT_WORD:
            if has_colours and _is_suspect(re.sub(_COLOUR.encode(), b"", data), is_json=is_json, has_colours=False):
                return True
        elif end >= judged_to.get(finder, 0):
            judged_to[finder] = end + _BYTES_JUDGED_TOO
            if _holds_secret(finder, _excerpt(data, finder, end), is_json):
                return True
    return False


def may_hold_secret(data: bytes) -> bool:
    """A quick first look at JSON. Where it says no, `mask` would change none of the strings in it."""
    return _is_suspect(data, is_json=True)


def _secrets(text: str) -> list[Span]:
    plain = _without_escapes(text)
    return [span for finder in _FINDERS for span in finder(plain)]


def _secrets_under_colours(text: str) -> list[Span]:
    """Those of the text without its colour codes, at their places in the text that has them."""
    cuts: list[int] = []  # Where each colour code was, in the text without them.
    removed = [0]  # How many characters the first n codes have.
    for colour in re.finditer(_COLOUR, text):
        cuts.append(colour.start() - removed[-1])
        removed.append(removed[-1] + len(colour[0]))
    if not cuts:
        return []
    spans = _secrets(re.sub(_COLOUR, "", text))
    return [(start + removed[bisect_right(cuts, start)], end + removed[bisect_left(cuts, end)]) for start, end in spans]


def _lines_of_a_diff(secret: str) -> str:
    """Where a secret spans lines of a diff: those lines, emptied. They stay, so that the hunk keeps its length."""
    marks = re.findall(r"\n.?", secret)
    return "".join(marks) if set(marks) <= {"\n+", "\n-", "\n "} else ""


def _masked_once(text: str) -> str:
    pieces, copied_to = [], 0
    spans = _secrets(text) + _secrets_under_colours(text)
    spans.sort(key=lambda span: (span[0], -span[1]))  # Of two that start together, the longer comes first.
    for start, end in spans:
        if start >= copied_to:
            pieces += [text[copied_to:start], MASK, _lines_of_a_diff(text[start:end])]
        copied_to = max(copied_to, end)
    return "".join([*pieces, text[copied_to:]])


def mask_name(name: str) -> str:
    """For a few short texts, where compiling the scanner would take longer than reading them."""
    return _masked_once(name)


def mask(text: str) -> str:
    """The text with `MASK` in place of each secret. Masking it again changes nothing."""
    while _is_suspect(text.encode(errors="replace"), is_json=False):
        masked = _masked_once(text)
        if masked == text:
            break
        text = masked
    return text
