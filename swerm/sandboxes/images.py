"""Pulls each image once, and keeps those that we pulled within a disk budget."""

import re
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import docker
from docker.errors import APIError, ImageNotFound
from docker.utils import parse_repository_tag
from tenacity import Retrying, retry_if_exception, stop_after_attempt, wait_random_exponential

from swerm.errors import Outage
from swerm.recipe import Sandboxes
from swerm.records import fingerprint

# A second tag marks an image as ours to remove. It lives in the engine, so later runs know too.
OURS = "swerm-pulled"
FIRST_WAIT = 5.0
_PASSING = re.compile(
    r"toomanyrequests|too many requests|rate limit|status:? (429|50\d)|timeout|reset by peer|EOF", re.I
)


def _full_name(image: str) -> str:
    """The name as Docker lists it. Podman puts Docker Hub's host before it."""
    name = image.removeprefix("docker.io/").removeprefix("library/")
    return name if parse_repository_tag(name)[1] else f"{name}:latest"


class Images:
    def __init__(self, api: docker.APIClient, settings: Sandboxes, closed: threading.Event) -> None:
        self._api, self._settings, self._closed = api, settings, closed
        self._lock = threading.Lock()
        self._pulling: dict[str, threading.Lock] = defaultdict(threading.Lock)
        self._leases: Counter[str] = Counter()
        self._last_use: dict[str, float] = {}
        self._failed: dict[str, tuple[float, str]] = {}

    def _names(self, image: str) -> list[str]:
        """The image's own name and, if it is Docker Hub's, the mirror's name for it."""
        name, mirror = _full_name(image), self._settings.mirror
        on_docker_hub = "/" not in name or not re.search(r"[.:]|^localhost$", name.split("/")[0])
        return [name, f"{mirror.rstrip('/')}/{name}"] if mirror and on_docker_hub else [name]

    @contextmanager
    def lease(self, image: str) -> Iterator[str]:
        names = self._names(image)
        with self._lock:
            self._leases.update(names)
        try:
            with self._pulling[names[0]]:
                digest = self.on_disk(image) or self._pull(names[-1])
            yield digest
        finally:
            with self._lock:
                self._leases.subtract(names)
                self._last_use[names[-1]] = time.monotonic()

    def on_disk(self, image: str) -> str | None:
        for name in self._names(image):
            with suppress(ImageNotFound):
                return str(self._api.inspect_image(name)["Id"])
        return None

    def _pull(self, name: str) -> str:
        # Every patch of a task asks for its image. One failure answers them all.
        if (failure := self._failed.get(name)) and time.monotonic() - failure[0] < 600:
            raise Outage("image", failure[1])
        self.evict()
        try:
            Retrying(
                retry=retry_if_exception(lambda error: bool(_PASSING.search(str(error))) and not self._closed.is_set()),
                wait=wait_random_exponential(FIRST_WAIT, max=300, min=FIRST_WAIT),
                stop=stop_after_attempt(8),
                sleep=self._sleep,
                reraise=True,
            )(self._pull_once, name)
        except APIError as error:
            self._failed[name] = time.monotonic(), f"could not pull {name}: {error.explanation}"
            raise Outage("image", self._failed[name][1]) from None
        self._api.tag(name, OURS, fingerprint(name))
        return str(self._api.inspect_image(name)["Id"])

    def _sleep(self, seconds: float) -> None:
        self._closed.wait(seconds)

    def _pull_once(self, name: str) -> None:
        # A pull that fails after it has begun still answers 200, with the error in its stream.
        for event in self._api.pull(name, stream=True, decode=True):
            if self._closed.is_set() or "error" in event:
                cause = event.get("error", "the run was stopped")
                raise APIError(cause, explanation=cause)

    def evict(self) -> None:
        """Removes the least recently used of our images until they fit. Shared layers count once for each image."""
        with self._lock:
            ours = []
            for image in self._api.images(OURS):
                tags = list(map(_full_name, self._api.inspect_image(image["Id"])["RepoTags"]))
                names = [tag for tag in tags if f"{OURS}:{fingerprint(tag)}" in tags]
                ours.append((max((self._last_use.get(name, 0) for name in names), default=0), names, image))
            used = sum(image["Size"] for _, _, image in ours)
            for _, names, image in sorted(ours, key=lambda entry: entry[0]):
                if used <= self._settings.disk_gb * 1e9:
                    break
                if any(self._leases[name] for name in names):
                    continue
                if not self._api.containers(all=True, filters={"ancestor": image["Id"]}):
                    with suppress(APIError):  # Another run has just begun to use it, or has removed it.
                        for name in names:
                            self._api.remove_image(name)
                            self._api.remove_image(f"{OURS}:{fingerprint(name)}")
                        used -= image["Size"]
