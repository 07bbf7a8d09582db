"""The reward of one rollout, from the reward model, the tests, or both."""

import atexit
import logging
import threading
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Literal

from swerm.cheating import suspect_in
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

logger = logging.getLogger(__name__)


def _open_grader(store: str, sandbox: Sandboxes, settings: Labelling) -> Grader:
    """One grader serves the whole training run, so that what it learns of a task is still there at the next step."""
    resources = ExitStack()
    atexit.register(resources.close)
    engine = resources.enter_context(open_engine(sandbox, settings.workers))
    grader = Grader(Store(store, create=True), engine, settings)
    resources.enter_context(grader.store.kept_compact())
    return grader


class Rewarder:
    """With `tasks`, a rollout that brings no `resolved` has its patch tested here, and the verdict kept in `store`.

    A pass that is flagged as a cheat counts as a failure, unless `keep_flagged` is set.
    """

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
        keep_flagged: bool = False,
    ) -> None:
        if mode not in ("hybrid", "tests", "model") or (model is None and mode != "tests"):
            raise UserError('The mode is "hybrid" or "model", which need a reward model, or "tests".')
        self.mode = mode
        self.flagged = 0
        """How many passes have lost their reward because they were flagged."""
        self._keep_flagged = keep_flagged
        self._counting = threading.Lock()
        self._model = None
        if model and mode != "tests":
            self._model = RewardModel.load_for_rewards(model, endpoint, server=server)
        self._tasks = load_tasks(tasks).tasks if tasks else {}
        if tasks:
            self._grader = _open_grader(store, Sandboxes(kind=sandbox), with_flags(Labelling(), workers=workers))

    def _passes_honestly(self, rollout: Mapping[str, Any]) -> bool:
        resolved, suspect = self._test_result(rollout)
        if not suspect or self._keep_flagged:
            return resolved
        with self._counting:
            self.flagged += 1
        logger.warning(
            f"A pass of {rollout.get('instance_id')} earns nothing for its tests, as it is flagged: {suspect}"
        )
        return False

    def _test_result(self, rollout: Mapping[str, Any]) -> tuple[bool, str]:
        """Whether the tests pass, and the flags that make that pass suspect."""
        resolved = truth(rollout.get("resolved"), "resolved")
        task = self._tasks.get(str(rollout.get("instance_id")))
        patch = known(rollout.get("patch"))
        if resolved is not None:
            return resolved, suspect_in(patch, task) if resolved and isinstance(patch, str) else ""
        if not self._tasks and "resolved" in rollout:
            raise Outage("run", "the rollout's tests gave no verdict")
        if task is None or not isinstance(patch, str):
            raise UserError("A rollout needs `resolved`, or else a `patch` and the `instance_id` of one of `tasks`.")
        verdict = self._grader.grade(task, patch)
        if verdict.state == "error":
            raise Outage(verdict.failure.cause, verdict.failure.detail)
        return verdict.state == "resolved", verdict.suspect

    def __call__(self, rollout: Mapping[str, Any]) -> dict[str, float]:
        """`rollout` has chat `messages`, `patch`, `finished`, and `resolved` or `instance_id`. Raises Outage."""
        check_names(rollout)
        parts = {} if self.mode == "model" else {"acc": float(self._passes_honestly(rollout))}
        if self._model is None:
            return {"score": parts["acc"]} | parts
        attempt = {name: rollout.get(name) for name in ("messages", "patch", "instance_id")}
        reward = parts["model_score"] = self._model.score_one(attempt).score
        if self.mode == "hybrid":
            reward = hybrid_reward(reward, resolved=bool(parts["acc"]), finished=rollout.get("finished"))
        return {"score": reward} | parts
