"""The routes by which servers give log-probabilities, around a real model. No such server is needed."""

import json
import math

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer


class Inference:
    """vLLM's and SGLang's routes. test_real_servers.py holds these replies against those of the real ones."""

    def __init__(self, folder, adapter=None):
        self.model, self.faults, self.calls = AutoModelForCausalLM.from_pretrained(folder), [], 0
        self.root, self.adapter_root = str(folder), adapter and str(adapter)
        self.adapter = adapter and AutoModelForCausalLM.from_pretrained(adapter)
        self.head = torch.float32
        self.is_old = False
        """An older vLLM ignores `logprob_token_ids`."""
        self.masks_first = False
        """With --logprobs-mode processed_logprobs, vLLM reports what is left after `allowed_token_ids`."""

    def answer(self, method, path, headers, body):
        if path == "/v1/models":
            adapters = [{"id": "tuned", "parent": "served", "root": self.adapter_root}] if self.adapter else []
            return 200, {"data": [{"id": "served", "parent": None, "root": self.root}, *adapters]}
        request, fault = json.loads(body), self.faults.pop() if self.faults else None
        self.calls += 1
        if isinstance(fault, int):
            return fault, {"error": "trouble"}
        is_sglang = path == "/generate"
        name = request.get("lora_path", "served") if is_sglang else request["model"]
        model = {"served": self.model, "tuned": self.adapter}.get(name)
        if model is None:
            return 404, {"error": {"message": f"The model `{name}` does not exist."}}
        ids = request["input_ids" if is_sglang else "prompt"][: 20 if fault == "cuts" else None]
        with torch.no_grad():
            logits = model(torch.tensor([ids])).logits[0, -1]
        if self.head != torch.float32:
            logits = (logits * 20 + 20).to(self.head).float()  # A real model's logits are about this large.
        listed = self._sglang(request, logits) if is_sglang else self._vllm(request, logits)
        if isinstance(fault, tuple):  # These stand in for the log-probabilities of YES and NO.
            asked = request.get("token_ids_logprob") or request.get("logprob_token_ids") or request["allowed_token_ids"]
            listed = dict(zip(asked, fault, strict=False))
        if is_sglang:
            found = [[value, token, None] for token, value in listed.items()]
            return 200, {"meta_info": {"prompt_tokens": len(ids), "output_token_ids_logprobs": [found]}}
        top = {f"token_id:{token}": value for token, value in listed.items()}
        return 200, {"choices": [{"logprobs": {"top_logprobs": [top]}}], "usage": {"prompt_tokens": len(ids)}}

    def _sglang(self, request, logits):
        assert request["sampling_params"] == {"max_new_tokens": 0} and request["return_logprob"]
        return {token: logits.log_softmax(-1)[token].item() for token in request["token_ids_logprob"]}

    def _vllm(self, request, logits):
        """The sampled token comes first, and is listed whatever else is."""
        assert request["return_tokens_as_token_ids"]
        allowed = request.get("allowed_token_ids", slice(None))
        masked = torch.full_like(logits, -math.inf)
        masked[allowed] = logits[allowed]
        logprobs = (masked if self.masks_first else logits).log_softmax(-1).clamp(min=-9999)
        asked = None if self.is_old else request.get("logprob_token_ids")
        tokens = [masked.argmax().item(), *(asked or logprobs.topk(request["logprobs"]).indices.tolist())]
        return {token: logprobs[token].item() for token in tokens}


class ChatEndpoint:
    """OpenAI's chat route around a real model, with the habits of the servers that offer it."""

    def __init__(self, folder):
        self.model, self.tokenizer = AutoModelForCausalLM.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
        self.root, self.listing = "/v1", {"id": "served", "root": str(folder)}
        self.most_listed = self.cuts_at = self.first_tokens = None
        self.requests = []

    def answer(self, method, path, headers, body):
        if path == f"{self.root}/models" and self.listing:
            return 200, {"data": [self.listing]}
        if path != f"{self.root}/chat/completions":
            return 404, {}
        request = json.loads(body)
        self.requests.append(request)
        if request["top_logprobs"] > (self.most_listed or math.inf):
            return 400, {"error": "too many"}
        text = self.tokenizer.apply_chat_template(request["messages"], add_generation_prompt=True, tokenize=False)
        ids = self.tokenizer.encode(text, add_special_tokens=False)[: self.cuts_at]
        listed = self.first_tokens or self._likeliest(ids)
        top = [{"token": token, "logprob": value} for token, value in listed[: request["top_logprobs"]]]
        choice = {"message": {"content": top[0]["token"]}, "logprobs": {"content": [top[0] | {"top_logprobs": top}]}}
        return 200, {"choices": [choice], "usage": {"prompt_tokens": len(ids)}}

    def _likeliest(self, ids):
        with torch.no_grad():
            logprobs = self.model(torch.tensor([ids])).logits[0, -1].log_softmax(-1)
        order = logprobs.argsort(descending=True).tolist()
        return [(self.tokenizer.decode([token]), logprobs[token].item()) for token in order]
