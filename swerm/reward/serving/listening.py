"""The socket of `swerm serve`, and the loop that answers on it."""

import socket

import uvicorn

from swerm.errors import UserError
from swerm.reward.serving.app import Service, create_app
from swerm.reward.serving.guard import is_loopback
from swerm.reward.serving.protocol import KEY_VARIABLE

BACKLOG = 2048
IDLE_SECONDS = 75
"""Longer than clients keep an idle connection, so that none sends on one that is just being closed."""


def listen(host: str, port: int, key: str) -> socket.socket:
    if not 0 <= port < 65_536:
        raise UserError(f"--port must be from 0 to 65535, not {port}.")
    try:
        family, _, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        if not key and not is_loopback(str(address[0])):
            raise UserError(f"Other machines can reach {host}, so the server needs a key. Set {KEY_VARIABLE}.")
        listener = socket.create_server(address, family=family, backlog=BACKLOG)
    except (OSError, UnicodeError) as error:
        raise UserError(f"Cannot listen on {host!r}, port {port}: {error}. Check --host and --port.") from None
    # Connections inherit it. Without it, a reply's body waits 40 ms for the client to acknowledge its head.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def url_of(listener: socket.socket) -> str:
    host, port, *_ = listener.getsockname()
    return f"http://[{host}]:{port}" if listener.family == socket.AF_INET6 else f"http://{host}:{port}"


def web_server(service: Service) -> uvicorn.Server:
    """Its `run([listener])` answers until a signal comes, and then finishes the requests that it has."""
    config = uvicorn.Config(create_app(service), log_level="warning", timeout_keep_alive=IDLE_SECONDS, ws="none")
    return uvicorn.Server(config)
