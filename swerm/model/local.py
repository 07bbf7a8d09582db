"""Scores with a model in this process."""

import threading
from collections.abc import Sequence

import torch

from swerm.model.devices import best_device, has_fast_bf16
from swerm.model.forward import margin
from swerm.model.loading import load_model
from swerm.model.memory import chunk_long_rows


def scoring_dtype() -> torch.dtype | str:
    """As the model was saved, and so calibrated. But bf16 is many times slower than fp32 on a CPU that lacks it."""
    device = best_device()
    return "auto" if device.type == "cuda" or has_fast_bf16(device) else torch.float32


class LocalScorer:
    def __init__(self, location: str, label_ids: tuple[int, int]) -> None:
        self._model = load_model(location, scoring_dtype(), device_map="auto" if best_device().type == "cuda" else None)
        chunk_long_rows(self._model.eval())
        self._label_ids, self._lock = label_ids, threading.Lock()

    def identity(self) -> str:
        return "local"

    def margin(self, ids: Sequence[int]) -> float:
        with self._lock:
            return margin(self._model, ids, self._label_ids)
