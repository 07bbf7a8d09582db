"""Answers the HTTP requests of one rollout's agent."""

import hmac
import secrets
from dataclasses import dataclass

from swerm.collectors.rollouts.gateway import OVERFLOWED, Gateway, wire
from swerm.collectors.rollouts.gateway.errors import ContextFull, LimitReached
from swerm.collectors.rollouts.gateway.wire import BadRequest, Response

OVERFLOWS_IN_A_ROW = 3


@dataclass(frozen=True)
class Request:
    path: str
    authorization: str
    body: bytes


class Server:
    def __init__(self, gateway: Gateway) -> None:
        self.token = secrets.token_hex(16)
        """Keeps out other programs where a sandbox shares the host's loopback. It is of no use after the rollout."""
        self.overflows = 0
        """How many of the latest calls were too long. A scaffold may condense its history, and go on."""
        self.refusal = ""
        """Why the latest call was refused, if it was."""
        self._gateway = gateway

    def answer(self, request: Request) -> Response:
        """Raises LimitReached or ModelOutage when the rollout must end. The agent never sees an outage."""
        if not hmac.compare_digest(request.authorization.encode(), f"Bearer {self.token}".encode()):
            return wire.error_response(401, "This is not the token of this rollout.")
        path = request.path.partition("?")[0].removeprefix("/v1")
        if path == "/models":
            return wire.models_response()
        if path != "/chat/completions":
            return wire.error_response(404, "The gateway serves /v1/chat/completions and /v1/models.")
        try:
            return self._complete(request.body)
        except BadRequest as error:
            self.refusal = str(error)
            return wire.error_response(400, self.refusal)
        except ContextFull:
            self.overflows += 1
            if self.overflows == OVERFLOWS_IN_A_ROW:
                raise LimitReached(OVERFLOWED) from None
            return wire.overflow_response()

    def _complete(self, body: bytes) -> Response:
        self.refusal = ""
        request, is_streamed = wire.read_request(body)
        reply = self._gateway.complete(request)
        self.overflows = 0
        return wire.reply_response(reply, is_streamed)
