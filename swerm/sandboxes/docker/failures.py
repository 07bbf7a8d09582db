"""What Docker's client raises, and how that becomes an Outage."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from docker.errors import APIError, DockerException
from docker.utils.socket import SocketError
from urllib3.exceptions import HTTPError

from swerm.errors import Outage
from swerm.support.retries import with_retries

FAILURES = (DockerException, OSError, HTTPError, SocketError)

T = TypeVar("T")


@contextmanager
def as_outage() -> Iterator[None]:
    try:
        yield
    except FAILURES as error:
        raise Outage("engine", f"{getattr(error, 'explanation', None) or error}") from error


def _may_pass(error: BaseException) -> bool:
    refused = isinstance(error, APIError) and error.is_client_error()
    return isinstance(error, FAILURES) and not refused


def patiently(call: Callable[[], T], closed: threading.Event) -> T:
    """For calls that are safe to repeat while the engine is busy or restarting. Raises Outage."""
    with as_outage():
        return with_retries(call, _may_pass, attempts=3, first_wait=0.25, stop=closed)
