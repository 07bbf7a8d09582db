"""Chooses one of a task's candidates. Hidden-test verdicts are not among the inputs."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

from swerm.diffs import BadDiff, parse_diff
from swerm.verifiers.edits.comments import without_comments

_SPACE_IN_A_LINE = re.compile(r"(?<=\S)\s+")


@dataclass(frozen=True)
class Candidate:
    patch: str | None
    score: float
    number: int = 0
    """Its row among the scores."""
    passes: bool = True
    """Whether the user's test command passes with the patch."""


def normalised(patch: str) -> str:
    """The changed lines, without comments, blank lines or differences in spacing."""
    try:
        changes = sorted(parse_diff(patch), key=lambda change: change.path)
    except BadDiff:
        return patch
    lines = []
    for change in changes:
        for hunk, sign in product(change.hunks, "-+"):
            side = [line for line in hunk.lines if line[0] in (" ", sign)]
            codes = without_comments([line[1:] for line in side], change.path)
            for line, code in zip(side, codes, strict=True):
                if line[0] == sign and code.strip():
                    lines.append(change.path + sign + _SPACE_IN_A_LINE.sub("", code))
    return "\n".join(lines)


def _best_first(candidates: Sequence[Candidate]) -> list[Candidate]:
    """In a tie the shorter patch has less litter. Then its text decides, so that no name or order of inputs does."""
    return sorted(candidates, key=lambda one: (-one.score, len(one.patch or ""), one.patch or ""))


def top_half(candidates: Sequence[Candidate]) -> list[Candidate]:
    return _best_first(candidates)[: (len(candidates) + 1) // 2]


def choose(candidates: Sequence[Candidate], method: str) -> Candidate:
    """Tests choose first, where any candidate passes them. Then the score does or, for `vote`, the commonest patch."""
    kept = _best_first([candidate for candidate in candidates if candidate.passes] or candidates)
    if method != "vote":
        return kept[0]
    forms = {candidate.patch: normalised(candidate.patch or "") for candidate in kept}
    votes = Counter(forms[candidate.patch] for candidate in kept)
    return max(kept, key=lambda candidate: votes[forms[candidate.patch]])
