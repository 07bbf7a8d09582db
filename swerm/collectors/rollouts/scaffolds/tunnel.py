"""An agent's program in a sandbox, and the way from it to the gateway.

The agent calls a relay on the sandbox's own loopback. The host fetches each call from the relay, and brings back the
answer, with the commands that every engine runs. So the sandbox needs no network, and the host listens on no socket:
a rollout can reach no gateway but its own, and none after its end.
"""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path

import msgspec

from swerm.collectors.rollouts.gateway.server import Request
from swerm.collectors.rollouts.gateway.wire import Response
from swerm.collectors.rollouts.scaffolds.base import AgentCrashed
from swerm.collectors.rollouts.scaffolds.environments import INSIDE, Environment
from swerm.errors import Outage
from swerm.sandboxes.workspace import Workspace

_FUNCTIONS = (INSIDE / "tunnel.sh").read_text()
_RELAY = (INSIDE / "relay.py").read_bytes()
_FOLDER = "agent"
_SECONDS = 120
# A short answer travels within a script, which is quicker. Linux limits a script's length where it is an argument.
_LONGEST_INLINE_ANSWER = 16_000


@dataclass(frozen=True)
class Ended:
    exit_code: int


class Tunnel:
    def __init__(self, workspace: Workspace, environment: Environment, files: Mapping[str, bytes]) -> None:
        """Puts the files into a new folder of the sandbox."""
        self._workspace = workspace
        self._environment = environment
        self._group = 0
        self._delivery = ""
        workspace.box.put({f"{_FOLDER}/{name}": data for name, data in {**files, "relay.py": _RELAY}.items()})
        self.folder = self._run("create_files && pwd").decode(errors="replace").strip()
        if not self.folder.endswith(f"/{_FOLDER}"):
            raise Outage("image", f"could not make the files of the agent's relay: {self.folder[-300:]}")

    def _run(self, script: str) -> bytes:
        result = self._workspace.box.run(f'{_FUNCTIONS}\ncd "$SWERM_IO/{_FOLDER}" || exit\n{script}', _SECONDS)
        if result.code is None:
            raise Outage("engine", "the sandbox stopped answering")
        return result.output

    def open_way_to(self, folders: Sequence[Path]) -> None:
        """A folder of the host can lie below one of the image, such as /root, that only root may enter."""
        if self._workspace.user:
            self._run(shlex.join(["chmod", "a+x", *(str(above) for folder in folders for above in folder.parents)]))

    def start(self, command: Sequence[str], variables: Mapping[str, str]) -> None:
        """Starts the command as the agent's user, in the task's directory, with the task's variables and these."""
        relay = [*self._environment.python, "-S", f"{self.folder}/relay.py", self.folder]
        exports = shlex.join(["export", *(f"{name}={value}" for name, value in variables.items())])
        start = shlex.join(["start_agent", self.folder, *relay, *command])
        result = self._workspace.run(f"{_FUNCTIONS}\n{exports}\n{start}", _SECONDS)
        said = result.output.decode(errors="replace").strip()
        if not said.isdecimal():
            raise Outage("image", f"could not start the agent: {said[-300:]}")
        self._group = int(said)

    def next_event(self) -> Request | Ended | None:
        """Delivers the last answer, and waits. None means that the agent is still at work after a second."""
        delivery, self._delivery = self._delivery, ""
        event, _, details = self._run(f"{delivery}next_event {self._group}").partition(b"\n")
        try:
            if event == b"call":
                heading, _, body = details.partition(b"\n")
                path, authorization = msgspec.json.decode(heading, type=tuple[str, str])
                return Request(path, authorization, body)
            if event == b"ended":
                return Ended(int(details))
        except (ValueError, msgspec.DecodeError):
            raise AgentCrashed("the files of its relay were overwritten") from None
        if event != b"working":
            raise AgentCrashed("its program was killed, or the files of its relay were removed")
        return None

    def answer(self, response: Response) -> None:
        """The answer goes to the sandbox with the next wait for an event."""
        message = (
            f"HTTP/1.1 {response.status} {HTTPStatus(response.status).phrase}\r\n"
            f"Content-Type: {response.content_type}\r\nContent-Length: {len(response.body)}\r\n\r\n"
        ).encode() + response.body
        if len(message) <= _LONGEST_INLINE_ANSWER:
            self._delivery = f"printf %s {shlex.quote(message.decode())} >>answer; wake_relay\n"
        else:
            self._workspace.box.put({f"{_FOLDER}/long-answer": message})
            self._delivery = "cat long-answer >>answer; wake_relay\n"

    def stop(self) -> None:
        self._run(shlex.join(["stop_agent", str(self._group), str(self._environment.tmux)]))

    def has_unread_answer(self) -> bool:
        """Whether the agent stopped waiting for the last call that the host fetched."""
        return self._run("[ -s call ] && [ ! -s call-is-ready ] && echo yes") == b"yes\n"

    def report(self) -> bytes:
        return self._run("cat report")

    def last_output(self) -> str:
        return self._run("tail -c 4000 output").decode(errors="replace")
