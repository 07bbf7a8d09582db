"""Writes the trained model as an ordinary transformers folder."""

import shutil
from pathlib import Path
from typing import Any

import torch
import transformers

from swerm import prompt
from swerm.files import write_whole
from swerm.model import META_FILE, ModelInfo
from swerm.model.loading import load_model, with_lora
from swerm.recipe import Train
from swerm.trainer.step import Learner

CARD = """---
library_name: transformers
tags: [swerm, reward-model]
---

# A reward model for software engineering agents

`{base}`, fine-tuned by swerm on {rows:,} trajectories. It reads an agent's task, steps and patch, and answers `YES` or
`NO`. Its raw score is the probability of token {info.label_ids[0]} against token {info.label_ids[1]}. `swerm.json`
holds those tokens, the window of {info.window:,} tokens, the calibration, and the tasks that it was trained on.

On held-out tasks: {metrics}.

```python
import swerm

scores = swerm.RewardModel.load("PATH_OR_HUB_ID").score([{{"messages": messages, "patch": patch}}])
```

It expects the prompt of swerm's renderer {info.renderer}:

```text
{system}
```

```text
{user}
```
"""


def gathered_weights(learner: Learner, keep: bool, dtype: torch.dtype) -> dict[str, torch.Tensor]:
    """Every process must call this. Only one needs to keep the result."""
    weights = {}
    for name, weight in learner.weights.items():
        whole = weight.full_tensor() if hasattr(weight, "full_tensor") else weight
        if keep:
            weights[name] = whole.detach().to("cpu", dtype)
    return weights


def save_model(weights: dict[str, torch.Tensor], settings: Train, info: ModelInfo, rows: int, metrics: str) -> None:
    """swerm.json is written last, so a folder that has it is whole."""
    out = Path(settings.out)
    model: Any = load_model(settings.model, next(iter(weights.values())).dtype)
    if settings.lora_rank:
        model = with_lora(model, settings.lora_rank)
    unknown = model.load_state_dict(weights, strict=False).unexpected_keys
    assert not unknown, unknown
    if settings.lora_rank and settings.merge_lora:
        model = model.merge_and_unload()
    staging = out / ".partial"
    shutil.rmtree(staging, ignore_errors=True)
    model.save_pretrained(staging)
    transformers.AutoTokenizer.from_pretrained(settings.model).save_pretrained(staging)
    base = Path(settings.model).name if Path(settings.model).exists() else settings.model
    card = CARD.format(base=base, rows=rows, info=info, metrics=metrics, system=prompt.SYSTEM, user=prompt.USER)
    (staging / "README.md").write_text(card)
    for stale in [
        *out.glob(META_FILE),
        *out.glob("model*.safetensors*"),
        *out.glob("adapter_*"),
        *out.glob("config.json"),
    ]:
        stale.unlink()
    for file in staging.iterdir():
        file.replace(out / file.name)
    staging.rmdir()
    write_whole(out / META_FILE, info.encode())
