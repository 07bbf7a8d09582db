"""The routes by which servers give log-probabilities, around a real model. No such server is needed."""

import json
import math

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer


class Inference:
    def __init__(self, folder):
        self.model, self.faults, self.calls = AutoModelForCausalLM.from_pretrained(folder), [], 0
        self.root = str(folder)

    def answer(self, method, path, headers, body):
        if path == "/v1/models":
            return 200, {"data": [{"id": "served", "parent": None, "root": self.root}]}
        request, fault = json.loads(body), self.faults.pop() if self.faults else None
        self.calls += 1
        if isinstance(fault, int):
            return fault, {"error": "trouble"}
        ids = request["prompt" if path == "/v1/completions" else "input_ids"][: 20 if fault == "cuts" else None]
        with torch.no_grad():
            logprobs = self.model(torch.tensor([ids])).logits[0, -1].log_softmax(-1)
        if isinstance(fault, tuple):  # These stand in for the log-probabilities of YES and NO.
            asked = request.get("token_ids_logprob") or request["logprob_token_ids"]
            top = {f"token_id:{token}": value for token, value in zip(asked, fault, strict=True)}
            found = [[value, token, None] for token, value in zip(asked, fault, strict=True)]
            meta = {"prompt_tokens": len(ids), "output_token_ids_logprobs": [found]}
            return 200, {"meta_info": meta, "choices": [{"logprobs": {"top_logprobs": [top]}}], "usage": meta}
        if path == "/generate":
            assert request["sampling_params"] == {"max_new_tokens": 0} and request["return_logprob"]
            found = [
                [logprobs[token].item(), token, None] for token in request["token_ids_logprob"][: 1 if fault else 2]
            ]
            return 200, {"meta_info": {"prompt_tokens": len(ids), "output_token_ids_logprobs": [found]}}
        assert request["model"] == "served" and request["return_tokens_as_token_ids"]
        # An older vLLM ignores the field, and gives its own top tokens.
        tokens = logprobs.topk(request["logprobs"]).indices.tolist() if fault == "old" else request["logprob_token_ids"]
        top = {f"token_id:{token}": logprobs[token].item() for token in tokens}
        return 200, {"choices": [{"logprobs": {"top_logprobs": [top]}}], "usage": {"prompt_tokens": len(ids)}}


class ChatEndpoint:
    """OpenAI's chat route around a real model, with the habits of the servers that offer it."""

    def __init__(self, folder):
        self.model, self.tokenizer = AutoModelForCausalLM.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
        self.root, self.listing = "/v1", {"id": "served"}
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
