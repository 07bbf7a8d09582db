"""Why a model call gives no reply."""

import re

from swerm.errors import Outage
from swerm.support.masking import MASK, mask

# Servers have no common code for these failures, so only their words tell them apart.
_OVERFLOW = re.compile(
    r"context[ _](length|window|size|limit)|max(imum)?[ _](model|allowed|sequence|input)[ _]len|too many tokens"
    r"|(prompt|input) (is )?too long|maximum number of tokens|max_(completion_)?tokens.{0,40} too large"
    r"|input tokens exceed|`inputs` tokens \+ `max_new_tokens`|current length is \d+ while limit",
    re.I,
)
_NO_CREDIT = re.compile(r"insufficient_quota|exceeded your current quota|credit balance is too low", re.I)
# Google words its limits for one minute as OpenAI words an empty account.
_RATE_LIMIT = re.compile(r"RESOURCE_EXHAUSTED|retry in \d")
_WORTH_RETRYING = (408, 409, 425, 429)
SHOWN_CHARS = 300


class LimitReached(Exception):
    """The rollout has used up its steps, its time or its context. It is judged on what it has done."""

    def __init__(self, exit_status: str) -> None:
        super().__init__(exit_status)
        self.exit_status = exit_status


class ModelOutage(Outage):
    """The policy's server gave no usable answer."""

    def __init__(self, detail: str) -> None:
        super().__init__("model", detail)


class RequestRefused(ModelOutage):
    """The server refuses this request, and would refuse it again."""


class PolicyRefused(RequestRefused):
    """The policy cannot act as it is set up, so none of its rollouts can work."""


class ContextFull(RequestRefused):
    """The prompt, with the room for a reply, is longer than the model's window."""


def without_secrets(said: str, key: str | None) -> str:
    """A server's words on one line. Some servers quote the key that they refuse."""
    if key:
        said = said.replace(key, MASK)
    return mask(" ".join(said.split()))


def outage_for(status: int, said: str, policy_name: str) -> ModelOutage:
    """Sorts a server's error by what should be done about it."""
    detail = said[:SHOWN_CHARS]
    if status in (400, 413, 422) and _OVERFLOW.search(said):
        return ContextFull(detail)
    has_no_credit = _NO_CREDIT.search(said) and not _RATE_LIMIT.search(said)
    if status in (401, 402, 403, 404) or has_no_credit:
        return PolicyRefused(f"policy {policy_name} was refused: {detail}")
    if 400 <= status < 500 and status not in _WORTH_RETRYING:
        return RequestRefused(detail)
    return ModelOutage(detail)
