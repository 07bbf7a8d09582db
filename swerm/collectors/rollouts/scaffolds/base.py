"""What every scaffold offers."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, Self

from swerm.collectors.rollouts.gateway import Gateway
from swerm.errors import Outage, UserError
from swerm.recipe import Policy
from swerm.records import Message, Task
from swerm.sandboxes.base import Engine
from swerm.sandboxes.workspace import Workspace

MALFORMED_REPLIES = 3
"""How many replies in a row may hold no action before a rollout ends."""


@dataclass(frozen=True)
class Episode:
    """What an agent did, and how it ended. Its work is read from the sandbox afterwards."""

    messages: Sequence[Message]
    exit_status: str
    finished: bool = False
    """Whether the agent itself said that it was done."""
    has_acted: bool | None = True
    """False if it ended before any action, and so says nothing about the task. None if only its patch can tell."""
    is_malformed: bool = False
    """Whether it ended because its replies held no action, which can be the server's fault."""
    cut_short: str = ""
    """Why it must not become a negative."""

    @classmethod
    def recorded(cls, gateway: Gateway, exit_status: str) -> Self:
        """With the messages that the gateway saw."""
        return cls(gateway.record.messages(), exit_status, has_acted=gateway.record.has_acted)


class Scaffold(Protocol):
    """An agent's program. One object serves all rollouts of a policy, on many threads."""

    def __init__(self, policy: Policy) -> None:
        """Raises UserError for settings that this kind cannot use."""

    @property
    def version(self) -> str:
        """It goes into the data set, and into the policy's identity."""

    def install(self, engine: Engine) -> Sequence[Path]:
        """Makes the scaffold ready on this host, and returns the folders that its sandboxes must see."""

    def run(self, task: Task, workspace: Workspace, gateway: Gateway) -> Episode:
        """Lets the agent work. Raises AgentCrashed if its program fails.

        Whatever the gateway raises may pass: a limit then ends the rollout with `Episode.recorded`.
        """


class AgentCrashed(Outage):
    """The agent's program failed by itself. That says nothing about the policy, so the slot stays empty."""

    def __init__(self, detail: str) -> None:
        super().__init__("agent", detail)


def request_for(task: Task, workspace: Workspace) -> str:
    """What the agent is asked."""
    if not workspace.is_repository:
        return task.statement
    return f"Solve this issue in the repository in the current directory.\n\n<issue>\n{task.statement}\n</issue>"


def refuse_keys(policy: Policy, *keys: str) -> None:
    """For the recipe keys that a kind does not read."""
    for key in keys:
        if getattr(policy, key) is not None:
            raise UserError(f"Policy {policy.name}: the scaffold {policy.scaffold} takes no `{key}`. Remove it.")
