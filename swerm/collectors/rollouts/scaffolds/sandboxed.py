"""What all agents that run inside the sandbox share. Their trajectories come from the gateway's record."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import msgspec

from swerm.collectors.rollouts.gateway import OVERFLOWED, Gateway
from swerm.collectors.rollouts.gateway.errors import LimitReached, without_secrets
from swerm.collectors.rollouts.gateway.server import Server
from swerm.collectors.rollouts.scaffolds.base import AgentCrashed, Episode
from swerm.collectors.rollouts.scaffolds.environments import Environment
from swerm.collectors.rollouts.scaffolds.tunnel import Ended, Tunnel
from swerm.sandboxes.workspace import Workspace

UNTRUE_LOG = "its scaffold's log does not match the gateway's record"
SHOWN_CHARS = 300
_KILLED = 128
"""The exit code of a program that a signal ended is this plus the signal's number."""


@dataclass(frozen=True)
class Ending:
    """An ending that is the agent's own doing. Episode explains the fields."""

    finished: bool = False
    is_malformed: bool = False


@dataclass(frozen=True)
class Program:
    """How an agent is started. It finds the rest in $SWERM_GATEWAY, $SWERM_TOKEN and $SWERM_TASK_FILE."""

    environment: Environment
    script: str
    """Bash. $SWERM_FILES is the folder of `files`, and holds a folder `scratch` that the agent may write to."""
    files: Mapping[str, bytes] = field(default_factory=dict)
    own_endings: Callable[[str], Ending | None] | None = None
    """For a program that writes a Report to $SWERM_REPORT_FILE: what an exit status means, or None for a crash."""
    folders: Sequence[Path] = ()
    """The host's folders that it reads, besides its environment."""


@dataclass(frozen=True)
class Report:
    """What a scaffold's own log says. The agent could have edited it."""

    exit_status: str
    replies: Sequence[str]
    """The replies that it acted on, named as Record.confirms takes them."""


def run_program(program: Program, request: str, workspace: Workspace, gateway: Gateway) -> Episode:
    """Serves the program's model calls until it ends or reaches a limit."""
    server = Server(gateway)
    tunnel = Tunnel(workspace, program.environment, {**program.files, "task": request.encode()})
    variables = {
        "SWERM_TOKEN": server.token,
        "SWERM_FILES": tunnel.folder,
        "SWERM_TASK_FILE": f"{tunnel.folder}/task",
        "SWERM_REPORT_FILE": f"{tunnel.folder}/report",
    }
    tunnel.open_way_to([program.environment.folder, *program.folders])
    tunnel.start(["bash", "-c", program.script], variables)
    try:
        exit_code = _serve(tunnel, server, gateway)
    except LimitReached:
        tunnel.stop()
        _check_not_refused(server)
        raise
    _check_not_refused(server)
    was_killed = exit_code > _KILLED
    if server.overflows and not was_killed:  # It gave up on a history that it could not shorten.
        return Episode.recorded(gateway, OVERFLOWED)
    if exit_code != 0:
        raise _crash(f"exit code {exit_code}", tunnel, server)
    if not gateway.replies:
        raise _crash("no call to its model", tunnel, server)
    if program.own_endings is None:
        episode = Episode.recorded(gateway, "finished")
        return replace(episode, finished=True, cut_short=_why_it_had_to_stop(tunnel, gateway))
    return _as_reported(program.own_endings, tunnel, server, gateway)


def _check_not_refused(server: Server) -> None:
    """An agent that cannot reach its model has not had its chance, however it then ends."""
    if server.refusal:
        raise AgentCrashed(f"the gateway refused its last request: {server.refusal[:SHOWN_CHARS]}")


def _why_it_had_to_stop(tunnel: Tunnel, gateway: Gateway) -> str:
    """Many agents exit with 0 when their model gives them nothing to go on with."""
    last_reply = gateway.record.last_reply
    if last_reply and last_reply.is_withheld:
        return "its provider filtered its last reply, or sent it blank"
    if last_reply is gateway.replies[-1] and tunnel.has_unread_answer():
        return "its scaffold did not wait for the last reply"
    return ""


def _as_reported(
    own_endings: Callable[[str], Ending | None], tunnel: Tunnel, server: Server, gateway: Gateway
) -> Episode:
    """Only the ending is taken from a scaffold's log, and only if the record confirms the log."""
    try:
        report = msgspec.json.decode(tunnel.report(), type=Report)
    except msgspec.DecodeError:
        raise _crash("no log", tunnel, server) from None
    ending = own_endings(report.exit_status)
    if ending is None:
        raise _crash(report.exit_status[:SHOWN_CHARS], tunnel, server)
    if not gateway.record.confirms(report.replies):
        return replace(Episode.recorded(gateway, "unknown"), cut_short=UNTRUE_LOG)
    episode = Episode.recorded(gateway, report.exit_status)
    return replace(episode, finished=ending.finished, is_malformed=ending.is_malformed)


def _serve(tunnel: Tunnel, server: Server, gateway: Gateway) -> int:
    """Returns the program's exit code."""
    while True:
        event = tunnel.next_event()
        if isinstance(event, Ended):
            return event.exit_code
        replies_before = len(gateway.replies)
        if event is not None:
            tunnel.answer(server.answer(event))
        if len(gateway.replies) == replies_before:  # A reply that is in the trajectory must reach the agent.
            gateway.check_time()


def _crash(ending: str, tunnel: Tunnel, server: Server) -> AgentCrashed:
    said = without_secrets(tunnel.last_output(), server.token)[-SHOWN_CHARS:]
    return AgentCrashed(f"its program ended with {ending}" + (f": {said}" if said else ""))
