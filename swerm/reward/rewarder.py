"""The reward of one rollout, from the reward model, the tests, or both."""

import atexit
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Literal, get_args

from swerm.cheating import suspect_in
from swerm.errors import Outage, UserError
from swerm.labelers.grader import Grader
from swerm.recipe import Labelling, Sandboxes, with_flags
from swerm.records import SandboxKind
from swerm.reward import hybrid_reward
from swerm.reward.rollouts import check_names
from swerm.reward.source import AGREEMENT_IS_NO_REWARD, Reward, RewardSource
from swerm.sandboxes import open_engine
from swerm.sources import load_tasks
from swerm.store import Store
from swerm.support.task_ids import canonical_id
from swerm.verifiers.attempts import known, truth
from swerm.verifiers.reward_model import RewardModel

Mode = Literal["hybrid", "tests", "model"]


def _reward_model(model: str | Path | RewardModel, endpoint: str | None, server: str) -> RewardModel:
    loaded = model if isinstance(model, RewardModel) else RewardModel.load(model, endpoint, server=server)
    if loaded.compares_attempts:
        raise UserError(AGREEMENT_IS_NO_REWARD)
    return loaded


def _open_grader(store: str, sandbox: Sandboxes, settings: Labelling) -> Grader:
    """One grader serves the whole training run, so that what it learns of a task is still there at the next step."""
    resources = ExitStack()
    atexit.register(resources.close)
    engine = resources.enter_context(open_engine(sandbox, settings.workers))
    grader = Grader(Store(store, create=True), engine, settings)
    resources.enter_context(grader.store.kept_compact())
    return grader


class Rewarder(RewardSource):
    """With `tasks`, a rollout that brings no `resolved` has its patch tested here, and the verdict kept in `store`.

    A pass that is flagged as a cheat counts as a failure, unless `keep_flagged` is set.
    """

    def __init__(
        self,
        model: str | Path | RewardModel | None = None,
        endpoint: str | None = None,
        *,
        server: str = "vllm",
        mode: Mode = "hybrid",
        tasks: str | None = None,
        store: str = "store",
        sandbox: SandboxKind = "docker",
        workers: int | None = None,
        keep_flagged: bool = False,
    ) -> None:
        super().__init__()
        if mode not in get_args(Mode) or (not model and mode != "tests"):
            raise UserError('The mode is "hybrid" or "model", which need a reward model, or "tests".')
        self.mode = mode
        self._keep_flagged = keep_flagged
        self._model = _reward_model(model, endpoint, server) if model and mode != "tests" else None
        known_tasks = load_tasks(tasks).tasks if tasks else {}
        self._tasks = {canonical_id(name): task for name, task in known_tasks.items()}
        if tasks:
            self._grader = _open_grader(store, Sandboxes(kind=sandbox), with_flags(Labelling(), workers=workers))

    def _test_result(self, rollout: Mapping[str, Any]) -> tuple[bool, str]:
        """Whether the tests pass, and the flags that make that pass suspect."""
        resolved = truth(rollout.get("resolved"), "resolved")
        task = self._tasks.get(canonical_id(str(rollout.get("instance_id"))))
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

    def reward(self, rollout: Mapping[str, Any]) -> Reward:
        check_names(rollout)
        resolved, suspect = (None, "") if self.mode == "model" else self._test_result(rollout)
        flagged = "" if self._keep_flagged else suspect
        acc = None if resolved is None else float(resolved and not flagged)
        if self._model is None:
            return Reward(score=acc or 0.0, acc=acc, flagged=flagged)
        attempt = {name: rollout.get(name) for name in ("messages", "patch", "instance_id")}
        score = model_score = self._model.score_one(attempt).score
        if self.mode == "hybrid":
            score = hybrid_reward(model_score, resolved=bool(acc), finished=rollout.get("finished"))
        return Reward(score, acc, model_score, flagged)
