"""The reward function for verl: `reward.custom_reward_function.path=pkg://swerm.reward.verl`."""

import threading
from functools import cache
from typing import Any

from swerm.errors import UserError
from swerm.reward.opening import open_rewards

_rewarder = cache(open_rewards)
_loading = threading.Lock()


def compute_score(
    data_source: str, solution_str: str, ground_truth: Any, extra_info: dict[str, Any], **options: Any
) -> dict[str, float]:
    """`options` are `reward_kwargs`, and go to `open_rewards`. An outage raises, and verl drops that rollout."""
    if "messages" not in extra_info:
        raise UserError(
            "verl gave the reward no `messages`. The agent loop must put messages, patch, finished, and resolved or "
            "instance_id into AgentLoopOutput.extra_fields."
        )
    ours = {name: value for name, value in options.items() if not name.startswith("reward_")}
    with _loading:
        rewarder = _rewarder(**ours)
    return rewarder(extra_info)
