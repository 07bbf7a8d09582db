"""A running Docker container."""

import socket
from collections.abc import Iterator
from contextlib import suppress
from http import HTTPStatus
from typing import Any

import docker
from docker.errors import APIError, NotFound
from docker.utils.socket import frames_iter

from swerm.sandboxes.base import Result
from swerm.sandboxes.docker.failures import as_outage
from swerm.sandboxes.shell import FIRST_LINES, Shell


def remove_container(api: docker.APIClient, name: str) -> None:
    with suppress(NotFound):
        try:
            api.remove_container(name, v=True, force=True)
        except APIError as error:
            if error.status_code != HTTPStatus.CONFLICT:
                raise
            api.wait(name, timeout=30, condition="removed")  # The engine is removing it already.


class Container(Shell):
    def __init__(self, api: docker.APIClient, name: str, connection: Any) -> None:
        self.name = name
        self._api, self._connection = api, connection
        self._socket = getattr(connection, "_sock", connection)  # The SDK wraps a plain socket for reading only.
        self._frames = frames_iter(connection, tty=False)
        self._networks_taken: set[str] = set()
        self._socket.sendall(FIRST_LINES)

    def _send(self, data: bytes) -> Iterator[bytes]:
        self._socket.sendall(data)
        return (chunk for _, chunk in self._frames)

    def _hang_up(self) -> None:
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def _exchange(self, command: str, data: bytes, seconds: float) -> Result:
        with as_outage():
            return super()._exchange(command, data, seconds)

    def remove(self) -> None:
        remove_container(self._api, self.name)

    def disconnect(self) -> None:
        with as_outage():
            networks = self._api.inspect_container(self.name)["NetworkSettings"]["Networks"] or {}
            # An engine that has no bridge still lists one, but gives the container no address on it.
            joined = [name for name, link in networks.items() if link.get("IPAddress") or link.get("GlobalIPv6Address")]
            for network in joined:
                self._api.disconnect_container_from_network(self.name, network)
                self._networks_taken.add(network)
        self._check_no_route()

    def reconnect(self) -> None:
        with as_outage():
            while self._networks_taken:
                self._api.connect_container_to_network(self.name, self._networks_taken.pop())

    def has_volumes(self) -> bool:
        with as_outage():
            return bool(self._api.inspect_container(self.name)["Config"].get("Volumes"))

    def close(self) -> None:
        response = getattr(self._connection, "_response", None)
        if response:
            response.close()
        self._connection.close()
        self._socket.close()
