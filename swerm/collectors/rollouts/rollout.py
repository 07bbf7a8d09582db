"""One live rollout: a policy's scaffold works on a task, in a sandbox that the task's judge has prepared."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from swerm.collectors.rollouts.gateway import OVERFLOWED, Gateway, Supervision
from swerm.collectors.rollouts.gateway.errors import ContextFull, LimitReached, ModelOutage
from swerm.collectors.rollouts.gateway.upstreams import upstream_of
from swerm.collectors.rollouts.scaffolds import scaffold_of
from swerm.collectors.rollouts.scaffolds.base import MALFORMED_REPLIES, Episode, Scaffold
from swerm.errors import UserError
from swerm.labelers.judges.base import Attempt, Work
from swerm.messages import conversation
from swerm.recipe import Collect, Policy, Recipe
from swerm.records import Task, Trajectory
from swerm.sandboxes.base import Engine
from swerm.sandboxes.workspace import Workspace


class NeverActed(ModelOutage):
    """The rollout ended before any command ran, so it says nothing about the task."""


@dataclass(frozen=True)
class Agent:
    """A policy with its scaffold, ready to run on this host."""

    policy: Policy
    scaffold: Scaffold
    folders: Sequence[Path]
    """What its sandboxes see of the host."""

    @classmethod
    def install(cls, policy: Policy, recipe: Recipe, engine: Engine) -> Self:
        """Raises UserError."""
        scaffold = scaffold_of(policy)
        folders = scaffold.install(engine)
        for folder in folders:
            _refuse_answers(folder, policy, recipe)
        if policy.scaffold_version not in (None, scaffold.version):
            raise UserError(
                f"Policy {policy.name} is to run version {policy.scaffold_version} of {policy.scaffold}, but its files "
                f"on this machine make version {scaffold.version}. Restore them, or change `scaffold_version`."
            )
        return cls(policy, scaffold, folders)

    def open_gateway(
        self, task: Task, sample: int, workspace: Workspace, limits: Collect, supervision: Supervision
    ) -> Gateway:
        seconds = min(limits.max_seconds, workspace.max_seconds or math.inf)
        upstream = upstream_of(self.policy, task.instance_id, sample)
        return Gateway(self.policy, upstream, limits.model_copy(update={"max_seconds": seconds}), supervision)

    def run(self, task: Task, attempt: Attempt, gateway: Gateway) -> tuple[Episode, Work]:
        """Raises Outage if the agent did not have its chance."""
        try:
            episode = self.scaffold.run(task, attempt.workspace, gateway)
        except LimitReached as limit:
            episode = Episode.recorded(gateway, limit.exit_status)
        except ContextFull:
            episode = Episode.recorded(gateway, OVERFLOWED)
        if episode.has_acted is not False:
            work = attempt.hand_in()
            if episode.has_acted or work.patch:
                return episode, work
        raise NeverActed(f"policy {self.policy.name} ended with {episode.exit_status} before its first command")

    def trajectory(self, task: Task, episode: Episode, work: Work, gateway: Gateway) -> Trajectory:
        return conversation(
            episode.messages,
            patch=work.patch,
            left_out=work.left_out,
            cut_short=_why_cut_short(episode, gateway) or work.cut_short,
            instance_id=task.instance_id,
            repo=task.repo,
            policy=self.policy.name,
            scaffold=self.policy.scaffold,
            scaffold_version=self.scaffold.version,
            finished=episode.finished,
            exit_status=episode.exit_status,
            sampling=json.dumps({"model": self.policy.model} | self.policy.sampling),
            prompt_tokens=gateway.prompt_tokens,
            completion_tokens=gateway.completion_tokens,
            cost=gateway.cost,
        )


def _refuse_answers(folder: Path, policy: Policy, recipe: Recipe) -> None:
    """Tasks hold their tests and fixes, and stores, imports and data sets hold other attempts."""
    places = [recipe.store, recipe.mix.out, *(source.tasks for source in recipe.sources)]
    places += [run.path for run in recipe.imports]
    for place in map(Path, places):
        if place.exists() and place.resolve().is_relative_to(folder):
            raise UserError(
                f"Policy {policy.name}: its sandboxes would see {folder}, and so the answers in {place}. "
                "Give the agent a folder of its own."
            )


def _why_cut_short(episode: Episode, gateway: Gateway) -> str:
    if episode.is_malformed and any(reply.is_withheld for reply in gateway.replies[-MALFORMED_REPLIES:]):
        return "its provider filtered its last replies, or sent them blank"
    return episode.cut_short
