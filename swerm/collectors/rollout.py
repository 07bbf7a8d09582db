"""One live rollout: mini-swe-agent's loop over a sandbox of ours."""

import json
from collections.abc import Iterator
from typing import Any

from minisweagent.agents.default import DefaultAgent
from minisweagent.exceptions import Submitted

from swerm.collectors.policy import SUBMIT, Caller, ContextFull
from swerm.collectors.workspace import Workspace
from swerm.errors import Outage
from swerm.messages import conversation, dig, from_items
from swerm.recipe import Collect, Policy
from swerm.records import Task, Trajectory
from swerm.sandboxes.base import Sandbox

SYSTEM = (
    "You are a software engineer who works through a shell. {how} Each command runs in a new shell at the root of the "
    "repository. Change the source code, not the tests. When the issue is solved, run only this command: "
    f"echo {SUBMIT}"
)
WITH_TOOLS = "In each reply, think briefly and then call the `bash` tool."
WITH_TEXT = (
    "In each reply, think briefly and then give exactly one command, in this form:\n\n"
    "```mswea_bash_command\nls\n```\n\n"
)
TASK = "Solve this issue in the repository in the current directory.\n\n<issue>\n{{ task }}\n</issue>"
OBSERVATION_CHARS = 10_000


class _Environment:
    """What mini-swe-agent asks of an environment. An outage passes through, and never becomes an observation."""

    config = None

    def __init__(self, workspace: Workspace, seconds: int) -> None:
        self._workspace, self._seconds = workspace, seconds

    def execute(self, action: dict[str, Any]) -> dict[str, Any]:
        result = self._workspace.run(str(action["command"]), self._seconds)
        if result.code is None:
            raise Outage("engine: the sandbox stopped answering")
        output = result.output.decode(errors="replace")
        if result.code == 0 and output.lstrip().partition("\n")[0].strip() == SUBMIT:
            raise Submitted({"role": "exit", "content": "", "extra": {"exit_status": "Submitted"}})
        if (excess := len(output) - OBSERVATION_CHARS) > 0:
            half = OBSERVATION_CHARS // 2
            output = f"{output[:half]}\n[{excess} characters left out]\n{output[-half:]}"
        late = f"The command was stopped after {self._seconds} seconds." if result.code == 124 else ""
        return {"output": output, "returncode": result.code, "exception_info": late}

    def get_template_vars(self) -> dict[str, Any]:
        return {}

    def serialize(self) -> dict[str, Any]:
        return {}


def _transcript(messages: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """mini-swe-agent keeps a reply that it could not parse only inside its complaint about it."""
    for message in messages:
        if message["role"] == "user" and (choices := dig(message, "extra", "response", "choices")):
            yield choices[0]["message"]
        yield message


def roll_out(task: Task, policy: Policy, limits: Collect, caller: Caller, box: Sandbox) -> Trajectory:
    """A limit ends a rollout as unfinished, with its patch so far. Raises Outage."""
    workspace = Workspace.prepare(box, task)
    agent = DefaultAgent(
        caller.model(),
        _Environment(workspace, limits.command_seconds),
        system_template=SYSTEM.format(how=WITH_TEXT if caller.in_text else WITH_TOOLS),
        instance_template=TASK,
        step_limit=limits.max_steps,
        wall_time_limit_seconds=limits.max_seconds,
        cost_limit=0,  # A limit for each rollout would cut off only the dear policies, and bias the mix.
    )
    agent.save = lambda path: {}  # It would copy the whole transcript after every step.
    try:
        status = agent.run(task.statement)["exit_status"]
    except ContextFull:
        status = "ContextWindowExceeded"
    return conversation(
        from_items(_transcript(agent.messages)),
        patch=workspace.patch(),
        instance_id=task.instance_id,
        repo=task.repo,
        policy=policy.name,
        scaffold="mini-swe-agent",
        finished=status == "Submitted",
        exit_status=status,
        sampling=json.dumps({"model": policy.model} | policy.sampling),
        prompt_tokens=caller.prompt_tokens,
        completion_tokens=caller.completion_tokens,
        cost=caller.cost,
    )
