"""Turns an adapter's options into a source of rewards."""

from typing import Any

from swerm.errors import UserError
from swerm.reward.rewarder import Rewarder
from swerm.reward.serving.client import ServedRewards
from swerm.reward.source import RewardSource


def open_rewards(*arguments: Any, url: str | None = None, **options: Any) -> RewardSource:
    """Takes the `url` of `swerm serve`, or else the arguments of `Rewarder`."""
    if url is None:
        return Rewarder(*arguments, **options)
    if arguments or options:
        given = ", ".join(options) or "model"
        raise UserError(f"With `url`, the server decides the reward. Give {given} to `swerm serve` instead.")
    return ServedRewards(url)
