"""mini-swe-agent. Its loop runs on the host, and only its commands run in the sandbox."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import minisweagent
from minisweagent.agents.default import DefaultAgent
from minisweagent.exceptions import FormatError, Submitted
from minisweagent.models.utils import actions_text, actions_toolcall

from swerm.collectors.rollouts.gateway import OVERFLOWED, Gateway
from swerm.collectors.rollouts.gateway.errors import ContextFull, LimitReached
from swerm.collectors.rollouts.gateway.replies import Reply
from swerm.collectors.rollouts.gateway.upstreams import SUBMIT
from swerm.collectors.rollouts.scaffolds.base import MALFORMED_REPLIES, Episode, refuse_keys, request_for
from swerm.errors import Outage
from swerm.messages import dig, from_items
from swerm.recipe import Policy
from swerm.records import Task
from swerm.sandboxes.base import Engine
from swerm.sandboxes.workspace import TIMED_OUT, Workspace

_INTRODUCTION = "You are a software engineer who works through a shell."
_WITH_TOOLS = "In each reply, think briefly and then call the `bash` tool."
_WITH_TEXT = (
    "In each reply, think briefly and then give exactly one command, in this form:\n\n"
    "```mswea_bash_command\nls\n```\n\n"
)
_IN_A_REPOSITORY = (
    "Each command runs in a new shell at the root of the repository. Change the source code, not the tests. "
    "When the issue is solved, run only this command:"
)
_ELSEWHERE = "Each command runs in a new shell in the same directory. When the task is done, run only this command:"
_COMMAND_IN_TEXT = r"```mswea_bash_command\s*\n(.*?)\n```"
_NOT_ONE_COMMAND = "Please always provide EXACTLY ONE action in triple backticks, found {{actions|length}} actions."
_OBSERVATION = (
    "{% if output.exception_info %}<exception>{{output.exception_info}}</exception>\n{% endif %}"
    "<returncode>{{output.returncode}}</returncode>\n<output>\n{{output.output}}</output>"
)
OBSERVATION_CHARS = 10_000


def system_prompt(in_text: bool, is_repository: bool = True) -> str:
    how = _WITH_TEXT if in_text else _WITH_TOOLS
    where = _IN_A_REPOSITORY if is_repository else _ELSEWHERE
    return f"{_INTRODUCTION} {how} {where} echo {SUBMIT}"


class _Stateless:
    """The parts of mini-swe-agent's protocols that serve its own templates and log, which we do not use."""

    config = None

    def get_template_vars(self) -> dict[str, Any]:
        return {}

    def serialize(self) -> dict[str, Any]:
        return {}


class Model(_Stateless):
    """mini-swe-agent's protocol for a model, over the gateway."""

    def __init__(self, gateway: Gateway, in_text: bool) -> None:
        self._gateway = gateway
        self._in_text = in_text

    def query(self, messages: list[dict[str, Any]]) -> dict[str, Any]:
        """Raises FormatError if the reply holds no command."""
        sent = [{key: value for key, value in message.items() if key != "extra"} for message in messages]
        tools = {} if self._in_text else {"tools": [actions_toolcall.BASH_TOOL]}
        reply = self._gateway.complete({"messages": sent, **tools})
        try:
            actions = self._actions(reply)
        except FormatError as complaint:
            # mini-swe-agent leaves such a reply out of its history, but it belongs in the trajectory.
            complaint.messages[0]["extra"]["malformed_reply"] = reply.message
            raise
        return {**reply.message, "extra": {"actions": actions}}

    def _actions(self, reply: Reply) -> Any:
        if self._in_text:
            content = reply.message["content"] or ""
            return actions_text.parse_regex_actions(
                content, action_regex=_COMMAND_IN_TEXT, format_error_template=_NOT_ONE_COMMAND
            )
        calls = [
            SimpleNamespace(id=call["id"], function=SimpleNamespace(**call["function"]))
            for call in reply.message.get("tool_calls", [])
        ]
        return actions_toolcall.parse_toolcall_actions(calls, format_error_template="{{ error }}")

    def format_message(self, **message: Any) -> dict[str, Any]:
        return message

    def format_observation_messages(self, message: dict[str, Any], outputs: list[dict[str, Any]], _: object) -> Any:
        """An action with no call's id, as in the text form, gives a message of the user."""
        return actions_toolcall.format_toolcall_observation_messages(
            actions=message["extra"]["actions"], outputs=outputs, observation_template=_OBSERVATION
        )


class _Environment(_Stateless):
    """mini-swe-agent's protocol for an environment. An outage passes through, and never becomes an observation."""

    def __init__(self, workspace: Workspace, seconds: int) -> None:
        self._workspace = workspace
        self._seconds = seconds
        self.commands = 0

    def execute(self, action: dict[str, Any]) -> dict[str, Any]:
        self.commands += 1
        result = self._workspace.run(str(action["command"]), self._seconds)
        if result.code is None:
            raise Outage("engine", "the sandbox stopped answering")
        output = result.output.decode(errors="replace")
        first_line = output.lstrip().partition("\n")[0].strip()
        if result.code == 0 and first_line == SUBMIT:
            raise Submitted({"role": "exit", "content": "", "extra": {"exit_status": "Submitted"}})
        notice = f"The command was stopped after {self._seconds} seconds." if result.code == TIMED_OUT else ""
        return {"output": _shortened(output), "returncode": result.code, "exception_info": notice}


def _shortened(output: str) -> str:
    excess = len(output) - OBSERVATION_CHARS
    if excess <= 0:
        return output
    half = OBSERVATION_CHARS // 2
    return f"{output[:half]}\n[{excess} characters left out]\n{output[-half:]}"


class _Agent(DefaultAgent):  # type: ignore[misc]
    def save(self, *_: object) -> dict[str, Any]:
        """mini-swe-agent would copy the whole transcript after every step."""
        return {}


def _with_malformed_replies(messages: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    for message in messages:
        reply = dig(message, "extra", "malformed_reply")
        if reply:
            yield reply
        yield message


class MiniSweAgent:
    def __init__(self, policy: Policy) -> None:
        refuse_keys(policy, "scaffold_version", "scaffold_folder", "scaffold_config", "scaffold_command")
        self._in_text = policy.actions == "text" or policy.script is not None

    @property
    def version(self) -> str:
        return str(minisweagent.__version__)

    def install(self, engine: Engine) -> Sequence[Path]:
        return []

    def run(self, task: Task, workspace: Workspace, gateway: Gateway) -> Episode:
        environment = _Environment(workspace, gateway.limits.command_seconds)
        agent = _Agent(
            Model(gateway, self._in_text),
            environment,
            system_template=system_prompt(self._in_text, workspace.is_repository),
            instance_template="{{ task }}",
            max_consecutive_format_errors=MALFORMED_REPLIES,
            cost_limit=0,  # A limit for each rollout would cut off only the dear policies, and bias the mix.
        )
        try:
            status = agent.run(request_for(task, workspace))["exit_status"]
        except LimitReached as limit:
            status = limit.exit_status
        except ContextFull:
            status = OVERFLOWED
        return Episode(
            list(from_items(_with_malformed_replies(agent.messages))),
            status,
            finished=status == "Submitted",
            has_acted=environment.commands > 0,
            is_malformed=status == "RepeatedFormatError",
        )
