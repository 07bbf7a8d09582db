"""One live rollout: mini-swe-agent's loop over a sandbox of ours."""

import json
from collections.abc import Callable, Iterator
from typing import Any

from minisweagent.agents.default import DefaultAgent
from minisweagent.exceptions import FormatError, Submitted

from swerm.collectors.rollouts.edits import Patch
from swerm.collectors.rollouts.policy import (
    SUBMIT,
    Caller,
    ContextFull,
    ModelOutage,
    PolicyRefused,
    RequestRefused,
    Supervision,
)
from swerm.collectors.rollouts.workspace import Workspace
from swerm.errors import Outage
from swerm.messages import conversation, dig, from_items
from swerm.recipe import Collect, Policy
from swerm.records import Task, Trajectory
from swerm.support.files import parse_json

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
TRIAL_TASK = "The project does not start. Begin by listing its files."
TRIAL_REPLIES = 3
MALFORMED_REPLIES = 3
MALFORMED = "RepeatedFormatError"
OVERFLOWED = "ContextWindowExceeded"


class NeverActed(ModelOutage):
    """The rollout ended before any command ran, so it says nothing about the task."""


class _Environment:
    """What mini-swe-agent asks of an environment. An outage passes through, and never becomes an observation."""

    config = None

    def __init__(self, workspace: Workspace, seconds: int) -> None:
        self._workspace, self._seconds = workspace, seconds
        self.commands = 0

    def execute(self, action: dict[str, Any]) -> dict[str, Any]:
        self.commands += 1
        result = self._workspace.run(str(action["command"]), self._seconds)
        if result.code is None:
            raise Outage("engine", "the sandbox stopped answering")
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


def _as_unicode(message: dict[str, Any]) -> Any:
    """A reply can hold half of a surrogate pair, which no store can. Our JSON reader replaces those."""
    return parse_json(json.dumps({key: value for key, value in message.items() if key != "extra"}))


def _transcript(messages: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """mini-swe-agent keeps a reply that it could not parse only inside its complaint about it."""
    for message in messages:
        if message["role"] == "user" and (choices := dig(message, "extra", "response", "choices")):
            yield _as_unicode(choices[0]["message"])
        yield _as_unicode(message)


class _Agent(DefaultAgent):  # type: ignore[misc]
    def __init__(self, caller: Caller, environment: _Environment, limits: Collect) -> None:
        super().__init__(
            caller.model(),
            environment,
            system_template=_system_prompt(caller),
            instance_template=TASK,
            step_limit=limits.max_steps,
            max_consecutive_format_errors=MALFORMED_REPLIES,
            cost_limit=0,  # A limit for each rollout would cut off only the dear policies, and bias the mix.
        )
        self._caller, self._seconds = caller, limits.max_seconds

    def query(self) -> Any:
        """The time that a provider's outage took is not the agent's."""
        self.config.wall_time_limit_seconds = self._seconds + self._caller.seconds_lost
        return super().query()

    def save(self, *_: object) -> dict[str, Any]:
        """mini-swe-agent would copy the whole transcript after every step."""
        return {}


def _system_prompt(caller: Caller) -> str:
    return SYSTEM.format(how=WITH_TEXT if caller.in_text else WITH_TOOLS)


def prove_policy(policy: Policy, limits: Collect, supervision: Supervision) -> None:
    """Asks for one command, as a rollout's first step does, and runs nothing. Raises ModelOutage if none comes."""
    if policy.script:
        return
    caller = Caller(policy, limits, supervision, instance_id="", sample=0)
    model = caller.model()
    messages = [
        {"role": "system", "content": _system_prompt(caller)},
        {"role": "user", "content": TASK.replace("{{ task }}", TRIAL_TASK)},
    ]
    for _ in range(TRIAL_REPLIES):
        try:
            model.query(messages)
            return
        except FormatError as complaint:
            messages += complaint.messages
        except PolicyRefused:
            raise
        except ContextFull as error:
            mend = "Lower its max_tokens, or serve the model with a longer window."
            raise PolicyRefused(
                f"policy {policy.name} has no room for a first step. {mend} {error.failure.detail}"
            ) from None
        except RequestRefused as error:
            raise PolicyRefused(f"policy {policy.name} was refused: {error.failure.detail}") from None
    mend = "Check its max_tokens, and that the model follows instructions."
    if not caller.in_text:
        mend = 'Start its server with a tool-call parser, raise its max_tokens, or set actions = "text".'
    raise PolicyRefused(f"policy {policy.name} gave no command in {TRIAL_REPLIES} trial replies. {mend}")


def _chosen(patch: Patch | None, resolves: Callable[[str], bool]) -> Patch | None:
    """Only the tests can tell for certain whether the fix needs files that look like output."""
    if patch and patch.with_output and not resolves(patch.text) and resolves(patch.with_output.text):
        return patch.with_output
    return patch


def _why_cut_short(status: str, caller: Caller, patch: Patch | None) -> str:
    if status == MALFORMED and any(caller.withheld[-MALFORMED_REPLIES:]):
        return "its provider filtered its last replies, or sent them blank"
    if patch and patch.may_lack_source:
        return "its patch is too large to hold all of its work"
    return ""


def roll_out(
    task: Task, policy: Policy, limits: Collect, caller: Caller, workspace: Workspace, resolves: Callable[[str], bool]
) -> Trajectory:
    """A limit ends a rollout as unfinished, with its patch so far. Raises Outage."""
    environment = _Environment(workspace, limits.command_seconds)
    agent = _Agent(caller, environment, limits)
    try:
        status = agent.run(task.statement)["exit_status"]
    except ContextFull:
        status = OVERFLOWED
    if not environment.commands:
        raise NeverActed(f"policy {policy.name} ended with {status} before its first command")
    patch = _chosen(workspace.patch(), resolves)
    return conversation(
        from_items(_transcript(agent.messages)),
        patch=patch and patch.text,
        left_out=patch and patch.left_out,
        cut_short=_why_cut_short(status, caller, patch),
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
