"""`swerm.RewardModel`: loads a verifier of any kind, and scores what a caller's program gives it."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Self

from swerm.errors import UserError
from swerm.records import Trajectory
from swerm.support.parallel import ordered_map
from swerm.verifiers.attempts import Attempt, BadAttempt, task_key, to_trajectory
from swerm.verifiers.verifier import Options, Score, Verifier

if TYPE_CHECKING:
    from swerm.prompt.tokens import Tokenizer

KINDS = (
    "agreement",
    "combined",
    "language_model",  # It takes any folder or Hub id, so it comes last.
)
"""The modules of this folder that hold a kind of verifier. Each is imported only when its turn comes."""


@dataclass(frozen=True)
class RewardModel:
    verifier: Verifier

    @classmethod
    def load(
        cls,
        folder_or_hub_id: str | Path | None = None,
        endpoint: str | None = None,
        *,
        server: str = "vllm",
        max_tokens: int | None = None,
        template: Path | None = None,
        concurrency: int = 16,
        with_scores: Iterable[str | Path] = (),
    ) -> Self:
        """
        Args:
            folder_or_hub_id: A trained reward model, any instruction model, or the file of a combined verifier.
                With none, the built-in verifier is used.
            endpoint: The address of a server that runs the language model. With none, it runs in this process.
            server: The kind of that server.
            max_tokens: The length to which prompts are shortened, in place of the model's window.
            template: A Jinja file with another verifier's prompt.
            concurrency: How many requests the server gets at once.
            with_scores: For a combined verifier: tables of the scores that it combines, in the order of its fit.
        """
        for name, number in (("max_tokens", max_tokens), ("concurrency", concurrency)):
            if number is not None and number < 1:
                raise UserError(f"{name} must be 1 or more, not {number}.")
        model = "" if folder_or_hub_id is None else str(folder_or_hub_id)
        options = Options(endpoint, server, max_tokens, template, concurrency, tuple(map(Path, with_scores)))
        for kind in KINDS:
            verifier = import_module(f"swerm.verifiers.{kind}").load(model, options)
            if verifier is not None:
                return cls(verifier)
        raise UserError(f"{model} is no verifier of a known kind.")

    @property
    def compares_attempts(self) -> bool:
        return self.verifier.compares_attempts

    @property
    def tokenizer(self) -> "Tokenizer":
        """The tokenizer and chat template of a language model. Other kinds have none."""
        tokenizer: Tokenizer = self.verifier.tokenizer  # type: ignore[attr-defined]
        return tokenizer

    def score_one(self, attempt: Attempt) -> Score:
        """Raises where there is no true score; it never gives a default."""
        (score,) = self.verifier.score([self._trajectory(attempt)])
        return score

    def score(self, trajectories: Iterable[Attempt]) -> list[Score]:
        """In the order given. A verifier that compares attempts needs all of a task's in one call."""
        if not self.compares_attempts:
            return list(ordered_map(self.score_one, trajectories, self.verifier.concurrency))
        attempts = [self._trajectory(attempt) for attempt in trajectories]
        scores: dict[int, Score] = {}
        for positions in _positions_by_task(attempts):
            scores.update(zip(positions, self.verifier.score([attempts[at] for at in positions]), strict=True))
        return [scores[at] for at in range(len(attempts))]

    def _trajectory(self, attempt: Attempt) -> Trajectory:
        return to_trajectory(attempt, needs_steps=self.verifier.needs_steps)


def _positions_by_task(attempts: Sequence[Trajectory]) -> Iterable[list[int]]:
    positions = defaultdict(list)
    for at, attempt in enumerate(attempts):
        if not task_key(attempt):
            raise BadAttempt("Attempts are compared by task, so each needs an `instance_id`, or its task's text.")
        positions[task_key(attempt)].append(at)
    return positions.values()
