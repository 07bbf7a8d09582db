"""Chooses one of a task's candidates. Hidden-test verdicts are not among the inputs."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from swerm.diffs import BadDiff, parse_diff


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
        changed = (line for hunk in change.hunks for line in hunk.lines if line[0] in "+-")
        for line in changed:
            without_comment = re.sub(r"(^|\s)#.*", "", line[1:])
            code = re.sub(r"(?<=\S)\s+", "", without_comment).rstrip()
            if code:
                lines.append(f"{change.path}{line[0]}{code}")
    return "\n".join(lines)


def _best_first(candidates: Sequence[Candidate]) -> list[Candidate]:
    """The patch's text settles a tie, so that the order of the inputs does not."""
    return sorted(candidates, key=lambda candidate: (-candidate.score, candidate.patch or ""))


def top_half(candidates: Sequence[Candidate]) -> list[Candidate]:
    return _best_first(candidates)[: (len(candidates) + 1) // 2]


def choose(candidates: Sequence[Candidate], method: str) -> Candidate:
    """Tests choose first, where any candidate passes them. Then the score does or, for `vote`, the commonest patch."""
    kept = [candidate for candidate in candidates if candidate.passes] or candidates
    if method != "vote":
        return _best_first(kept)[0]
    forms = {candidate.patch: normalised(candidate.patch or "") for candidate in kept}
    votes = Counter(forms[candidate.patch] for candidate in kept)
    return max(kept, key=lambda candidate: votes[forms[candidate.patch]])
