"""Takes every model call of one rollout, whatever its scaffold: keys, retries, limits and cost are handled here."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from swerm.collectors.rollouts.gateway.errors import ContextFull, LimitReached, ModelOutage, RequestRefused
from swerm.collectors.rollouts.gateway.record import Record
from swerm.collectors.rollouts.gateway.replies import Reply
from swerm.collectors.rollouts.gateway.upstreams import Upstream
from swerm.recipe import Collect, Policy
from swerm.support.files import Row
from swerm.support.retries import with_retries

FIRST_WAIT = 1.0
LEAST_REPLY_TOKENS = 1024
OUT_OF_STEPS = "LimitsExceeded"
OUT_OF_TIME = "TimeExceeded"
OVERFLOWED = "ContextWindowExceeded"


@dataclass(frozen=True)
class Supervision:
    """How a run keeps its calls from spending money once they should not."""

    stop: threading.Event = field(default_factory=threading.Event)
    """Once it is set, nothing is tried again."""
    before_call: Callable[[], None] = lambda: None
    """Raises if no more calls may be made."""


def _may_pass(error: BaseException) -> bool:
    return isinstance(error, ModelOutage) and not isinstance(error, RequestRefused)


class Gateway:
    """One rollout's way to its policy. The rollout's time starts when this is made."""

    def __init__(self, policy: Policy, upstream: Upstream, limits: Collect, supervision: Supervision) -> None:
        self.limits = limits
        self.replies: list[Reply] = []
        self.record = Record()
        self._policy = policy
        self._upstream = upstream
        self._supervision = supervision
        self._max_tokens = policy.max_tokens
        self._deadline = time.monotonic() + limits.max_seconds

    @property
    def prompt_tokens(self) -> int:
        return sum(reply.prompt_tokens for reply in self.replies)

    @property
    def completion_tokens(self) -> int:
        return sum(reply.completion_tokens for reply in self.replies)

    @property
    def cost(self) -> float:
        return sum(reply.cost for reply in self.replies)

    def check_time(self) -> None:
        """Raises LimitReached once the rollout's time is up."""
        if time.monotonic() >= self._deadline:
            raise LimitReached(OUT_OF_TIME)

    def complete(self, request: Row) -> Reply:
        """Answers a chat request that has `messages` and perhaps `tools`, but names no model and no sampling.

        Raises LimitReached when the rollout must end, ContextFull when the prompt is too long, or another ModelOutage.
        """
        call = self.record.add_request(request)
        if len(self.replies) >= self.limits.max_steps:
            raise LimitReached(OUT_OF_STEPS)
        self.check_time()
        self._check_context()
        reply = self._ask_within_window(request)
        self.replies.append(reply)
        call.reply = reply
        return reply

    def _check_context(self) -> None:
        if not (self._policy.context_tokens and self.replies):
            return
        last = self.replies[-1]
        if last.prompt_tokens + last.completion_tokens >= self._policy.context_tokens:
            raise LimitReached(OVERFLOWED)

    def _ask_within_window(self, request: Row) -> Reply:
        """Servers count max_tokens against the window, so a large one would end a rollout whose context has room."""
        while self._max_tokens:
            try:
                return self._ask_with_retries({**request, "max_tokens": self._max_tokens})
            except ContextFull:
                is_first_call = not self.replies
                if is_first_call or self._max_tokens // 2 < LEAST_REPLY_TOKENS:
                    raise
                self._max_tokens //= 2
        return self._ask_with_retries(request)

    def _ask_with_retries(self, request: Row) -> Reply:
        """Failed calls, and the waits after them, take none of the agent's time."""
        first_start = time.monotonic()
        try:
            reply, seconds = with_retries(
                partial(self._ask_once, request),
                _may_pass,
                attempts=self.limits.retries + 1,
                first_wait=FIRST_WAIT,
                stop=self._supervision.stop,
            )
        finally:
            self._deadline += time.monotonic() - first_start
        self._deadline -= seconds
        return reply

    def _ask_once(self, request: Row) -> tuple[Reply, float]:
        """The reply, and the seconds that it took."""
        self._supervision.before_call()
        start = time.monotonic()
        reply = self._upstream.ask({**self._policy.sampling, **request}, self.limits.request_seconds)
        return reply, time.monotonic() - start
