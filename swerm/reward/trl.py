"""The reward function for TRL's GRPOTrainer."""

import logging
from collections.abc import Callable, Sized
from typing import Any

from swerm.errors import Outage
from swerm.reward.opening import open_rewards
from swerm.reward.rollouts import FIELDS, check_names, patch_in_answer
from swerm.support.parallel import ordered_map
from swerm.verifiers.attempts import BadAttempt

logger = logging.getLogger(__name__)
CONCURRENCY = 32
TASK_COLUMNS = {"test_patch", "FAIL_TO_PASS", "problem_statement", "base_commit"}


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


def _patch_follows_the_prompt(prompts: list[Any], rollouts: list[dict[str, Any]]) -> bool:
    """Whether the rollouts of each prompt all have one patch, though they differ. A task's gold patch is like that."""
    patches = [rollout["patch"] for rollout in rollouts]
    if not all(isinstance(patch, str) and patch.strip() for patch in patches):
        return False
    different_prompts = len(set(map(str, prompts)))
    different_rollouts = len({str(rollout["messages"]) for rollout in rollouts})
    return len(set(patches)) <= different_prompts < different_rollouts


def reward_function(*arguments: Any, **options: Any) -> Callable[..., list[float | None]]:
    """Takes those of `open_rewards`. It is one function, since TRL counts one of several None rewards as 0.

    Each of FIELDS comes from a column, from `rollout_func`, or from an attribute of the rollout's environment. With no
    `patch`, the final answer is taken as the patch, without the reasoning before it.
    """
    rewarder = open_rewards(*arguments, **options)
    is_first_batch = True

    def attempt(rollout: dict[str, Any]) -> float | None:
        try:
            return rewarder(rollout)["score"]
        except Outage as outage:
            logger.warning(f"A rollout of {rollout.get('instance_id')} gets no reward, and so no advantage: {outage}")
            return None

    def swerm_reward(prompts: list[Any], completions: list[Any], **given: Any) -> list[float | None]:
        nonlocal is_first_batch
        rollouts = _rollouts(prompts, completions, given)
        # Later on, a trained policy can well give one fix every time.
        may_be_gold = is_first_batch and "patch" in given and not TASK_COLUMNS.isdisjoint(given)
        if may_be_gold and _patch_follows_the_prompt(prompts, rollouts):
            raise BadAttempt(
                "Every rollout of a prompt has the same `patch`, so that column holds the task's gold patch, and would "
                f"be rewarded in place of theirs. Drop it. If it is theirs, drop {', '.join(sorted(TASK_COLUMNS))}."
            )
        is_first_batch = False
        flagged_before = rewarder.flagged
        rewards = list(ordered_map(attempt, rollouts, CONCURRENCY))
        log = given.get("log_metric")
        if log and rewards:
            log("swerm/outages", rewards.count(None) / len(rewards))
            log("swerm/flagged", (rewarder.flagged - flagged_before) / len(rewards))
        if rewards and rewards.count(None) == len(rewards):
            raise Outage(
                "run", "No rollout of the batch could be rewarded. Mend the outage above, and resume training."
            )
        return rewards

    return swerm_reward
