"""Tells whether a server runs a trained model, and not its base or another one. A served name proves nothing.

A training records the model's margins on a few fixed prompts, and the server must give about the same.
"""

from collections.abc import Sequence
from statistics import fmean

from swerm.prompt import Chat
from swerm.prompt.tokens import Tokenizer
from swerm.records import Message, Trajectory

TOLERANCE = 1.0
"""Of the mean difference, in logits. bf16 moves a small mixture of experts by 0.17, and a deep one has more layers
at which rounding can choose another expert."""
EXACT = 1e-4
"""What is left between two programs that both compute in fp32."""

# Saved models hold their margins on exactly these attempts, so they must never change.
_TASK = "double(3) returns 5. It should return 6."
_PATCH = "--- a/calc.py\n+++ b/calc.py\n@@ -1,2 +1,2 @@\n def double(n):\n-    return n + 2\n+    return {}\n"
_ENDINGS = [
    ("1 passed", _PATCH.format("n * 2")),
    ("1 failed", _PATCH.format("n * 3")),
    ("1 passed", _PATCH.format("6")),
    ("command not found", ""),
]


def prompts(tokenizer: Tokenizer) -> list[Chat]:
    attempts = [
        Trajectory(_TASK, (Message("assistant", "pytest"), Message("user", output)), patch)
        for output, patch in _ENDINGS
    ]
    return [tokenizer.renderer.render(attempt) for attempt in attempts]


def distance(recorded: Sequence[float], found: Sequence[float]) -> float:
    return fmean(abs(ours - theirs) for ours, theirs in zip(recorded, found, strict=False))
