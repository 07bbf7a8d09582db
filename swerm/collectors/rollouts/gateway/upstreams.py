"""Where a policy's replies come from: an OpenAI-compatible endpoint, a provider that litellm knows, or a script."""

import json
import os
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Protocol

import httpx2
import msgspec

from swerm.collectors.rollouts.gateway import prices
from swerm.collectors.rollouts.gateway.errors import SHOWN_CHARS, ContextFull, ModelOutage, outage_for, without_secrets
from swerm.collectors.rollouts.gateway.replies import Reply, read_reply
from swerm.errors import UserError
from swerm.recipe import Policy
from swerm.support.files import Row, parse_json

SUBMIT = "COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"


class Upstream(Protocol):
    def ask(self, request: Row, seconds: float) -> Reply:
        """Makes one call, with no retry. Raises ModelOutage."""


def key_of(policy: Policy) -> str | None:
    """The key that the recipe names."""
    return os.environ.get(policy.api_key_env) if policy.api_key_env else None


@cache
def _http_client() -> httpx2.Client:
    """All rollouts share it, and so keep their connections open. The recipe's concurrency is the only limit."""
    limits = httpx2.Limits(max_connections=None, max_keepalive_connections=None)
    return httpx2.Client(limits=limits, follow_redirects=True)


class Endpoint:
    """Called directly, since the request is already in its form. It gets no key but the one that the recipe names."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._key = key_of(policy)
        self._url = f"{str(policy.endpoint).rstrip('/')}/chat/completions"

    def ask(self, request: Row, seconds: float) -> Reply:
        body = msgspec.json.encode({**request, "model": self._policy.model})
        headers = {"Authorization": f"Bearer {self._key or 'none'}", "Content-Type": "application/json"}
        try:
            response = _http_client().post(self._url, content=body, headers=headers, timeout=seconds)
            completion = parse_json(response.content) if response.is_success else None
        except (httpx2.HTTPError, httpx2.InvalidURL, ValueError) as error:
            said = without_secrets(f"{self._url} gave no answer ({type(error).__name__}: {error})", self._key)
            raise ModelOutage(said[:SHOWN_CHARS]) from None
        if not response.is_success:
            said = without_secrets(f"{response.status_code} {response.text}", self._key)
            raise outage_for(response.status_code, said, self._policy.name)
        reply = read_reply(completion)
        return replace(reply, cost=prices.cost(self._policy, completion))


class Provider:
    """litellm translates the request for the provider, and finds the provider's usual key if the recipe names none."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._key = key_of(policy)

    def ask(self, request: Row, seconds: float) -> Reply:
        litellm = prices.load_litellm()
        arguments = {**request, "model": self._policy.model, "timeout": seconds, "max_retries": 0}
        if self._key:
            arguments["api_key"] = self._key
        if "claude" in self._policy.model:
            arguments = _for_claude(arguments)
        try:
            response = litellm.completion(**arguments)
        except litellm.ContextWindowExceededError as error:
            raise ContextFull(without_secrets(str(error), self._key)[:SHOWN_CHARS]) from None
        except Exception as error:  # Providers' failures share no base class.
            status = getattr(error, "status_code", None) or 500
            raise outage_for(status, without_secrets(str(error), self._key), self._policy.name) from None
        # A reply can hold half of a surrogate pair, which no store can. Our JSON reader replaces those.
        completion = parse_json(json.dumps(response.model_dump(), default=str))
        reply = read_reply(completion)
        if self._policy.usd_per_million is None:
            return replace(reply, cost=prices.listed_cost(response))
        return replace(reply, cost=prices.cost(self._policy, completion))


def _for_claude(arguments: Row) -> dict[str, object]:
    """Claude caches a prompt only where it is asked to, and refuses a temperature together with top_p."""
    adapted = {**arguments, "cache_control_injection_points": [{"location": "message", "index": -1}]}
    if "top_p" in adapted and adapted.get("temperature") == 1:  # That is Claude's default, so nothing changes.
        del adapted["temperature"]
    return adapted


class Script:
    """Gives the replies that a file lists for a task, and then submits."""

    def __init__(self, policy: Policy, instance_id: str, sample: int) -> None:
        attempts = _read_script(policy).get(instance_id) or [[]]
        self._replies = iter(attempts[sample % len(attempts)])

    def ask(self, request: Row, seconds: float) -> Reply:
        content = next(self._replies, f"```mswea_bash_command\necho {SUBMIT}\n```")
        return Reply({"role": "assistant", "content": content})


def _read_script(policy: Policy) -> dict[str, list[list[str]]]:
    path = Path(str(policy.script))
    if not path.is_file():
        raise UserError(f"Policy {policy.name}: its script {path} does not exist. Check the path.")
    try:
        return msgspec.convert(parse_json(path.read_bytes()), dict[str, list[list[str]]])
    except (ValueError, msgspec.ValidationError) as error:
        form = '{"TASK": [["first reply", "second reply"]]}'
        raise UserError(f"Policy {policy.name}: its script {path} is not of the form {form}: {error}") from None


def upstream_of(policy: Policy, instance_id: str = "", sample: int = 0) -> Upstream:
    """Only a script's replies depend on the task and the sample."""
    if policy.script:
        return Script(policy, instance_id, sample)
    return Endpoint(policy) if policy.endpoint else Provider(policy)


def check_upstream(policy: Policy) -> None:
    """Raises UserError for what can be known without a call."""
    if policy.api_key_env and not key_of(policy):
        raise UserError(f"Policy {policy.name} reads its key from {policy.api_key_env}, which is not set. Export it.")
    if policy.script:
        _read_script(policy)
    elif not policy.endpoint:
        litellm = prices.load_litellm()
        try:
            litellm.get_llm_provider(policy.model)
        except litellm.BadRequestError:
            raise UserError(
                f"Policy {policy.name}: litellm knows no provider for {policy.model}. "
                "Write it as provider/model, or give an `endpoint`."
            ) from None
