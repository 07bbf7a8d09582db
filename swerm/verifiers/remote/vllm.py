"""vLLM, through its completions route."""

from functools import cached_property

from swerm.records import fingerprint
from swerm.verifiers.remote.server import TokenServer, served_name


class Vllm(TokenServer):
    @cached_property
    def _served_name(self) -> str:
        """With LoRA, the server lists the base model too, and the adapter names it as its parent."""
        models = self.connection.models()
        adapters = [model for model in models if model.get("parent")]
        return served_name([str(model["id"]) for model in adapters or models], self.endpoint)

    def identity(self) -> str:
        paths = [model.get("root") for model in self.connection.models() if model["id"] == self._served_name]
        return fingerprint("vllm", self.endpoint, self._served_name, paths)

    def ask(self, ids: list[int]) -> tuple[int, dict[int, float]]:
        body = {
            "model": self._served_name,
            "prompt": ids,
            "max_tokens": 1,
            "temperature": 0,
            "logprobs": 2,
            "logprob_token_ids": self.model.label_ids,
            "return_tokens_as_token_ids": True,
        }
        reply = self.connection.request("/v1/completions", body)
        top = reply["choices"][0]["logprobs"]["top_logprobs"][0]
        logprobs = {int(token.removeprefix("token_id:")): value for token, value in top.items()}
        return reply["usage"]["prompt_tokens"], logprobs
