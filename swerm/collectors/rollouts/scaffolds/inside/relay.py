"""Runs in the sandbox: starts the agent, and passes its HTTP requests to the host through files.

Usage: relay.py FOLDER COMMAND...    tunnel.sh describes the files in FOLDER.
"""

import json
import os
import select
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

MAX_REQUEST_BYTES = 32 << 20


class Host:
    """Takes one call at a time."""

    def __init__(self, folder: Path) -> None:
        self.lock = threading.Lock()
        self.undelivered: dict[bytes, bytes] = {}
        """Answers for which the agent did not wait. It gets them when it asks again, so no call is paid twice."""
        self._folder = folder
        self._wake_host = os.open(folder / "wake-host", os.O_RDWR)
        self._wake_relay = os.open(folder / "wake-relay", os.O_RDWR)

    def ask(self, call: bytes) -> bytes:
        if call in self.undelivered:
            return self.undelivered.pop(call)
        self._empty("call")
        self._append("call", call)
        self._append("call-is-ready", b"yes")
        os.write(self._wake_host, b"\n")
        os.read(self._wake_relay, 1)
        answer = (self._folder / "answer").read_bytes()
        self._empty("answer")
        return answer

    def note_delivery(self) -> None:
        self._empty("call")

    def _empty(self, name: str) -> None:
        (self._folder / name).write_bytes(b"")

    def _append(self, name: str, content: bytes) -> None:
        """Both sides append to empty files, since ext4 writes a file to disk at once if it is overwritten."""
        with (self._folder / name).open("ab") as file:
            file.write(content)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    host: Host

    def do_POST(self) -> None:
        length = self.headers.get("Content-Length", "0")
        if not length.isdecimal() or "Transfer-Encoding" in self.headers:
            return self.send_error(411, "A request needs a Content-Length")
        if int(length) > MAX_REQUEST_BYTES:
            return self.send_error(413, f"A request may have {MAX_REQUEST_BYTES >> 20} MiB")
        heading = json.dumps([self.path, self.headers.get("Authorization", "")])
        call = heading.encode() + b"\n" + self.rfile.read(int(length))
        with self.host.lock:
            answer = self.host.ask(call)
            if self._has_hung_up():
                self.host.undelivered[call] = answer
                self.close_connection = True
                return None
            self.host.note_delivery()
        self.wfile.write(answer)
        return None

    do_GET = do_POST

    def _has_hung_up(self) -> bool:
        readable, _, _ = select.select([self.connection], [], [], 0)
        try:
            return bool(readable) and not self.connection.recv(1, socket.MSG_PEEK)
        except OSError:
            return True

    def log_message(self, *_: object) -> None:
        """The agent's own output is the only log."""


def variables_of_agent(folder: Path, address: str) -> dict[str, str]:
    variables = {**os.environ, "SWERM_GATEWAY": address}
    # An image, or Docker's own settings, may name a proxy, which cannot reach this loopback.
    exempt = variables.get("no_proxy") or variables.get("NO_PROXY") or "localhost"
    if exempt != "*":
        variables["no_proxy"] = variables["NO_PROXY"] = f"{exempt},127.0.0.1"
    # Agents keep their state in their home, which a user such as `nobody` lacks.
    if not os.access(variables.get("HOME", ""), os.W_OK):
        variables["HOME"] = str(folder / "scratch")
    return variables


def main() -> int:
    folder, *command = sys.argv[1:]
    Handler.host = Host(Path(folder))
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    address = f"http://127.0.0.1:{server.server_port}/v1"
    code = subprocess.call(command, env=variables_of_agent(Path(folder), address))
    was_killed = code < 0
    return 128 - code if was_killed else code


if __name__ == "__main__":
    sys.exit(main())
