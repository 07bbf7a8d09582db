"""The reward function for TRL's GRPOTrainer."""

from collections.abc import Callable
from typing import Any

from swerm.console import warn
from swerm.errors import Outage
from swerm.parallel import ordered_map
from swerm.reward.rewarder import Rewarder

FIELDS = ("instance_id", "patch", "resolved", "finished")
CONCURRENCY = 32


def _chat(value: Any, role: str) -> list[Any]:
    return [{"role": role, "content": value}] if isinstance(value, str) else list(value)


def reward_function(*arguments: Any, **options: Any) -> Callable[..., list[float | None]]:
    """Takes the arguments of `Rewarder`. It is one function, since TRL counts one of several None rewards as 0.

    Each of FIELDS comes from a column, from `rollout_func`, or from an attribute of the rollout's environment. With no
    `patch`, the last message is taken as the patch.
    """
    rewarder = Rewarder(*arguments, **options)

    def attempt(rollout: dict[str, Any]) -> float | None:
        try:
            return rewarder(rollout)["score"]
        except Outage as outage:
            warn(f"A rollout of {rollout.get('instance_id')} gets no reward, and so no advantage: {outage}")
            return None

    def swerm_reward(prompts: list[Any], completions: list[Any], **given: Any) -> list[float | None]:
        rollouts = []
        for at, (prompt, completion) in enumerate(zip(prompts, completions, strict=True)):
            messages = _chat(prompt, "user") + _chat(completion, "assistant")
            rollout = {"messages": messages, "patch": messages[-1].get("content") or ""}
            rollout |= {name: given[name][at] for name in FIELDS if name in given}
            if environments := given.get("environments"):
                rollout |= {name: getattr(environments[at], name) for name in FIELDS if hasattr(environments[at], name)}
            rollouts.append(rollout)
        rewards = list(ordered_map(attempt, rollouts, CONCURRENCY))
        if log := given.get("log_metric"):
            log("swerm/outages", rewards.count(None) / len(rewards))
        if rewards and rewards.count(None) == len(rewards):
            raise Outage("No rollout of the batch could be rewarded. Mend the outage above, and resume training.")
        return rewards

    return swerm_reward
