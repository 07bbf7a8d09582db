"""What every kind of server gives, and what those that take token ids share."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from http import HTTPStatus
from typing import TypeGuard

import numpy as np

from swerm.errors import Outage, UserError
from swerm.prompt import Chat
from swerm.verifiers.remote.connection import Connection, Refused, checked_address
from swerm.verifiers.remote.names import Listed, choose

LEAST_LOGPROB = -1000
"""JSON has no infinity, so servers write -9999 or less for a token that they have ruled out. No model gives that."""


@dataclass(frozen=True)
class Model:
    """What we know of the model that a server runs."""

    name: str
    """As the user gave it."""
    label_ids: tuple[int, ...]
    """The tokens that stand for YES and for NO."""
    label_texts: tuple[frozenset[str], ...]
    """The same as text. Where a label has several spellings, their probabilities are added."""
    is_adapter: bool = False


class Server(ABC):
    reads_token_ids = True
    """Otherwise the server applies its own chat template, and no answer can be begun for it."""
    models_route = "/v1/models"
    fp32_head = "Have the server compute its output head in fp32."
    """How to mend scores that tie."""

    def __init__(self, endpoint: str, model: Model, concurrency: int) -> None:
        self.model = model
        self.endpoint = self.root_of(checked_address(endpoint))
        self.connection = Connection(self.endpoint, concurrency)

    @staticmethod
    def root_of(address: str) -> str:
        """The address that this kind's routes are added to."""
        return address.removesuffix("/v1")

    @cached_property
    def listed(self) -> list[Listed]:
        try:
            return [Listed.from_card(card) for card in self.connection.models(self.models_route)]
        except Refused as refusal:
            if refusal.status == HTTPStatus.UNAUTHORIZED:
                raise
            return []  # A gateway may pass only the route that scores.

    @cached_property
    def served(self) -> Listed:
        """The model that is asked for."""
        return choose(self.listed, self.model.name, self.model.is_adapter, self.endpoint)

    def window(self, native: int) -> int:
        """The longest row that the server takes, for a model with this window of its own."""
        return native

    @abstractmethod
    def identity(self) -> str:
        """The server, and what it says of the weights that it has loaded."""

    @abstractmethod
    def margin(self, chat: Chat, ids: Sequence[int]) -> float:
        """The logit of YES less that of NO, after a prompt that is given both as messages and as tokens."""


class TokenServer(Server):
    """Token ids are sent, so the server's own chat template plays no part."""

    @abstractmethod
    def ask(self, ids: list[int]) -> tuple[int, dict[int, float]]:
        """How many prompt tokens the server read, and its log-probabilities by token."""

    def margin(self, chat: Chat, ids: Sequence[int]) -> float:
        with reading_reply(self.endpoint):
            read, logprobs = self.ask(np.asarray(ids).tolist())
        if read != len(ids):
            raise UserError(
                f"{self.endpoint} read {read:,} of {len(ids):,} tokens. Turn its truncation off, or lower --max-tokens."
            )
        yes, no = (logprobs.get(token) for token in self.model.label_ids)
        if yes is None or no is None:
            raise UserError(
                f"{self.endpoint} did not give the log-probabilities of both YES and NO. Upgrade the server."
            )
        return checked_margin(yes, no, self.endpoint)


@contextmanager
def reading_reply(endpoint: str) -> Iterator[None]:
    """Around code that takes a reply apart. A reply of another shape is the server's failure."""
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise Outage("model", f"the reply of {endpoint} has no log-probabilities ({error!r})") from None


def is_logprob(value: object) -> TypeGuard[float]:
    return isinstance(value, int | float) and not isinstance(value, bool) and LEAST_LOGPROB < value < math.inf


def checked_margin(yes: object, no: object, endpoint: str) -> float:
    if not (is_logprob(yes) and is_logprob(no)) or yes == no == 0:
        raise UserError(
            f"{endpoint} gave {yes!r} and {no!r} for YES and NO, which are not a model's log-probabilities. "
            "Have the server report them before any sampling rule or mask."
        )
    return yes - no
