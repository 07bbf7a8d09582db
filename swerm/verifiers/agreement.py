"""The built-in verifier. It needs no training: right attempts at a task resemble each other, and wrong ones differ.

It reads an attempt's patch and steps, and never its verdict, its policy or the other tasks.
"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Sequence
from pathlib import Path
from statistics import fmean

from swerm.records import Trajectory
from swerm.verifiers.edits.views import VIEWS, Edit, changes_of, comparable_edits
from swerm.verifiers.verifier import Options, Score, Verifier

NAME = "agreement"
VERSION = 2
"""Raise it with every change to a score, here or in edits/. Stored scores and combined verifiers depend on it."""
ALONE = 0.5
"""The score of an attempt that has nothing to be compared with."""
LEAST = 0.01
"""Of an attempt that did something. One with no edit gets 0, and so comes last."""
TIE_BREAK = 1e-4
"""The most that an attempt with a patch loses for taking longer than the others."""
ENDING_CHARS = 8000


def load(model: str, options: Options) -> "Agreement | None":
    is_named = model == NAME and not Path(model).exists()
    if model and not is_named:
        return None
    options.refuse_all_but("concurrency", verifier="the built-in verifier")
    return Agreement()


class Agreement(Verifier):
    compares_attempts = True

    @property
    def fingerprint(self) -> str:
        return f"{NAME}-{VERSION}"

    def score(self, attempts: Sequence[Trajectory]) -> list[Score]:
        edits = comparable_edits([changes_of(attempt.patch) for attempt in attempts])
        return [Score(value, value) for value in agreement(attempts, edits)]


def agreement(attempts: Sequence[Trajectory], edits: Sequence[Edit]) -> list[float]:
    """From 0 to 1. Attempts are judged by their patches, and by their steps where those are all that is known."""
    values = []
    for edit, coverage, brevity in zip(edits, _coverage(edits), _brevity(attempts), strict=True):
        value = LEAST + (1 - LEAST) * coverage - TIE_BREAK * (1 - brevity)
        values.append(value if edit else 0.0)
    by_steps = [attempt.patch is None or not any(edits) for attempt in attempts]
    if any(by_steps):
        for at, value in enumerate(_judged_by_steps(attempts)):
            if by_steps[at]:
                values[at] = value
    # Rounding makes equal patches tie, in whatever order the sums were taken.
    return [round(value, 9) for value in values]


def _coverage(edits: Sequence[Edit]) -> list[float]:
    views = [shares for shares in coverage_by_view(edits).values() if shares]
    return [fmean(own) for own in zip(*views, strict=True)] if views else [ALONE] * len(edits)


def coverage_by_view(edits: Sequence[Edit]) -> dict[str, list[float]]:
    """In each view, the share of each other edit that an edit also makes, averaged over the others.

    A view in which there is nothing to compare has an empty list.
    """
    if sum(map(bool, edits)) < 2:
        return {name: [] for name in VIEWS}
    return {name: _shares_covered([edit.views[name] for edit in edits]) for name in VIEWS}


def _shares_covered(sets: Sequence[Collection[Hashable]]) -> list[float]:
    """Each set spreads one vote over its items, and collects the others' votes for them. No pairs are formed."""
    votes: dict[Hashable, float] = defaultdict(float)
    for items in sets:
        for item in items:
            votes[item] += 1 / len(items)
    voters = sum(map(bool, sets))
    if voters < 2:
        return []
    return [max(math.fsum(votes[item] for item in items) - 1, 0) / (voters - 1) for items in sets]


def num_chars(attempt: Trajectory) -> int:
    """The length of its steps."""
    total = 0
    for message in attempt.messages:
        total += len(message.content) + len(message.reasoning) + sum(len(call.arguments) for call in message.tool_calls)
    return total


def _brevity(attempts: Sequence[Trajectory]) -> list[float]:
    """The shortest attempt's length over each one's own. It is 1 for an attempt whose steps are not known."""
    lengths = [num_chars(attempt) for attempt in attempts]
    shortest = min(filter(None, lengths), default=0)
    return [shortest / length if length else 1.0 for length in lengths]


def _judged_by_steps(attempts: Sequence[Trajectory]) -> list[float]:
    """An agent that struggles goes on for longer, and ends elsewhere than the others. Both signs count the same."""
    with_steps = [at for at, attempt in enumerate(attempts) if num_chars(attempt)]
    values = [0.0] * len(attempts)
    if len(with_steps) == 1:
        values[with_steps[0]] = ALONE
    elif with_steps:
        brevities = _brevity(attempts)
        similarities = similarity_of_endings([attempts[at] for at in with_steps])
        for at, similarity in zip(with_steps, similarities, strict=True):
            values[at] = (brevities[at] + similarity) / 2
    return values


def similarity_of_endings(attempts: Sequence[Trajectory]) -> list[float]:
    """The mean cosine between the words at the end of each attempt's steps and those of the others."""
    vectors = [_unit_vector(_ending(attempt)) for attempt in attempts]
    total: dict[str, float] = defaultdict(float)
    for vector in vectors:
        for word, weight in vector.items():
            total[word] += weight
    others = max(len(attempts) - 1, 1)
    return [math.fsum(weight * (total[word] - weight) for word, weight in own.items()) / others for own in vectors]


def _ending(attempt: Trajectory) -> str:
    ending = ""
    for message in reversed(attempt.messages):
        texts = [message.content, *(call.arguments for call in message.tool_calls), ending]
        ending = "\n".join(texts)[-ENDING_CHARS:]
        if len(ending) == ENDING_CHARS:
            break
    return ending


def _unit_vector(text: str) -> dict[str, float]:
    weights = {word: 1 + math.log(count) for word, count in Counter(re.findall(r"\w+", text.lower())).items()}
    norm = math.hypot(*weights.values())
    return {word: weight / norm for word, weight in weights.items()}
