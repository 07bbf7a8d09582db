"""The verifier that asks a language model, here or on a server, whether an attempt solves its task."""

import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Protocol

from swerm.errors import Outage, UserError, require_extra
from swerm.evaluation.held_out import scores_of
from swerm.model import META_FILE, ModelInfo, native_window, read_info
from swerm.model.files import weights_fingerprint
from swerm.prompt.tokens import Tokenizer
from swerm.records import Trajectory, fingerprint
from swerm.support.hub import local_folder
from swerm.support.task_ids import canonical_id
from swerm.verifiers import probes
from swerm.verifiers.templates import PromptTemplate
from swerm.verifiers.verifier import Options, Score, Verifier

DEFAULT_WINDOW = 32_768
"""For a model that does not state its own."""


class Scorer(Protocol):
    """Runs the model: in this process, or on one kind of server."""

    def margin(self, ids: Sequence[int]) -> float:
        """The logit of YES less that of NO, after these tokens."""

    def identity(self) -> str:
        """Where the model runs."""


def load(model: str, options: Options) -> "LanguageModel":
    """A trained reward model, or any instruction model."""
    options.refuse_all_but("endpoint", "server", "max_tokens", "template", "concurrency", verifier="a language model")
    folder = local_folder(model, [META_FILE, "config.json"])
    saved = read_info(folder)
    longest = native_window(folder)
    tokenizer = Tokenizer(model, saved.chat_format, saved.renderer) if saved else Tokenizer(model)
    info = saved or ModelInfo(tokenizer.renderer.version, tokenizer.label_ids, longest or DEFAULT_WINDOW)

    if options.max_tokens:
        if longest and options.max_tokens > longest:
            raise UserError(f"{model} has a window of {longest:,} tokens. Lower --max-tokens.")
        info = replace(info, window=options.max_tokens)

    template = PromptTemplate(Path(options.template), tokenizer) if options.template else None
    if template and template.label_ids != info.label_ids:
        # The recorded margins are between the model's own label tokens, so they cannot check a server any more.
        info = replace(info, label_ids=template.label_ids, probe_margins=())

    if not options.endpoint:
        return LanguageModel(tokenizer, info, _local_scorer(model, info), template)

    from swerm.verifiers.remote import SERVERS

    if options.server not in SERVERS:
        raise UserError(f"The server is {' or '.join(SERVERS)}, not {options.server!r}.")
    server = SERVERS[options.server](options.endpoint, info.label_ids, options.concurrency)
    info = replace(info, window=min(info.window, (longest or sys.maxsize) - server.reserved))
    return LanguageModel(tokenizer, info, server, template, options.endpoint, options.concurrency)


def _local_scorer(model: str, info: ModelInfo) -> Scorer:
    require_extra("train", "Scoring with no endpoint")
    from swerm.model.local import LocalScorer

    return LocalScorer(model, info.label_ids)


@dataclass
class LanguageModel(Verifier):
    tokenizer: Tokenizer
    info: ModelInfo
    scorer: Scorer
    template: PromptTemplate | None = None
    endpoint: str | None = None
    concurrency: int = 1
    needs_steps = True

    @cached_property
    def fingerprint(self) -> str:
        """It reads the weights, and asks the server."""
        self._check_server()
        weights = weights_fingerprint(self.tokenizer.name)
        template = self.template and self.template.source
        return fingerprint(weights, self.scorer.identity(), self.tokenizer.fingerprint, self.info.encode(), template)

    @cached_property
    def _distance_of_server(self) -> float:
        if not (self.endpoint and self.info.probe_margins):
            return 0.0
        margins = [self.scorer.margin(self.tokenizer.ids(chat)) for chat in probes.prompts(self.tokenizer)]
        return probes.distance(self.info.probe_margins, margins)

    def _check_server(self) -> None:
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

    def score(self, attempts: Sequence[Trajectory]) -> list[Score]:
        self._check_server()
        return [self._score_one(attempt) for attempt in attempts]

    def _score_one(self, trajectory: Trajectory) -> Score:
        ids, full_tokens = (self.template or self.tokenizer).fit_ids(trajectory, self.info.window)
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
            trained_on=canonical_id(trajectory.instance_id) in self._trained_on,
            full_tokens=full_tokens,
            calibrated=self.info.is_calibrated,
        )
