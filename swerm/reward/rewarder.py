"""The reward of one rollout, from the reward model, the tests, or both."""

import atexit
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Literal

from swerm.errors import Outage, UserError
from swerm.labelers.grader import Grader
from swerm.recipe import Labelling, Sandboxes, with_flags
from swerm.reward import hybrid_reward
from swerm.reward.rollouts import check_names
from swerm.sandboxes import open_engine
from swerm.sources import load_tasks
from swerm.store import Store
from swerm.verifiers.attempts import known, truth
from swerm.verifiers.reward_model import RewardModel


class Rewarder:
    """With `tasks`, a rollout that brings no `resolved` has its patch tested here, and the verdict kept in `store`."""

    def __init__(
        self,
        model: str | Path | None = None,
        endpoint: str | None = None,
        *,
        server: str = "vllm",
        mode: Literal["hybrid", "tests", "model"] = "hybrid",
        tasks: str | None = None,
        store: str = "store",
        sandbox: Literal["docker", "local"] = "docker",
        workers: int | None = None,
    ) -> None:
        if mode not in ("hybrid", "tests", "model") or (model is None and mode != "tests"):
            raise UserError('The mode is "hybrid" or "model", which need a reward model, or "tests".')
        self.mode = mode
        self._model = None
        if model and mode != "tests":
            self._model = RewardModel.load_for_rewards(model, endpoint, server=server)
        self._tasks = load_tasks(tasks).tasks if tasks else {}
        if tasks:
            settings, resources = with_flags(Labelling(), workers=workers), ExitStack()
            engine = resources.enter_context(open_engine(Sandboxes(kind=sandbox), settings.workers))
            atexit.register(resources.close)
            self._grader = Grader(Store(store, create=True), engine, settings)
            resources.enter_context(self._grader.store.kept_compact())

    def _resolved(self, rollout: Mapping[str, Any]) -> bool:
        resolved = truth(rollout.get("resolved"), "resolved")
        if resolved is not None:
            return resolved
        if not self._tasks and "resolved" in rollout:
            raise Outage("run", "the rollout's tests gave no verdict")
        name, patch = known(rollout.get("instance_id")), known(rollout.get("patch"))
        if name not in self._tasks or not isinstance(patch, str):
            raise UserError("A rollout needs `resolved`, or else a `patch` and the `instance_id` of one of `tasks`.")
        verdict = self._grader.grade(self._tasks[name], patch)
        if verdict.state == "error":
            raise Outage(verdict.failure.cause, verdict.failure.detail)
        return verdict.state == "resolved"

    def __call__(self, rollout: Mapping[str, Any]) -> dict[str, float]:
        """`rollout` has chat `messages`, `patch`, `finished`, and `resolved` or `instance_id`. Raises Outage."""
        check_names(rollout)
        parts = {} if self.mode == "model" else {"acc": float(self._resolved(rollout))}
        if self._model is None:
            return {"score": parts["acc"]} | parts
        attempt = {name: rollout.get(name) for name in ("messages", "patch", "instance_id")}
        reward = parts["model_score"] = self._model.score_one(attempt).score
        if self.mode == "hybrid":
            reward = hybrid_reward(reward, resolved=bool(parts["acc"]), finished=rollout.get("finished"))
        return {"score": reward} | parts
