"""Any other agent: a folder of the user's, and a command that starts it."""

import shlex
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from swerm.collectors.rollouts.gateway import Gateway, wire
from swerm.collectors.rollouts.scaffolds import folders
from swerm.collectors.rollouts.scaffolds.base import Episode, refuse_keys, request_for
from swerm.collectors.rollouts.scaffolds.environments import Contents, Environment, environment
from swerm.collectors.rollouts.scaffolds.sandboxed import Program, run_program
from swerm.errors import UserError
from swerm.recipe import Policy
from swerm.records import Task
from swerm.sandboxes.base import Engine
from swerm.sandboxes.workspace import Workspace


class Command:
    def __init__(self, policy: Policy) -> None:
        refuse_keys(policy, "script", "scaffold_config")
        if not policy.scaffold_command:
            raise UserError(f"Policy {policy.name} needs a `scaffold_command`, which starts its agent.")
        self._policy = policy
        self._command = policy.scaffold_command
        self._folder = folders.folder_of(policy, "the folder that holds the agent")

    @cached_property
    def version(self) -> str:
        """A hash of the command and the folder."""
        return folders.digest_of(self._policy, self._folder, folders.files_under(self._folder), self._command)

    @cached_property
    def _environment(self) -> Environment:
        """The relay needs a Python, which a task's image may lack."""
        return environment(Contents("relay"))

    def install(self, engine: Engine) -> Sequence[Path]:
        folders.check_unversioned_files(self._policy, self._folder)
        return [self._environment.folder, self._folder]

    def run(self, task: Task, workspace: Workspace, gateway: Gateway) -> Episode:
        script = (
            f"export SWERM_AGENT={shlex.quote(str(self._folder))}\n"
            f"export SWERM_RUN={shlex.quote(str(self._environment.runner))}\n"
            f'export OPENAI_BASE_URL="$SWERM_GATEWAY" OPENAI_API_KEY="$SWERM_TOKEN" OPENAI_MODEL={wire.MODEL}\n'
            f"{self._command}"
        )
        program = Program(self._environment, script, folders=[self._folder])
        return run_program(program, request_for(task, workspace), workspace, gateway)
