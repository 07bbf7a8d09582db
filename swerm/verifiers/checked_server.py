"""A server whose answers are used only while it is seen to run the model that was named."""

import logging
import math
import threading
import time
from collections.abc import Sequence

from swerm.errors import Outage, UserError
from swerm.prompt import Chat
from swerm.prompt.tokens import Tokenizer
from swerm.verifiers import probes
from swerm.verifiers.remote.names import chosen_by_user
from swerm.verifiers.remote.server import Server

logger = logging.getLogger(__name__)

SECONDS_BETWEEN_PROBES = 60.0
"""An RL run outlasts its server, which may come back with other weights."""
COARSE_STEP = 1 / 256
"""Logits of 1 or more in bf16, or of 4 or more in fp16, are multiples of this."""
COARSE_IN_A_ROW = 8


class WrongModel(UserError):
    """The server does not run the model that was named."""


class CheckedServer:
    def __init__(self, server: Server, tokenizer: Tokenizer, probe_margins: Sequence[float]) -> None:
        self._server = server
        self._tokenizer = tokenizer
        self._probe_margins = probe_margins
        self._checked_at = -math.inf
        self._failure: UserError | Outage | None = None
        self._checking = threading.Lock()
        self._ties = TieWatch(server)

    def identity(self) -> str:
        return self._server.identity()

    def margin(self, chat: Chat, ids: Sequence[int]) -> float:
        margin = self._server.margin(chat, ids)
        self._ties.see(margin)
        return margin

    def check(self) -> None:
        """Raises WrongModel. Threads that wait for a check share its result, and none waits for a routine repeat."""
        asked_at = time.monotonic()
        if not self._checking.acquire(blocking=not self._has_passed):
            return
        try:
            if self._is_due(asked_at):
                self._check_now()
            if self._failure:
                raise self._failure
        finally:
            self._checking.release()

    @property
    def _has_passed(self) -> bool:
        return self._checked_at > -math.inf and self._failure is None

    def _is_due(self, asked_at: float) -> bool:
        if not self._has_passed:
            return asked_at >= self._checked_at
        return bool(self._probe_margins) and asked_at >= self._checked_at + SECONDS_BETWEEN_PROBES

    def _check_now(self) -> None:
        try:
            if self._probe_margins:
                self._check_probes()
            else:
                self._check_name()
            self._failure = None
        except (UserError, Outage) as failure:
            self._failure = failure
        self._checked_at = time.monotonic()

    def _check_probes(self) -> None:
        found = [self._server.margin(chat, self._tokenizer.ids(chat)) for chat in probes.prompts(self._tokenizer)]
        distance = probes.distance(self._probe_margins, found)
        if distance > probes.TOLERANCE:
            raise WrongModel(
                f"{self._server.endpoint} does not run {self._tokenizer.name}: on fixed prompts its logits are "
                f"{distance:.1f} from that model's. Serve it, with any adapters loaded. For the raw scores of whatever "
                "is served, name the base model instead, and give the served name in SWERM_SERVED_MODEL."
            )
        # Adapters that were trained little leave the logits within the tolerance of their base's.
        may_be_base = self._server.model.is_adapter and not self._server.served.is_adapter
        if may_be_base and distance > probes.EXACT:
            self._refuse_other_name()

    def _check_name(self) -> None:
        self._refuse_other_name()
        logger.warning(
            f"{self._tokenizer.name} has no saved probe to compare, so it is unproved that {self._server.endpoint} "
            "runs its weights."
        )

    def _refuse_other_name(self) -> None:
        served, model = self._server.served, self._server.model
        if chosen_by_user() or served.is_named_like(model.name):
            return
        lack = " with no adapter" if model.is_adapter and not served.is_adapter else ""
        raise WrongModel(
            f"{self._server.endpoint} does not run {model.name}: it serves {served.path or served.name}{lack}. "
            f"If that is the model you mean, set SWERM_SERVED_MODEL={served.name}."
        )


class TieWatch:
    """Says once that a server's output head is coarse. Its margins then all lie on a grid, and many scores tie."""

    def __init__(self, server: Server) -> None:
        self._server = server
        self._on_grid: list[float] = []
        self._has_warned = False
        self._lock = threading.Lock()

    def see(self, margin: float) -> None:
        nearest = round(margin / COARSE_STEP) * COARSE_STEP
        with self._lock:
            if self._has_warned:
                return
            if abs(margin - nearest) > 1e-5:  # That is more than the rounding of an fp32 softmax.
                self._on_grid.clear()
                return
            self._on_grid.append(nearest)
            # One prompt that is scored again and again may lie on the grid by chance.
            self._has_warned = len(self._on_grid) >= COARSE_IN_A_ROW and len(set(self._on_grid)) > 1
            if self._has_warned:
                logger.warning(
                    f"{self._server.endpoint} rounds its logits to 16 bits, so different attempts get the same score. "
                    f"{self._server.fp32_head}"
                )
