"""SGLang, through its native route."""

from swerm.records import fingerprint
from swerm.verifiers.remote.connection import Refused
from swerm.verifiers.remote.server import TokenServer

RESERVED_TOKENS = 6
"""SGLang keeps this much of a model's window from a prompt, beyond the answer's token."""


class Sglang(TokenServer):
    def window(self, native: int) -> int:
        return native - RESERVED_TOKENS

    def identity(self) -> str:
        try:
            models = [(model["id"], model.get("root")) for model in self.connection.models()]
        except Refused:  # Scoring needs only /generate, and a gateway may pass nothing else.
            models = []
        return fingerprint("sglang", self.endpoint, models)

    def ask(self, ids: list[int]) -> tuple[int, dict[int, float]]:
        body = {
            "input_ids": ids,
            "sampling_params": {"max_new_tokens": 0},
            "return_logprob": True,
            "logprob_start_len": -1,
            "token_ids_logprob": self.model.label_ids,
        }
        meta = self.connection.request("/generate", body)["meta_info"]
        logprobs = {token: value for value, token, *_ in meta["output_token_ids_logprobs"][0]}
        return meta["prompt_tokens"], logprobs
