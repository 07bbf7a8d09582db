"""Models that look trained, made without a training."""

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer

from swerm import RewardModel
from swerm.model import META_FILE, ModelInfo
from swerm.verifiers import probes


def save_probe(folder, window=2048):
    verifier = RewardModel.load(folder).verifier
    tokenizer = verifier.tokenizer
    margins = tuple(verifier.scorer.margin(tokenizer.ids(chat)) for chat in probes.prompts(tokenizer))
    info = ModelInfo(
        tokenizer.renderer.version,
        tokenizer.label_ids,
        window,
        chat_format=tokenizer.chat_format,
        probe_margins=margins,
    )
    (folder / META_FILE).write_text(info.encode())
    return folder


def save_adapter(base, folder, strength):
    config = LoraConfig(r=8, target_modules=["q_proj", "v_proj", "o_proj"])
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        model = get_peft_model(AutoModelForCausalLM.from_pretrained(base), config)
        for name, weight in model.named_parameters():
            if "lora_B" in name:
                torch.nn.init.normal_(weight, std=strength)
    model.save_pretrained(folder)
    AutoTokenizer.from_pretrained(base).save_pretrained(folder)
    return save_probe(folder)
