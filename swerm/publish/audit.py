"""Looks at the rows of a data set, as they are written, for labels that a model cannot learn or learns too easily."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

from swerm.prompt import Chat
from swerm.records import Trajectory

CLOSING_MESSAGES, CLOSING_LINES, CLOSING_CHARACTERS = 2, 3, 300
"""A transcript's closing lines are the last few of each of its last messages, since a farewell can follow a verdict."""
LEAST_ROWS = 8
"""Of each label. With fewer, a word can tell the labels apart by chance."""
MOST_ROWS = 500
"""Of each label and run. Rows come in the order of their hashes, so these are a fair sample."""
LEAST_GAP = 0.9
"""Between a phrase's shares of the two labels. An honest sign, such as a spent budget, is in only some failures."""
_WORD = re.compile(r"\w+|[^\w\s\x00-\x7f]")
"""A word, or a sign such as a tick."""


@dataclass(frozen=True, slots=True)
class Sample:
    """What the audit needs of one row."""

    trajectory_id: str
    policy: str
    run: str
    resolved: bool
    prompt_hash: int
    closing: str

    @classmethod
    def of(cls, trajectory: Trajectory, prompt: Chat, resolved: bool) -> "Sample":
        lines = []
        for message in trajectory.messages[-CLOSING_MESSAGES:]:
            lines += message.content[-CLOSING_CHARACTERS:].strip().splitlines()[-CLOSING_LINES:]
        names = trajectory.id, trajectory.policy, trajectory.run
        return cls(*names, resolved, hash(prompt[-1]["content"]), "\n".join(lines))


@dataclass(frozen=True)
class Contradiction:
    """Two attempts with the same prompt."""

    resolved_id: str
    unresolved_id: str


@dataclass(frozen=True)
class Giveaway:
    """A closing line that tells the label in the rows of a policy, or in those of one of its runs."""

    policy: str
    run: str
    """Empty where it holds for all the policy's rows."""
    line: str
    resolved: bool
    share: float
    """Of the rows with that label, which end in such a line."""
    share_of_others: float


class Audit:
    def __init__(self) -> None:
        self._ids_by_prompt: dict[bool, dict[int, str]] = {True: {}, False: {}}
        self._by_run: dict[tuple[str, str, bool], list[Sample]] = defaultdict(list)

    def add_prompt(self, sample: Sample) -> None:
        """For an attempt that is no row, but whose label may contradict that of one."""
        self._ids_by_prompt[sample.resolved].setdefault(sample.prompt_hash, sample.trajectory_id)

    def add(self, sample: Sample) -> None:
        self.add_prompt(sample)
        of_run = self._by_run[sample.policy, sample.run, sample.resolved]
        if len(of_run) < MOST_ROWS:
            of_run.append(sample)

    def contradictions(self) -> list[Contradiction]:
        resolved, unresolved = self._ids_by_prompt[True], self._ids_by_prompt[False]
        pairs = sorted((resolved[prompt], unresolved[prompt]) for prompt in resolved.keys() & unresolved.keys())
        return [Contradiction(*pair) for pair in pairs]

    def giveaways(self) -> list[Giveaway]:
        runs_by_policy: dict[str, dict[str, _Phrases]] = defaultdict(lambda: defaultdict(_Phrases))
        for (policy, run, _), samples in sorted(self._by_run.items()):
            for sample in samples:
                runs_by_policy[policy][run].add(sample)
        return [found for policy, runs in runs_by_policy.items() for found in _giveaways_of(policy, runs)]


class _Phrases:
    """In how many rows of each label a phrase stands in the closing lines."""

    def __init__(self) -> None:
        self.rows: Counter[bool] = Counter()
        self.counts: dict[bool, Counter[str]] = {True: Counter(), False: Counter()}
        self.samples: list[Sample] = []

    def add(self, sample: Sample) -> None:
        self.rows[sample.resolved] += 1
        self.counts[sample.resolved].update(_phrases(sample.closing))
        self.samples.append(sample)

    def include(self, other: "_Phrases") -> None:
        self.rows += other.rows
        self.samples += other.samples
        for label, counts in other.counts.items():
            self.counts[label].update(counts)

    def _share(self, phrase: str, label: bool) -> float:
        return self.counts[label][phrase] / self.rows[label]

    def giveaway(self, policy: str, run: str) -> Giveaway | None:
        if min(self.rows[True], self.rows[False]) < LEAST_ROWS:
            return None
        gaps = [
            (self._share(phrase, label) - self._share(phrase, not label), label, phrase)
            for label, counts in self.counts.items()
            for phrase, count in counts.items()
            if count >= LEAST_GAP * self.rows[label]
        ]
        gap, label, phrase = max(gaps, default=(0.0, True, ""))
        if gap < LEAST_GAP:
            return None
        lines = (line for sample in self.samples if sample.resolved == label for line in sample.closing.split("\n"))
        example = next(line for line in lines if phrase in _phrases(line))
        return Giveaway(policy, run, example.strip(), label, self._share(phrase, label), self._share(phrase, not label))


def _phrases(text: str) -> set[str]:
    """Words and pairs of words. A whole line would not do, since a verdict's line often names the task."""
    phrases = set()
    for line in text.lower().split("\n"):
        words = _WORD.findall(line)
        phrases.update(words)
        phrases.update(map(" ".join, pairwise(words)))
    return phrases


def _giveaways_of(policy: str, runs: dict[str, _Phrases]) -> Iterator[Giveaway]:
    """Small runs show a giveaway only together, and one run among many shows it only alone."""
    together = _Phrases()
    for phrases in runs.values():
        together.include(phrases)
    of_policy = together.giveaway(policy, "")
    if of_policy:
        yield of_policy
    else:
        yield from filter(None, (phrases.giveaway(policy, run) for run, phrases in runs.items()))
