"""Scores through a vLLM or SGLang server. Token ids are sent, so the server's own template plays no part."""

import math
import os
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import httpx2
import numpy as np
from tenacity import Retrying, retry_if_exception_type, stop_after_attempt, wait_random_exponential

from swerm.errors import Outage, UserError

FIRST_WAIT = 1.0
ATTEMPTS = 6


class _Server:
    reserved = 0
    """Tokens of the model's window that the server keeps from a prompt, beyond the answer's."""

    def __init__(self, endpoint: str, label_ids: tuple[int, int], concurrency: int) -> None:
        key = os.environ.get("SWERM_API_KEY")
        self.label_ids, self.endpoint = label_ids, endpoint.rstrip("/").removesuffix("/v1")
        if not self.endpoint.startswith(("http://", "https://")):
            raise UserError(f"The endpoint {endpoint} must begin with http:// or https://.")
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
            raise Outage(f"model: {self.endpoint} gave no answer ({error})") from None
        said = f"{self.endpoint}{path} answered {response.status_code}: {' '.join(response.text.split())[:300]}"
        if response.status_code in (408, 429) or response.status_code >= 500:
            raise Outage(f"model: {said}")
        raise UserError(f"{said} Check --server, SWERM_API_KEY, and that --max-tokens fits the server's window.")

    def request(self, path: str, body: dict[str, Any] | None = None) -> Any:
        wait = wait_random_exponential(FIRST_WAIT, max=30, min=FIRST_WAIT)
        retrying = Retrying(
            retry=retry_if_exception_type(Outage), stop=stop_after_attempt(ATTEMPTS), wait=wait, reraise=True
        )
        return retrying(self._once, path, body)

    def ask(self, ids: list[int]) -> tuple[int, dict[int, float]]:
        """How many prompt tokens the server read, and its log-probabilities by token."""
        raise NotImplementedError

    def margin(self, ids: Sequence[int]) -> float:
        try:
            read, logprobs = self.ask(np.asarray(ids).tolist())
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            raise Outage(f"model: the reply of {self.endpoint} has no log-probabilities ({error!r})") from None
        if read != len(ids):
            raise UserError(
                f"{self.endpoint} read {read:,} of {len(ids):,} tokens. Turn its truncation off, or lower --max-tokens."
            )
        yes, no = (logprobs.get(token) for token in self.label_ids)
        if yes is None or no is None or not math.isfinite(yes - no):
            raise UserError(
                f"{self.endpoint} did not give the log-probabilities of both YES and NO. Upgrade the server."
            )
        return yes - no


class Vllm(_Server):
    @cached_property
    def _model(self) -> str:
        """With LoRA, the server lists the base model too, and the adapter names it as its parent."""
        served = self.request("/v1/models")["data"]
        candidates = [model["id"] for model in served if model.get("parent")] or [model["id"] for model in served]
        if name := os.environ.get("SWERM_SERVED_MODEL") or (len(candidates) == 1 and candidates[0]):
            return str(name)
        raise UserError(f"{self.endpoint} serves {', '.join(candidates)}. Name one in SWERM_SERVED_MODEL.")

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

    def ask(self, ids: list[int]) -> tuple[int, dict[int, float]]:
        body = {"input_ids": ids, "sampling_params": {"max_new_tokens": 0}, "return_logprob": True}
        meta = self.request("/generate", body | {"logprob_start_len": -1, "token_ids_logprob": self.label_ids})[
            "meta_info"
        ]
        return meta["prompt_tokens"], {token: value for value, token, *_ in meta["output_token_ids_logprobs"][0]}


SERVERS = {"vllm": Vllm, "sglang": Sglang}
