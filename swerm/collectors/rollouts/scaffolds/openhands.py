"""OpenHands: the default agent of its SDK, unmodified, with its terminal and its editor."""

import re
import shlex
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from swerm.collectors.rollouts.gateway import Gateway
from swerm.collectors.rollouts.scaffolds.base import MALFORMED_REPLIES, Episode, refuse_keys, request_for
from swerm.collectors.rollouts.scaffolds.environments import INSIDE, Contents, Environment, environment
from swerm.collectors.rollouts.scaffolds.sandboxed import Ending, Program, run_program
from swerm.errors import UserError
from swerm.recipe import Policy
from swerm.records import Task
from swerm.sandboxes.base import Engine
from swerm.sandboxes.workspace import Workspace

VERSION = "1.58.2"
# acp, the protocol between OpenHands and editors, reads its own source when it is imported.
_OWN_PACKAGES = ("openhands", "acp")
_CHECK = "from openhands.tools.preset.default import get_default_tools; get_default_tools(enable_browser=False)"
_OWN_ENDINGS = {"finished": Ending(finished=True), "stuck": Ending(), "no_action": Ending(is_malformed=True)}


class OpenHands:
    def __init__(self, policy: Policy) -> None:
        refuse_keys(policy, "script", "scaffold_folder", "scaffold_config", "scaffold_command")
        self.version = policy.scaffold_version or VERSION
        if not re.fullmatch(r"\d+\.\d+\.\w+", self.version):
            raise UserError(f"Policy {policy.name}: scaffold_version must be a release of OpenHands, as {VERSION} is.")
        self._actions = policy.actions

    @cached_property
    def _environment(self) -> Environment:
        requirements = [f"openhands-sdk=={self.version}", f"openhands-tools=={self.version}"]
        return environment(Contents("openhands", requirements, _OWN_PACKAGES, _CHECK))

    def install(self, engine: Engine) -> Sequence[Path]:
        return [self._environment.folder]

    def run(self, task: Task, workspace: Workspace, gateway: Gateway) -> Episode:
        python = shlex.join(self._environment.python)
        tmux_folder = shlex.quote(str(self._environment.tmux.parent))
        # tmux would start the user's login shell, which for a user such as `nobody` exits at once.
        script = (
            f'export PATH={tmux_folder}:"$PATH" TMUX_TMPDIR="$SWERM_FILES/scratch" SHELL="$BASH"\n'
            f'exec {python} "$SWERM_FILES/run_openhands.py" {self._actions} {MALFORMED_REPLIES}'
        )
        files = {"run_openhands.py": (INSIDE / "run_openhands.py").read_bytes()}
        program = Program(self._environment, script, files, _OWN_ENDINGS.get)
        return run_program(program, request_for(task, workspace), workspace, gateway)
