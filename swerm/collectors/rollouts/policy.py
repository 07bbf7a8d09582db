"""A policy as mini-swe-agent's model: any provider of litellm, an OpenAI-compatible endpoint, or a script."""

import logging
import os
import re
import threading
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import litellm
import msgspec
from minisweagent.models.litellm_model import LitellmModel
from minisweagent.models.litellm_textbased_model import LitellmTextbasedModel
from tenacity import (
    Retrying,
    retry_if_exception_type,
    retry_if_not_exception_type,
    stop_after_attempt,
    wait_random_exponential,
)

from swerm.collectors.rollouts import prices
from swerm.errors import Outage, UserError
from swerm.recipe import Collect, Policy
from swerm.support.files import parse_json
from swerm.support.masking import MASK, mask

warnings.filterwarnings("ignore", module="pydantic")  # About litellm's own types.
litellm.suppress_debug_info = True
logging.getLogger("LiteLLM").setLevel(logging.CRITICAL)

SUBMIT = "COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"
FIRST_WAIT = 1.0
LEAST_REPLY_TOKENS = 1024
_OVERFLOW = re.compile(
    r"context (length|window|size|limit)|max(imum)?[ _](model|allowed|sequence)[ _]len|too many tokens"
    r"|(prompt|input) is too long|maximum number of tokens|max_(completion_)?tokens.{0,40} too large",
    re.I,
)
_NO_CREDIT = re.compile(r"insufficient_quota|exceeded your current quota|credit balance is too low", re.I)
# Google words its limits for one minute as OpenAI words an empty account.
_RATE_LIMIT = re.compile(r"RESOURCE_EXHAUSTED|retry in \d")
_WORTH_RETRYING = (408, 409, 425, 429)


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


def model_name(policy: Policy) -> str:
    """A model behind an endpoint goes by the name that the server gives it."""
    return f"hosted_vllm/{policy.model or 'script'}" if policy.endpoint or policy.script else policy.model


def _read_script(policy: Policy) -> dict[str, list[list[str]]]:
    path = Path(str(policy.script))
    if not path.is_file():
        raise UserError(f"Policy {policy.name}: its script {path} does not exist. Check the path.")
    try:
        return msgspec.convert(parse_json(path.read_bytes()), dict[str, list[list[str]]])
    except (ValueError, msgspec.ValidationError) as error:
        form = '{"TASK": [["first reply", "second reply"]]}'
        raise UserError(f"Policy {policy.name}: its script {path} is not of the form {form}: {error}") from None


def check(policy: Policy) -> None:
    if policy.script:
        _read_script(policy)
    if policy.api_key_env and not os.environ.get(policy.api_key_env):
        raise UserError(f"Policy {policy.name} reads its key from {policy.api_key_env}, which is not set. Export it.")
    try:
        litellm.get_llm_provider(model_name(policy))
    except litellm.BadRequestError:
        raise UserError(
            f"Policy {policy.name}: litellm knows no provider for {policy.model}. "
            "Write it as provider/model, or give an `endpoint`."
        ) from None


@dataclass(frozen=True)
class Supervision:
    """How a run keeps its calls from spending money once they should not."""

    stop: threading.Event = field(default_factory=threading.Event)
    """Once it is set, nothing is tried again."""
    before_call: Callable[[], None] = lambda: None
    """Raises if no more calls may be made."""


class Caller:
    """Makes one rollout's model calls, and adds up their usage."""

    def __init__(
        self, policy: Policy, limits: Collect, supervision: Supervision, instance_id: str, sample: int
    ) -> None:
        self.prompt_tokens = self.completion_tokens = self._context = 0
        self.cost = 0.0
        self.seconds_lost = 0.0
        """Spent on calls that failed, and on the waits after them."""
        self.withheld: list[bool] = []
        """For each reply so far, whether the provider filtered it or sent it blank."""
        self._max_tokens = policy.max_tokens
        self._policy, self._limits, self._stop = policy, limits, supervision.stop
        self._before_call = supervision.before_call
        self._key = os.environ.get(policy.api_key_env or "")
        self._script: list[str] | None = None
        if policy.script:
            attempts = _read_script(policy).get(instance_id) or [[]]
            self._script = list(attempts[sample % len(attempts)])
        self.in_text = policy.actions == "text" or policy.script is not None

    def model(self) -> Any:
        """mini-swe-agent's model, which formats requests and parses actions, with our call in place of its own."""
        arguments: dict[str, Any] = self._policy.sampling | {"timeout": self._limits.request_seconds, "max_retries": 0}
        if self._policy.endpoint:  # Never a provider's key from the environment, unless the recipe names it.
            arguments |= {"api_base": self._policy.endpoint, "api_key": self._key or "none"}
        elif self._key:
            arguments["api_key"] = self._key
        name = model_name(self._policy)
        model = (LitellmTextbasedModel if self.in_text else LitellmModel)(
            model_name=name,
            model_kwargs=arguments,
            set_cache_control="default_end" if "claude" in name and not self._policy.endpoint else None,
        )
        query = model._query
        model._query = lambda messages: self._within_window(query, messages)
        model._calculate_cost = lambda response: {"cost": 0.0}
        model.abort_exceptions = [BaseException]
        return model

    def _within_window(self, query: Any, messages: list[dict[str, Any]]) -> Any:
        """Servers count max_tokens against the window, so a large one would end a rollout whose context has room."""
        if self._policy.context_tokens and self._context >= self._policy.context_tokens:
            raise ContextFull("the context has reached context_tokens")
        is_first_call = not self.withheld
        while self._max_tokens:
            try:
                return self._with_retries(partial(query, max_tokens=self._max_tokens), messages)
            except ContextFull:
                if is_first_call or self._max_tokens // 2 < LEAST_REPLY_TOKENS:
                    raise
                self._max_tokens //= 2
        return self._with_retries(query, messages)

    def _with_retries(self, query: Any, messages: list[dict[str, Any]]) -> Any:
        retrying = Retrying(
            retry=retry_if_exception_type(ModelOutage) & retry_if_not_exception_type(RequestRefused),
            stop=lambda state: self._stop.is_set() or stop_after_attempt(self._limits.retries + 1)(state),
            wait=wait_random_exponential(FIRST_WAIT, max=60, min=FIRST_WAIT),
            sleep=self._sleep,
            reraise=True,
        )
        response = retrying(self._once, query, messages)
        used_in, used_out = (getattr(response.usage, name, 0) or 0 for name in ("prompt_tokens", "completion_tokens"))
        self.prompt_tokens += used_in
        self.completion_tokens += used_out
        self._context = used_in + used_out
        self.cost += prices.cost(self._policy, response)
        self.withheld.append(_is_withheld(response.choices[0]))
        return response

    def _sleep(self, seconds: float) -> None:
        self._stop.wait(seconds)
        self.seconds_lost += seconds

    def _once(self, query: Any, messages: list[dict[str, Any]]) -> Any:
        self._before_call()
        if self._script is not None:
            reply = self._script.pop(0) if self._script else f"```mswea_bash_command\necho {SUBMIT}\n```"
            return litellm.ModelResponse(choices=[{"message": {"content": reply}}], usage=litellm.Usage())
        start = time.monotonic()
        try:
            return _usable(query(messages))
        except Exception as error:  # Providers' failures share no base class.
            self.seconds_lost += time.monotonic() - start
            raise self._as_outage(error) from None

    def _as_outage(self, error: Exception) -> ModelOutage:
        said = mask(" ".join(str(error).replace(self._key or MASK, MASK).split()))
        status, cause = getattr(error, "status_code", None) or 500, said[:300]
        if isinstance(error, litellm.ContextWindowExceededError):
            return ContextFull(cause)
        if status in (400, 413, 422) and _OVERFLOW.search(said):
            return ContextFull(cause)
        has_no_credit = _NO_CREDIT.search(said) and not _RATE_LIMIT.search(said)
        if status in (401, 402, 403, 404) or has_no_credit:
            return PolicyRefused(f"policy {self._policy.name} was refused: {cause}")
        if 400 <= status < 500 and status not in _WORTH_RETRYING:
            return RequestRefused(cause)
        return ModelOutage(cause)


def _is_withheld(choice: Any) -> bool:
    """A reply that used up its tokens on hidden reasoning is blank too, but that is the policy's own doing."""
    message = choice.message
    is_blank = not ((message.content or "").strip() or message.tool_calls or message.get("reasoning_content"))
    return bool(choice.finish_reason == "content_filter" or (is_blank and choice.finish_reason != "length"))


def _usable(response: Any) -> Any:
    """A server can answer 200 for a reply that it broke off, which is no fault of the agent's."""
    if not response.choices:
        raise ValueError("the reply has no choices")
    choice = response.choices[0]
    details = getattr(choice, "provider_specific_fields", None) or {}
    if {choice.finish_reason, details.get("native_finish_reason")} & {"abort", "error"}:
        raise ValueError("the server broke off its reply")
    return response
