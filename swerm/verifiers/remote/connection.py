"""Scores through a vLLM or SGLang server. Token ids are sent, so the server's own template plays no part."""

import math
import os
from collections.abc import Sequence
from functools import cached_property
from typing import Any, TypeGuard

import httpx2
import numpy as np
from tenacity import Retrying, retry_if_exception_type, stop_after_attempt, wait_random_exponential

from swerm.errors import Outage, UserError
from swerm.records import fingerprint

FIRST_WAIT = 1.0
ATTEMPTS = 6
LEAST_LOGPROB = -1000
"""JSON has no infinity, so servers write -9999 or less for a token that they have ruled out. No model gives that."""


def _checked_address(endpoint: str) -> str:
    try:
        url = httpx2.URL(endpoint)
        is_address = url.scheme in ("http", "https") and url.host and 0 < (url.port or 80) < 65_536
    except (httpx2.InvalidURL, ValueError):
        is_address = False
    if not is_address:
        raise UserError(f"The endpoint {endpoint} is no address. Give one such as http://localhost:8000.")
    return endpoint.rstrip("/").removesuffix("/v1")


def _is_logprob(value: object) -> TypeGuard[float]:
    return isinstance(value, int | float) and not isinstance(value, bool) and LEAST_LOGPROB < value < math.inf


class _Server:
    reserved = 0
    """Tokens of the model's window that the server keeps from a prompt, beyond the answer's."""

    def __init__(self, endpoint: str, label_ids: tuple[int, int], concurrency: int) -> None:
        key = os.environ.get("SWERM_API_KEY")
        self.label_ids, self.endpoint = label_ids, _checked_address(endpoint)
        self._client = httpx2.Client(
            base_url=self.endpoint,
            headers={"Authorization": f"Bearer {key}"} if key else {},
            timeout=httpx2.Timeout(900, connect=10),
            limits=httpx2.Limits(max_connections=concurrency, max_keepalive_connections=concurrency),
        )

    def _once(self, path: str, body: dict[str, Any] | None) -> Any:
        try:
            response = self._client.request("POST" if body else "GET", path, json=body)
            if response.is_success:
                return response.json()
        except (httpx2.HTTPError, ValueError) as error:
            raise Outage("model", f"{self.endpoint} gave no answer ({error})") from None
        said = f"{self.endpoint}{path} answered {response.status_code}: {' '.join(response.text.split())[:300]}"
        if response.status_code in (408, 429) or response.status_code >= 500:
            raise Outage("model", f"{said}")
        raise UserError(f"{said} Check --server, SWERM_API_KEY, and that --max-tokens fits the server's window.")

    def request(self, path: str, body: dict[str, Any] | None = None) -> Any:
        wait = wait_random_exponential(FIRST_WAIT, max=30, min=FIRST_WAIT)
        retrying = Retrying(
            retry=retry_if_exception_type(Outage), stop=stop_after_attempt(ATTEMPTS), wait=wait, reraise=True
        )
        return retrying(self._once, path, body)

    def served_models(self) -> list[dict[str, Any]]:
        reply = self.request("/v1/models")
        models = reply.get("data") if isinstance(reply, dict) else None
        if not isinstance(models, list) or not all(isinstance(model, dict) and "id" in model for model in models):
            raise UserError(f"{self.endpoint}/v1/models gave no list of models. Check --endpoint and --server.")
        return models

    def identity(self) -> str:
        """The server, and what it says of the weights that it has loaded."""
        raise NotImplementedError

    def ask(self, ids: list[int]) -> tuple[int, dict[int, float]]:
        """How many prompt tokens the server read, and its log-probabilities by token."""
        raise NotImplementedError

    def margin(self, ids: Sequence[int]) -> float:
        try:
            read, logprobs = self.ask(np.asarray(ids).tolist())
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            raise Outage("model", f"the reply of {self.endpoint} has no log-probabilities ({error!r})") from None
        if read != len(ids):
            raise UserError(
                f"{self.endpoint} read {read:,} of {len(ids):,} tokens. Turn its truncation off, or lower --max-tokens."
            )
        yes, no = (logprobs.get(token) for token in self.label_ids)
        if yes is None or no is None:
            raise UserError(
                f"{self.endpoint} did not give the log-probabilities of both YES and NO. Upgrade the server."
            )
        if not (_is_logprob(yes) and _is_logprob(no)) or yes == no == 0:
            raise UserError(
                f"{self.endpoint} gave {yes!r} and {no!r} for YES and NO, which are not a model's log-probabilities. "
                "Have the server report them before any sampling rule or mask."
            )
        return yes - no


class Vllm(_Server):
    @cached_property
    def _model(self) -> str:
        """With LoRA, the server lists the base model too, and the adapter names it as its parent."""
        served = self.served_models()
        candidates = [model["id"] for model in served if model.get("parent")] or [model["id"] for model in served]
        if name := os.environ.get("SWERM_SERVED_MODEL") or (len(candidates) == 1 and candidates[0]):
            return str(name)
        raise UserError(f"{self.endpoint} serves {', '.join(candidates)}. Name one in SWERM_SERVED_MODEL.")

    def identity(self) -> str:
        paths = [model.get("root") for model in self.served_models() if model["id"] == self._model]
        return fingerprint("vllm", self.endpoint, self._model, paths)

    def ask(self, ids: list[int]) -> tuple[int, dict[int, float]]:
        body = {"model": self._model, "prompt": ids, "max_tokens": 1, "temperature": 0, "logprobs": 2}
        reply = self.request(
            "/v1/completions", body | {"logprob_token_ids": self.label_ids, "return_tokens_as_token_ids": True}
        )
        top = reply["choices"][0]["logprobs"]["top_logprobs"][0]
        return reply["usage"]["prompt_tokens"], {
            int(token.removeprefix("token_id:")): value for token, value in top.items()
        }


class Sglang(_Server):
    reserved = 6

    def identity(self) -> str:
        try:
            models = [(model["id"], model.get("root")) for model in self.served_models()]
        except UserError:  # Scoring needs only /generate, and a gateway may pass nothing else.
            models = []
        return fingerprint("sglang", self.endpoint, models)

    def ask(self, ids: list[int]) -> tuple[int, dict[int, float]]:
        body = {"input_ids": ids, "sampling_params": {"max_new_tokens": 0}, "return_logprob": True}
        meta = self.request("/generate", body | {"logprob_start_len": -1, "token_ids_logprob": self.label_ids})[
            "meta_info"
        ]
        return meta["prompt_tokens"], {token: value for value, token, *_ in meta["output_token_ids_logprobs"][0]}


SERVERS = {"vllm": Vllm, "sglang": Sglang}
