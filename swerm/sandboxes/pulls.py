"""What pulling an image means on every engine: its names, and what to do when a registry refuses."""

import re
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from swerm.errors import Outage
from swerm.sandboxes.base import Images
from swerm.support.retries import with_retries

FIRST_WAIT = 5.0
FAILURE_STANDS_SECONDS = 600
# An engine passes on a registry's refusal only as text.
_WORTH_RETRYING = re.compile(
    r"toomanyrequests|too many requests|rate limit|status( code)?:? (429|50\d)|timeout|reset by peer|EOF", re.I
)


def full_name(image: str) -> str:
    """The name as Docker lists it. Podman puts Docker Hub's host before it."""
    name = image.removeprefix("docker.io/").removeprefix("library/")
    has_tag_or_digest = ":" in name.rpartition("/")[2]
    return name if has_tag_or_digest else f"{name}:latest"


def _is_on_docker_hub(name: str) -> bool:
    first, slash, _ = name.partition("/")
    names_a_host = bool(slash) and (first == "localhost" or "." in first or ":" in first)
    return not names_a_host


def registry_names(image: str, mirror: str | None) -> list[str]:
    """The image's own name, and then its name on the mirror if that has it. It is pulled under the last."""
    name = full_name(image)
    if mirror and _is_on_docker_hub(name):
        return [name, f"{mirror.rstrip('/')}/{name}"]
    return [name]


def is_dockerfile(image: str) -> bool:
    return image.startswith("/") and Path(image).name == "Dockerfile"


def pull_patiently(pull: Callable[[], None], closed: threading.Event) -> None:
    """Waits out a registry's rate limit, or a broken connection."""
    with_retries(
        pull,
        lambda error: bool(_WORTH_RETRYING.search(str(error))),
        attempts=8,
        first_wait=FIRST_WAIT,
        longest_wait=300,
        stop=closed,
    )


def lease_in_background(images: Images, image: str) -> None:
    def pull() -> None:
        with suppress(Outage), images.lease(image):  # Whoever needs the image meets the failure, and reports it.
            pass

    threading.Thread(target=pull, daemon=True).start()


class RecentFailures:
    """Every patch of a task asks for its image. One failure to get it answers them all."""

    def __init__(self) -> None:
        self._failed: dict[str, tuple[float, str]] = {}

    def add(self, name: str, detail: str) -> Outage:
        self._failed[name] = time.monotonic(), detail
        return Outage("image", detail)

    def raise_again(self, name: str) -> None:
        if name in self._failed:
            failed_at, detail = self._failed[name]
            if time.monotonic() - failed_at < FAILURE_STANDS_SECONDS:
                raise Outage("image", detail)
