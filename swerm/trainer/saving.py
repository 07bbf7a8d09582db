"""Writes the trained model as an ordinary transformers folder."""

from pathlib import Path

import torch
import transformers

from swerm import prompt
from swerm.model import META_FILE, ModelInfo
from swerm.model.loading import load_for_training
from swerm.recipe import Train
from swerm.support.names import public_location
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


def save_weights(weights: dict[str, torch.Tensor], settings: Train, folder: Path) -> None:
    """Writes the model, in the precision of `weights`, and its tokenizer."""
    merges = bool(settings.lora_rank and settings.merge_lora)
    dtype = next(iter(weights.values())).dtype
    model = load_for_training(settings.model, dtype, settings.lora_rank, unread=not merges)
    for name, weight in weights.items():
        parameter = model.get_parameter(name)
        parameter.data = weight.to(parameter.dtype)
    if merges:
        model = model.merge_and_unload()
    model.save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained(settings.model).save_pretrained(folder)


def save_description(info: ModelInfo, base: str, rows: int, metrics: dict[str, float], folder: Path) -> None:
    """Writes the card and swerm.json."""
    figures = ", ".join(f"{name} {value:.3f}" for name, value in metrics.items()) or "not measured"
    if not info.is_calibrated:
        figures += ". Its scores are not calibrated"
    card = CARD.format(
        base=public_location(base), rows=rows, info=info, metrics=figures, system=prompt.SYSTEM, user=prompt.USER
    )
    (folder / "README.md").write_text(card, "utf-8")
    (folder / META_FILE).write_text(info.encode(), "utf-8")
