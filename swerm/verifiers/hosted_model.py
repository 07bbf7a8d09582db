"""A language model that is known only by its name at a chat endpoint: we have neither its tokenizer nor its folder."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from swerm.errors import UserError
from swerm.evaluation.metrics import sigmoid
from swerm.prompt import ANSWERS, VERSION, Renderer
from swerm.records import Trajectory, fingerprint
from swerm.verifiers.remote.chat import ChatServer
from swerm.verifiers.remote.server import Model
from swerm.verifiers.templates import Prompt, Template, fitted_prompt, load_template, refuse_answer_prefix
from swerm.verifiers.verifier import Options, Score, Verifier

FEWEST_BYTES_A_TOKEN = 2.5
"""Few tokenizers make more tokens than this of a trajectory, so a prompt that fits by it is seldom refused."""


class NotListed(UserError):
    """The server has no model of the name that was given."""


def _spellings(answer: str) -> frozenset[str]:
    """A model that was not trained on our prompt answers in any case."""
    return frozenset(space + word for space in ("", " ") for word in (answer, answer.lower(), answer.capitalize()))


def _most_tokens(prompt: Prompt) -> int:
    return math.ceil(sum(len(message["content"].encode()) for message in prompt.chat) / FEWEST_BYTES_A_TOKEN)


def load_hosted(model: str, endpoint: str, options: Options, default_window: int) -> "HostedModel":
    """Raises unless the server has a model of this name, so that a mistyped folder never gives another's scores."""
    spellings = (_spellings(ANSWERS[True]), _spellings(ANSWERS[False]))
    server = ChatServer(endpoint, Model(model, (), spellings), options.concurrency)
    if model not in server.listed_models and model != os.environ.get("SWERM_SERVED_MODEL"):
        listed = ", ".join(list(server.listed_models)[:20]) or "nothing"
        raise NotListed(f"Or give the name in SWERM_SERVED_MODEL, or one that {endpoint} lists: {listed}.")
    template = load_template(options.template, Renderer())
    refuse_answer_prefix(template)
    window = options.max_tokens or server.stated_window() or default_window
    return HostedModel(server, template, server.window(window), options.concurrency)


@dataclass
class HostedModel(Verifier):
    server: ChatServer
    template: Template
    window: int
    concurrency: int = 1
    needs_steps = True

    @cached_property
    def fingerprint(self) -> str:
        return fingerprint("hosted", self.server.identity(), VERSION, self.window, self.template.source)

    def score(self, attempts: Sequence[Trajectory]) -> list[Score]:
        return [self._score_one(attempt) for attempt in attempts]

    def _score_one(self, trajectory: Trajectory) -> Score:
        prompt, most_tokens = fitted_prompt(self.template, trajectory, _most_tokens, self.window)
        margin, tokens_read = self.server.judge(prompt.chat, _most_tokens(prompt))
        raw_score = float(sigmoid(margin))
        num_tokens = tokens_read and tokens_read + 1
        shortened = most_tokens > self.window
        full_tokens = None if shortened else num_tokens
        return Score(raw_score, raw_score, margin, num_tokens, shortened, full_tokens=full_tokens)
