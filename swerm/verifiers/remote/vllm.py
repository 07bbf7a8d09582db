"""vLLM, through its completions route."""

from typing import Any

from swerm.records import fingerprint
from swerm.verifiers.remote.server import TokenServer


class Vllm(TokenServer):
    fp32_head = """Start vLLM with --hf-overrides '{"head_dtype":"float32"}'."""
    _ignores_token_ids = False
    """An older vLLM does not know `logprob_token_ids`, and lists its likeliest tokens instead."""

    def identity(self) -> str:
        paths = [listed.path for listed in self.listed if listed.name == self.served.name]
        return fingerprint("vllm", self.endpoint, self.served.name, paths)

    def ask(self, ids: list[int]) -> tuple[int, dict[int, float]]:
        labels = self.model.label_ids
        if not self._ignores_token_ids:
            read, logprobs = self._complete(ids, logprob_token_ids=labels)
            if logprobs.keys() >= set(labels):
                return read, logprobs
            self._ignores_token_ids = True
        return self._ask_by_sampling(ids)

    def _ask_by_sampling(self, ids: list[int]) -> tuple[int, dict[int, float]]:
        """The token that is sampled is always listed, so a label can be had by allowing nothing else.

        Both are allowed at first. A server that reports log-probabilities after that mask then lists both. Only one
        that reports them before it is asked again, so the two answers are on one scale.
        """
        labels = self.model.label_ids
        read, logprobs = self._complete(ids, allowed_token_ids=labels)
        for label in set(labels) - logprobs.keys():
            _, forced = self._complete(ids, allowed_token_ids=[label])
            logprobs = forced | logprobs
        return read, logprobs

    def _complete(self, ids: list[int], **options: Any) -> tuple[int, dict[int, float]]:
        body = {
            "model": self.served.name,
            "prompt": ids,
            "max_tokens": 1,
            "temperature": 0,
            "logprobs": 2,
            "return_tokens_as_token_ids": True,
        }
        reply = self.connection.request("/v1/completions", body | options)
        top = reply["choices"][0]["logprobs"]["top_logprobs"][0]
        logprobs = {int(token.removeprefix("token_id:")): value for token, value in top.items()}
        return reply["usage"]["prompt_tokens"], logprobs
