"""What every kind of verifier takes and gives.

To add a kind, write a module in this folder, and add its name to `KINDS` in reward_model.py, above "language_model".
With this as smallest.py, `--model smallest` works in `swerm score` and `swerm rerank`, and in `RewardModel.load`:

    class Smallest(Verifier):
        fingerprint = "smallest-1"

        def score(self, attempts: Sequence[Trajectory]) -> list[Score]:
            values = [1 / (1 + len(attempt.patch or "")) for attempt in attempts]
            return [Score(score=value, raw_score=value) for value in values]

    def load(model: str, options: Options) -> Smallest | None:
        return Smallest() if model == "smallest" else None
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Protocol

from swerm.errors import UserError
from swerm.records import Trajectory


@dataclass(frozen=True)
class Score:
    score: float
    """From 0 to 1. If `calibrated`, it is the chance that the attempt is resolved. Otherwise it is `raw_score`."""
    raw_score: float
    """Before calibration. For a language model it is the paper's: exp(YES) / (exp(YES) + exp(NO))."""
    margin: float | None = None
    """The logit of `raw_score`, where the verifier has one."""
    num_tokens: int | None = None
    """How many tokens a language model read."""
    shortened: bool = False
    trained_on: bool = False
    """Whether the verifier was trained on this task, which makes its score no fair test."""
    full_tokens: int | None = None
    """The length before any shortening."""
    calibrated: bool = False

    def __post_init__(self) -> None:
        if not 0 <= self.score <= 1:  # NaN fails this too.
            raise UserError(f"The verifier gave the score {self.score}, which is not from 0 to 1.")


@dataclass(frozen=True)
class Options:
    """What the user gave beside the model. `RewardModel.load` describes each."""

    endpoint: str | None = None
    server: str = "vllm"
    max_tokens: int | None = None
    template: Path | None = None
    concurrency: int = 16
    with_scores: tuple[Path, ...] = ()

    def refuse_all_but(self, *known: str, verifier: str) -> None:
        """An option that a verifier passed over would let the user believe that it had an effect."""
        for field in fields(self):
            if field.name not in known and getattr(self, field.name) != field.default:
                raise UserError(f"--{field.name.replace('_', '-')} does not apply to {verifier}. Check --model.")


class Verifier(Protocol):
    compares_attempts: bool = False
    """Whether an attempt's score depends on the other attempts at its task."""
    needs_steps: bool = False
    """Whether it cannot judge a bare patch, such as a row of a predictions file."""
    concurrency: int = 1
    """How many threads may call `score` at once."""

    @property
    def fingerprint(self) -> str:
        """Names all that a score depends on but the attempts. Stored scores are reused only under the same one."""

    def score(self, attempts: Sequence[Trajectory]) -> list[Score]:
        """A score for each attempt, in order. Where there is no true score, it raises and never gives a default.

        With `compares_attempts` it is given all the attempts at one task, and otherwise one attempt at a time.
        """
