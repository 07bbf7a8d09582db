"""A policy as mini-swe-agent's model: any provider of litellm, an OpenAI-compatible endpoint, or a script."""

import logging
import os
import re
import threading
import warnings
from pathlib import Path
from typing import Any

import litellm
from minisweagent.models.litellm_model import LitellmModel
from minisweagent.models.litellm_textbased_model import LitellmTextbasedModel
from tenacity import Retrying, retry_if_not_exception_type, stop_after_attempt, wait_random_exponential

from swerm.errors import Outage, UserError
from swerm.files import parse_json
from swerm.masking import MASK
from swerm.recipe import Collect, Policy

warnings.filterwarnings("ignore", module="pydantic")  # About litellm's own types.
litellm.suppress_debug_info = True
logging.getLogger("LiteLLM").setLevel(logging.CRITICAL)

SUBMIT = "COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"
FIRST_WAIT = 1.0
_OVERFLOW = re.compile(r"context (length|window|size)|maximum model length|too many tokens|prompt is too long", re.I)


class PolicyRefused(Outage):
    """The provider refuses the key, the model or its settings. No other rollout of the policy can work."""


class ContextFull(Exception):
    pass


def model_name(policy: Policy) -> str:
    """A model behind an endpoint goes by the name that the server gives it."""
    return f"hosted_vllm/{policy.model or 'script'}" if policy.endpoint or policy.script else policy.model


def price(policy: Policy) -> tuple[float, float] | None:
    """Dollars for a million tokens in, and out."""
    if policy.usd_per_million or policy.endpoint or policy.script:
        return policy.usd_per_million
    try:
        dollars_in, dollars_out = litellm.cost_per_token(policy.model, prompt_tokens=1000, completion_tokens=1000)
    except Exception:  # litellm raises a bare Exception for a model that it has no price for.
        return None
    # It gives zeros for a model that it knows only by its family, and a budget would then never be spent.
    return (1000 * dollars_in, 1000 * dollars_out) if dollars_in or dollars_out else None


def check(policy: Policy) -> None:
    if policy.script and not Path(policy.script).is_file():
        raise UserError(f"Policy {policy.name}: its script {policy.script} does not exist. Check the path.")
    if policy.api_key_env and not os.environ.get(policy.api_key_env):
        raise UserError(f"Policy {policy.name} reads its key from {policy.api_key_env}, which is not set. Export it.")
    try:
        litellm.get_llm_provider(model_name(policy))
    except litellm.BadRequestError:
        raise UserError(
            f"Policy {policy.name}: litellm knows no provider for {policy.model}. "
            "Write it as provider/model, or give an `endpoint`."
        ) from None


class Caller:
    """Makes one rollout's model calls, and adds up their usage."""

    def __init__(self, policy: Policy, limits: Collect, stop: threading.Event, instance_id: str, sample: int) -> None:
        self.prompt_tokens = self.completion_tokens = self._context = 0
        self.cost = 0.0
        self._policy, self._limits, self._stop = policy, limits, stop
        self._key = os.environ.get(policy.api_key_env or "")
        self._script: list[str] | None = None
        if policy.script:
            attempts = parse_json(Path(policy.script).read_bytes()).get(instance_id) or [[]]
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
        model._query = lambda messages: self._with_retries(query, messages)
        model._calculate_cost = lambda response: {"cost": 0.0}
        model.abort_exceptions = [BaseException]
        return model

    def _with_retries(self, query: Any, messages: list[dict[str, Any]]) -> Any:
        if self._policy.context_tokens and self._context >= self._policy.context_tokens:
            raise ContextFull
        retrying = Retrying(
            retry=retry_if_not_exception_type((PolicyRefused, ContextFull)),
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
        if dollars := self._policy.usd_per_million:
            self.cost += (dollars[0] * used_in + dollars[1] * used_out) / 1e6
        else:  # litellm's own figure knows the prices of cached tokens.
            self.cost += response._hidden_params.get("response_cost") or 0.0
        return response

    def _sleep(self, seconds: float) -> None:
        self._stop.wait(seconds)

    def _once(self, query: Any, messages: list[dict[str, Any]]) -> Any:
        if self._script is not None:
            reply = self._script.pop(0) if self._script else f"```mswea_bash_command\necho {SUBMIT}\n```"
            return litellm.ModelResponse(choices=[{"message": {"content": reply}}], usage=litellm.Usage())
        try:
            response = query(messages)
        except Exception as error:  # Providers' failures share no base class.
            said = " ".join(str(error).replace(self._key or MASK, MASK).split())[:300]
            status = getattr(error, "status_code", None)
            if isinstance(error, litellm.ContextWindowExceededError) or (
                status in (400, 413) and _OVERFLOW.search(said)
            ):
                raise ContextFull from None
            if status in (401, 402, 403, 404) or isinstance(error, litellm.UnsupportedParamsError):
                raise PolicyRefused(f"model: policy {self._policy.name} was refused: {said}") from None
            raise Outage(f"model: {said}") from None
        if not response.choices:
            raise Outage("model: the reply has no choices")
        return response
