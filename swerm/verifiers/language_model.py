"""The verifier that asks a language model, here or on a server, whether an attempt solves its task."""

import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from swerm.errors import Outage, UserError, require_extra
from swerm.evaluation.held_out import scores_of
from swerm.model import META_FILE, ModelInfo, native_window, read_info
from swerm.model.files import adapter_config, weights_fingerprint
from swerm.prompt import ANSWERS, Chat
from swerm.prompt.tokens import Tokenizer
from swerm.records import Trajectory, fingerprint
from swerm.support.hub import local_folder
from swerm.support.task_ids import canonical_id
from swerm.verifiers.checked_server import CheckedServer
from swerm.verifiers.hosted_model import NotListed, load_hosted
from swerm.verifiers.remote import SERVERS
from swerm.verifiers.remote.server import Model
from swerm.verifiers.templates import (
    EMPTY_ATTEMPT,
    Prompt,
    Template,
    fitted_prompt,
    load_template,
    refuse_answer_prefix,
)
from swerm.verifiers.verifier import Options, Score, Verifier

if TYPE_CHECKING:
    from swerm.model.local import LocalScorer

DEFAULT_WINDOW = 32_768
"""For a model that does not state its own."""


def load(model: str, options: Options) -> Verifier:
    """A trained reward model, or any instruction model. At a chat endpoint, its served name is enough."""
    options.refuse_all_but("endpoint", "server", "max_tokens", "template", "concurrency", verifier="a language model")
    if options.server not in SERVERS:
        raise UserError(f"The server is one of {', '.join(SERVERS)}; not {options.server!r}.")
    try:
        folder = local_folder(model, [META_FILE, "config.json"])
    except UserError as no_folder:
        if not options.endpoint or SERVERS[options.server].reads_token_ids:
            raise
        try:
            return load_hosted(model, options.endpoint, options, DEFAULT_WINDOW)
        except NotListed as not_listed:
            raise UserError(f"{no_folder} {not_listed}") from None
    return _load_from(folder, model, options)


def _load_from(folder: Path, model: str, options: Options) -> "LanguageModel":
    saved = read_info(folder)
    longest = native_window(folder)
    tokenizer = Tokenizer(model, saved.chat_format, saved.renderer) if saved else Tokenizer(model)
    info = saved or ModelInfo(tokenizer.renderer.version, tokenizer.label_ids, longest or DEFAULT_WINDOW)

    if options.max_tokens:
        if longest and options.max_tokens > longest:
            raise UserError(f"{model} has a window of {longest:,} tokens. Lower --max-tokens.")
        info = replace(info, window=options.max_tokens)

    template = load_template(options.template, tokenizer.renderer)
    before_answer = _text_of(template.render(EMPTY_ATTEMPT), tokenizer)
    label_ids = tokenizer.label_ids_after(before_answer) if options.template else info.label_ids
    if label_ids != info.label_ids:
        # The recorded margins are between the model's own label tokens, so they cannot check a server any more.
        info = replace(info, label_ids=label_ids, probe_margins=())

    if not options.endpoint:
        return LanguageModel(tokenizer, info, _local_scorer(model, info), template)

    kind = SERVERS[options.server]
    label_texts: tuple[frozenset[str], ...] = ()
    if not kind.reads_token_ids:
        refuse_answer_prefix(template)
        label_texts = tuple(_first_token(ANSWERS[label], before_answer, tokenizer) for label in (True, False))
    is_adapter = adapter_config(model) is not None
    server = kind(options.endpoint, Model(model, label_ids, label_texts, is_adapter), options.concurrency)
    info = replace(info, window=min(info.window, server.window(longest or sys.maxsize)))
    checked = CheckedServer(server, tokenizer, info.probe_margins)
    return LanguageModel(tokenizer, info, checked, template, options.concurrency)


def _text_of(prompt: Prompt, tokenizer: Tokenizer) -> str:
    return tokenizer.text(prompt.chat) + prompt.answer_prefix


def _first_token(answer: str, before_answer: str, tokenizer: Tokenizer) -> frozenset[str]:
    """The text of an answer's first token. A small vocabulary has no token for all of YES, and begins it with Y."""
    whole = list(tokenizer.encode(before_answer + answer))
    up_to_first = whole[: len(tokenizer.encode(before_answer)) + 1]
    starts = (answer[:end] for end in range(1, len(answer) + 1))
    return frozenset(start for start in starts if list(tokenizer.encode(before_answer + start)) == up_to_first)


def _local_scorer(model: str, info: ModelInfo) -> "LocalScorer":
    require_extra("train", "Scoring with no endpoint")
    from swerm.model.local import LocalScorer

    return LocalScorer(model, info.label_ids)


@dataclass
class LanguageModel(Verifier):
    tokenizer: Tokenizer
    info: ModelInfo
    scorer: "LocalScorer | CheckedServer"
    template: Template
    concurrency: int = 1
    needs_steps = True

    @cached_property
    def fingerprint(self) -> str:
        """It reads the weights, and asks the server."""
        self._check_server()
        weights = weights_fingerprint(self.tokenizer.name)
        template = self.template.source
        return fingerprint(weights, self.scorer.identity(), self.tokenizer.fingerprint, self.info.encode(), template)

    def _margin(self, chat: Chat, ids: Sequence[int]) -> float:
        return self.scorer.margin(chat, ids) if isinstance(self.scorer, CheckedServer) else self.scorer.margin(ids)

    def _check_server(self) -> None:
        if isinstance(self.scorer, CheckedServer):
            self.scorer.check()

    @cached_property
    def _trained_on(self) -> frozenset[str]:
        return frozenset(self.info.trained_on)

    def score(self, attempts: Sequence[Trajectory]) -> list[Score]:
        self._check_server()
        return [self._score_one(attempt) for attempt in attempts]

    def _score_one(self, trajectory: Trajectory) -> Score:
        encode = cache(self.tokenizer.encode)  # The prompt that is sent has been encoded once already, to count it.

        def count(prompt: Prompt) -> int:
            return len(encode(_text_of(prompt, self.tokenizer))) + 1

        prompt, full_tokens = fitted_prompt(self.template, trajectory, count, self.info.window)
        ids = encode(_text_of(prompt, self.tokenizer))
        margin = self._margin(prompt.chat, ids)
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
