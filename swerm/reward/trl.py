"""The reward function for TRL's GRPOTrainer."""

from collections.abc import Callable, Sized
from typing import Any

from swerm.console import warn
from swerm.errors import Outage
from swerm.parallel import ordered_map
from swerm.reward.rewarder import Rewarder
from swerm.reward.rollouts import FIELDS, check_names, patch_in_answer
from swerm.scoring.attempts import BadAttempt

CONCURRENCY = 32


def _chat(value: Any, role: str) -> list[Any]:
    return [{"role": role, "content": value}] if isinstance(value, str) else list(value)


def _rollouts(prompts: list[Any], completions: list[Any], given: dict[str, Any]) -> list[dict[str, Any]]:
    columns = {name: given[name] for name in FIELDS if given.get(name) is not None}
    for name, values in columns.items():
        if isinstance(values, str) or not isinstance(values, Sized) or len(values) != len(prompts):
            raise BadAttempt(f"`{name}` must have one value for each of the {len(prompts):,} rollouts.")
    columns = {name: list(values) for name, values in columns.items()}
    environments = given.get("environments") or [None] * len(prompts)
    rollouts = []
    for at, (prompt, completion, environment) in enumerate(zip(prompts, completions, environments, strict=True)):
        rollout = {name: values[at] for name, values in columns.items()}
        rollout |= {name: getattr(environment, name) for name in FIELDS if hasattr(environment, name)}
        check_names([*rollout, *given, *getattr(environment, "__dict__", ())])
        messages = _chat(prompt, "user") + _chat(completion, "assistant")
        if "patch" not in rollout:
            rollout["patch"] = patch_in_answer(messages)
        rollouts.append(rollout | {"messages": messages})
    return rollouts


def reward_function(*arguments: Any, **options: Any) -> Callable[..., list[float | None]]:
    """Takes the arguments of `Rewarder`. It is one function, since TRL counts one of several None rewards as 0.

    Each of FIELDS comes from a column, from `rollout_func`, or from an attribute of the rollout's environment. With no
    `patch`, the final answer is taken as the patch, without the reasoning before it.
    """
    rewarder = Rewarder(*arguments, **options)

    def attempt(rollout: dict[str, Any]) -> float | None:
        try:
            return rewarder(rollout)["score"]
        except Outage as outage:
            warn(f"A rollout of {rollout.get('instance_id')} gets no reward, and so no advantage: {outage}")
            return None

    def swerm_reward(prompts: list[Any], completions: list[Any], **given: Any) -> list[float | None]:
        rewards = list(ordered_map(attempt, _rollouts(prompts, completions, given), CONCURRENCY))
        log = given.get("log_metric")
        if log and rewards:
            log("swerm/outages", rewards.count(None) / len(rewards))
        if rewards and rewards.count(None) == len(rewards):
            raise Outage("No rollout of the batch could be rewarded. Mend the outage above, and resume training.")
        return rewards

    return swerm_reward
