"""The one retry policy, for every server that can fail for a while."""

import threading
from collections.abc import Callable

from tenacity import Retrying, retry_if_exception, stop_after_attempt, wait_random_exponential


def is_passing_status(status: int) -> bool:
    """Whether an HTTP status says that the same request may succeed later."""
    return status in (408, 409, 425, 429) or status >= 500


def retrying(
    is_passing: Callable[[BaseException], bool],
    *,
    attempts: int,
    first_wait: float,
    longest_wait: float = 60,
    stop: threading.Event | None = None,
) -> Retrying:
    """Repeats a call after each passing failure, with random waits that double. The last failure is raised as it is.

    Setting `stop` ends the current wait, and no failure after that is retried.
    """
    stopped = stop or threading.Event()

    def sleep(seconds: float) -> None:
        stopped.wait(seconds)

    return Retrying(
        retry=retry_if_exception(lambda error: is_passing(error) and not stopped.is_set()),
        stop=stop_after_attempt(attempts),
        wait=wait_random_exponential(first_wait, min=first_wait, max=longest_wait),
        sleep=sleep,
        reraise=True,
    )
