"""What a trainer's adapter asks for rewards, whether they are worked out in its process or by `swerm serve`."""

import logging
import threading
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

logger = logging.getLogger(__name__)

AGREEMENT_IS_NO_REWARD = (
    "This verifier scores by agreement among a task's attempts, which is no RL reward: a policy would learn to agree "
    'with itself. Give a language model, or use the mode "tests".'
)


@dataclass(frozen=True)
class Reward:
    score: float
    acc: float | None = None
    """1 if the tests pass and that pass is not flagged, and otherwise 0. None in the mode "model"."""
    model_score: float | None = None
    """None in the mode "tests"."""
    flagged: str = ""
    """The flags for which a pass earned nothing."""


class RewardSource(ABC):
    def __init__(self) -> None:
        self.flagged = 0
        """How many passes have lost their reward because they were flagged."""
        self._counting = threading.Lock()

    @abstractmethod
    def reward(self, rollout: Mapping[str, Any]) -> Reward:
        """`rollout` has chat `messages`, `patch`, `finished`, and `resolved` or `instance_id`. Raises Outage."""

    def __call__(self, rollout: Mapping[str, Any]) -> dict[str, float]:
        """The reward as trainers log it. Every rollout of a run has the same keys."""
        reward = self.reward(rollout)
        if reward.flagged:
            with self._counting:
                self.flagged += 1
            task = rollout.get("instance_id") or "a task with no id"
            logger.warning(f"A pass of {task} earns nothing for its tests, as it is flagged: {reward.flagged}")
        parts = {"score": reward.score, "acc": reward.acc, "model_score": reward.model_score}
        return {name: value for name, value in parts.items() if value is not None}
