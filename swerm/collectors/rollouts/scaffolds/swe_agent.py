"""SWE-agent, unmodified, from the user's own checkout."""

import json
import re
import shlex
import shutil
import tomllib
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import yaml

from swerm.collectors.imports.formats.endings import why_cut_short
from swerm.collectors.rollouts.gateway import Gateway
from swerm.collectors.rollouts.scaffolds import folders
from swerm.collectors.rollouts.scaffolds.base import Episode, refuse_keys
from swerm.collectors.rollouts.scaffolds.environments import INSIDE, Contents, Environment, environment
from swerm.collectors.rollouts.scaffolds.sandboxed import Ending, Program, run_program
from swerm.errors import UserError
from swerm.recipe import Policy
from swerm.records import Task
from swerm.sandboxes.base import Engine
from swerm.sandboxes.workspace import Workspace

# Only these reach a sandbox. The rest of a checkout can hold keys in .env, and the patches of earlier runs.
_PARTS = ("sweagent", "config", "tools")
_COPY = "checkout"
# It also tries the config, so that a mistake in it is found before any sandbox starts.
_CHECK = f"""
import os, sys
os.environ["SWE_AGENT_TRAJECTORY_DIR"] = "."
sys.path.insert(0, "{_COPY}")
from sweagent.run.run_single import RunSingleConfig
RunSingleConfig(agent=json.load(open("{_COPY}/agent.json")) | dict(model=dict(name="openai/policy")))
"""


def _own_ending(exit_status: str) -> Ending | None:
    if why_cut_short(exit_status):
        return None
    return Ending(finished=exit_status == "submitted", is_malformed="exit_format" in exit_status)


class SweAgent:
    def __init__(self, policy: Policy) -> None:
        refuse_keys(policy, "script", "scaffold_command")
        self._policy = policy
        self._checkout = folders.folder_of(policy, "a checkout of github.com/SWE-agent/SWE-agent")
        for part in (*_PARTS, "pyproject.toml"):
            if not (self._checkout / part).exists():
                raise UserError(f"Policy {policy.name}: {self._checkout} is no checkout of SWE-agent: it lacks {part}.")

    @cached_property
    def _settings(self) -> str:
        """The config's `agent` section as JSON, without its model, which is the recipe's and may hold a key."""
        path = Path(self._policy.scaffold_config or self._checkout / "config/default.yaml")
        try:
            agent = dict(yaml.safe_load(path.read_bytes())["agent"])
        except (OSError, yaml.YAMLError, LookupError, TypeError, ValueError) as error:
            raise UserError(
                f"Policy {self._policy.name}: {path} is no config of SWE-agent with an `agent` section: {error!r}"
            ) from None
        if agent.get("type", "default") != "default":
            raise UserError(f"Policy {self._policy.name}: {path} makes several attempts, but a rollout is one.")
        agent.pop("model", None)
        return json.dumps(agent, default=str)

    @cached_property
    def _requirements(self) -> list[str]:
        try:
            return list(tomllib.loads((self._checkout / "pyproject.toml").read_text())["project"]["dependencies"])
        except (ValueError, LookupError) as error:
            raise UserError(f"{self._checkout / 'pyproject.toml'} lists no dependencies: {error!r}") from None

    @cached_property
    def version(self) -> str:
        """SWE-agent's own version, and a hash of its code, its tools and the config."""
        files = [path for part in _PARTS for path in folders.files_under(self._checkout / part)]
        digest = folders.digest_of(self._policy, self._checkout, files, f"{self._settings}{self._requirements}")
        declared = re.search(r'^__version__ = "(.+)"', (self._checkout / "sweagent/__init__.py").read_text(), re.M)
        return f"{declared[1] if declared else 0}+{digest}"

    def _copy_into(self, folder: Path) -> None:
        for part in _PARTS:
            ignored = shutil.ignore_patterns("__pycache__", ".git")
            shutil.copytree(self._checkout / part, folder / _COPY / part, symlinks=True, ignore=ignored)
        (folder / _COPY / "agent.json").write_text(self._settings)

    @cached_property
    def _environment(self) -> Environment:
        contents = Contents("swe-agent", self._requirements, ["swerex"], _CHECK, self._copy_into, self.version)
        return environment(contents)

    def install(self, engine: Engine) -> Sequence[Path]:
        if not engine.isolates:
            raise UserError(f"Policy {self._policy.name}: SWE-agent writes to /root, so it needs a container.")
        return [self._environment.folder]

    def run(self, task: Task, workspace: Workspace, gateway: Gateway) -> Episode:
        python = shlex.join(self._environment.python)
        checkout = shlex.quote(str(self._environment.folder / _COPY))
        script = f'exec {python} "$SWERM_FILES/run_swe_agent.py" {checkout} "$SWERM_FILES/scratch"'
        files = {"run_swe_agent.py": (INSIDE / "run_swe_agent.py").read_bytes()}
        # SWE-agent's own templates put the statement into a request.
        return run_program(Program(self._environment, script, files, _own_ending), task.statement, workspace, gateway)
