"""`swerm.RewardModel`: the probability that a trajectory solves its task."""

import math
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Protocol

from swerm import prompt
from swerm.errors import Outage, UserError, require_extra
from swerm.evaluation.held_out import scores_of
from swerm.model import META_FILE, ModelInfo, native_window, read_info
from swerm.model.files import weights_fingerprint
from swerm.prompt.tokens import CHAT_FORMAT, Tokenizer
from swerm.records import Trajectory, fingerprint
from swerm.support.hub import local_folder
from swerm.support.parallel import ordered_map
from swerm.verifiers import probes
from swerm.verifiers.attempts import Attempt, to_trajectory
from swerm.verifiers.templates import PromptTemplate


class Scorer(Protocol):
    def margin(self, ids: Sequence[int]) -> float:
        """The logit of YES less that of NO, after these tokens."""

    def identity(self) -> str:
        """Where the model runs."""


@dataclass(frozen=True)
class Score:
    score: float
    """Calibrated on held-out rows at their natural rate, if `calibrated`. Otherwise it is `raw_score`."""
    raw_score: float
    """The paper's: exp(YES) / (exp(YES) + exp(NO))."""
    margin: float
    num_tokens: int
    shortened: bool
    trained_on: bool
    """Whether the model was trained on this task, which makes its score no fair test."""
    full_tokens: int
    """The length before any shortening."""
    calibrated: bool


@dataclass(frozen=True)
class RewardModel:
    tokenizer: Tokenizer
    info: ModelInfo
    scorer: Scorer
    concurrency: int = 1
    template: PromptTemplate | None = None
    endpoint: str | None = None

    @classmethod
    def load(
        cls,
        folder_or_hub_id: str | Path,
        endpoint: str | None = None,
        *,
        server: str = "vllm",
        max_tokens: int | None = None,
        template: Path | None = None,
        concurrency: int = 16,
    ) -> "RewardModel":
        """A trained reward model or any instruction model, run here or by the vLLM or SGLang server at `endpoint`."""
        for name, number in (("max_tokens", max_tokens), ("concurrency", concurrency)):
            if number is not None and number < 1:
                raise UserError(f"{name} must be 1 or more, not {number}.")
        location = str(folder_or_hub_id)
        folder = local_folder(location, [META_FILE, "config.json"])
        saved = read_info(folder)
        tokenizer = Tokenizer(location, saved.chat_format if saved else CHAT_FORMAT)
        info = saved or ModelInfo(prompt.VERSION, tokenizer.label_ids, native_window(folder) or 32_768)
        if info.renderer != prompt.VERSION:
            raise UserError(
                f"{location} was trained with renderer {info.renderer}, which this swerm lacks. Upgrade swerm."
            )
        if max_tokens and max_tokens > (native_window(folder) or max_tokens):
            raise UserError(f"{location} has a window of {native_window(folder):,} tokens. Lower --max-tokens.")
        own_prompt = PromptTemplate(Path(template), tokenizer) if template else None
        info = replace(info, window=max_tokens or info.window, label_ids=(own_prompt or info).label_ids)
        if saved and info.label_ids != saved.label_ids:  # The probes' margins are between other tokens.
            info = replace(info, probe_margins=())
        if endpoint:
            from swerm.verifiers.remote import SERVERS

            if server not in SERVERS:
                raise UserError(f"The server is {' or '.join(SERVERS)}, not {server!r}.")
            scorer = SERVERS[server](endpoint, info.label_ids, concurrency)
            window = min(info.window, (native_window(folder) or sys.maxsize) - scorer.reserved)
            return cls(tokenizer, replace(info, window=window), scorer, concurrency, own_prompt, endpoint)
        require_extra("train", "Scoring with no endpoint")
        from swerm.model.local import LocalScorer

        return cls(tokenizer, info, LocalScorer(location, info.label_ids), 1, own_prompt)

    @cached_property
    def fingerprint(self) -> str:
        """A hash of all that a score depends on but the trajectory. It reads the weights, and asks the server."""
        weights = weights_fingerprint(self.tokenizer.name)
        template = self.template and self.template.source
        return fingerprint(weights, self.scorer.identity(), self.tokenizer.fingerprint, self.info.encode(), template)

    @cached_property
    def _distance_of_server(self) -> float:
        if not (self.endpoint and self.info.probe_margins):
            return 0.0
        margins = [self.scorer.margin(self.tokenizer.ids(chat)) for chat in probes.prompts(self.tokenizer)]
        return probes.distance(self.info.probe_margins, margins)

    def check_server(self) -> None:
        """Raises if the server runs another model than the trained one that was named. It asks once."""
        if self._distance_of_server > probes.TOLERANCE:
            raise UserError(
                f"{self.endpoint} does not run {self.tokenizer.name}: on fixed prompts its logits are "
                f"{self._distance_of_server:.1f} from that model's. Serve it, with any adapters loaded. "
                "For the raw scores of whatever is served, name the base model instead."
            )

    @cached_property
    def _trained_on(self) -> frozenset[str]:
        return frozenset(self.info.trained_on)

    def score_one(self, attempt: Attempt) -> Score:
        """Raises where there is no true score; it never gives a default."""
        trajectory = to_trajectory(attempt)
        self.check_server()
        ids, full_tokens = self._fit(trajectory)
        margin = self.scorer.margin(ids)
        if not math.isfinite(margin):
            raise Outage("model", "its logits are not finite")
        scores = scores_of(margin, self.info.calibration)
        return Score(
            score=scores["score"],
            raw_score=scores["raw_score"],
            margin=margin,
            num_tokens=len(ids) + 1,
            shortened=full_tokens > self.info.window,
            trained_on=trajectory.instance_id.lower() in self._trained_on,
            full_tokens=full_tokens,
            calibrated=self.info.is_calibrated,
        )

    def _fit(self, trajectory: Trajectory) -> tuple[Sequence[int], int]:
        """The prompt's tokens within the window, and the row's length before shortening."""
        if self.template:
            return self.template.fit(trajectory, self.info.window)
        ids = self.tokenizer.ids(self.tokenizer.renderer.render(trajectory))
        full_tokens = len(ids) + 1
        if full_tokens > self.info.window:
            chat, _, _ = self.tokenizer.fit(trajectory, self.info.window, full_tokens)
            ids = self.tokenizer.ids(chat)
        return ids, full_tokens

    def score(self, trajectories: Iterable[Attempt]) -> list[Score]:
        """In the order given."""
        return list(ordered_map(self.score_one, trajectories, self.concurrency))
