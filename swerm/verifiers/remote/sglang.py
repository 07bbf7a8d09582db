"""SGLang, through its native route."""

from swerm.errors import UserError
from swerm.records import fingerprint
from swerm.verifiers.remote.server import TokenServer

RESERVED_TOKENS = 6
"""SGLang keeps this much of a model's window from a prompt, beyond the answer's token."""


class Sglang(TokenServer):
    fp32_head = "Start SGLang with --enable-fp32-lm-head."

    def window(self, native: int) -> int:
        return native - RESERVED_TOKENS

    def identity(self) -> str:
        models = [(listed.name, listed.path) for listed in self.listed]
        return fingerprint("sglang", self.endpoint, models, *self._adapter().values())

    def _adapter(self) -> dict[str, str]:
        """The route takes no model's name. Unless a request names an adapter, the base answers it."""
        if self.listed and self.served not in self.listed:
            raise UserError(f"{self.endpoint} does not serve {self.served.name}. Check SWERM_SERVED_MODEL.")
        return {"lora_path": self.served.name} if self.served.is_adapter else {}

    def ask(self, ids: list[int]) -> tuple[int, dict[int, float]]:
        body = {
            "input_ids": ids,
            "sampling_params": {"max_new_tokens": 0},
            "return_logprob": True,
            "logprob_start_len": -1,
            "token_ids_logprob": self.model.label_ids,
        }
        meta = self.connection.request("/generate", body | self._adapter())["meta_info"]
        logprobs = {token: value for value, token, *_ in meta["output_token_ids_logprobs"][0]}
        return meta["prompt_tokens"], logprobs
