"""The one policy for trying a call again: waits that double, with jitter, so that many callers spread out."""

import threading
from collections.abc import Callable
from typing import TypeVar

from tenacity import Retrying, retry_if_exception, stop_after_attempt, wait_random_exponential

T = TypeVar("T")


def with_retries(
    call: Callable[[], T],
    may_pass: Callable[[BaseException], bool],
    *,
    attempts: int,
    first_wait: float,
    longest_wait: float = 60,
    stop: threading.Event | None = None,
) -> T:
    """Calls again after each error that `may_pass`, and raises the last one. Setting `stop` ends it early."""
    stopped = stop or threading.Event()

    def sleep(seconds: float) -> None:
        stopped.wait(seconds)

    retrying = Retrying(
        retry=retry_if_exception(lambda error: may_pass(error) and not stopped.is_set()),
        stop=stop_after_attempt(attempts),
        wait=wait_random_exponential(first_wait, min=first_wait, max=longest_wait),
        sleep=sleep,
        reraise=True,
    )
    return retrying(call)
