"""Pulls or builds each image once, and keeps those that we fetched within a disk budget."""

import logging
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import docker
from docker.errors import APIError, ImageNotFound

from swerm.errors import Outage
from swerm.recipe import Sandboxes
from swerm.records import fingerprint
from swerm.sandboxes.base import ImageDefaults
from swerm.sandboxes.docker.failures import patiently
from swerm.sandboxes.pulls import (
    RecentFailures,
    full_name,
    is_dockerfile,
    lease_in_background,
    pull_patiently,
    registry_names,
)
from swerm.support.folders import folder_digest

logger = logging.getLogger(__name__)

# A second tag marks an image as ours to remove. It lives in the engine, so later runs know too.
OURS = "swerm-pulled"
BUILT = "swerm-built"
BUILD_SECONDS = 3600


def _built_name(dockerfile: str) -> str:
    """It follows the contents of the Dockerfile's folder, so a change there means another build."""
    try:
        return f"{BUILT}:{folder_digest(Path(dockerfile).parent)}"
    except OSError as error:
        raise Outage("image", f"could not read the folder of {dockerfile}: {error}") from None


@dataclass(frozen=True)
class _Fetched:
    """An image that we pulled or built."""

    digest: str
    names: list[str]
    size: int
    last_use: float


class DockerImages:
    def __init__(self, api: docker.APIClient, settings: Sandboxes, architecture: str, closed: threading.Event) -> None:
        self._api, self._settings, self._architecture, self._closed = api, settings, architecture, closed
        self._lock = threading.Lock()
        self._fetching: dict[str, threading.Lock] = defaultdict(threading.Lock)
        self._leases: Counter[str] = Counter()
        self._last_use: dict[str, float] = {}
        self._failures = RecentFailures()
        self._warned = False
        self._built_name = cache(_built_name)
        self._details = cache(self._inspect)

    def _inspect(self, digest: str) -> dict[str, Any]:
        return dict(patiently(lambda: self._api.inspect_image(digest), self._closed))

    def defaults(self, digest: str) -> ImageDefaults:
        config = self._details(digest).get("Config") or {}
        return ImageDefaults(config.get("User") or "", tuple(config.get("Entrypoint") or ()))

    def emulates(self, digest: str) -> bool:
        return self._details(digest).get("Architecture") not in (None, "", self._architecture)

    def warn_if_emulated(self, digest: str) -> None:
        if self.emulates(digest) and not self._warned:
            self._warned = True
            logger.warning(
                f"An image is built for {self._details(digest)['Architecture']}, and the Docker engine runs on "
                f"{self._architecture}. Emulated tests are several times slower, and some fail. "
                "Their results are kept apart."
            )

    def _names(self, image: str) -> list[str]:
        """The names under which the engine may hold the image. It is fetched under the last."""
        if is_dockerfile(image):
            return [self._built_name(image)]
        return registry_names(image, self._settings.mirror)

    def on_disk(self, image: str) -> str | None:
        def look() -> str | None:
            for name in self._names(image):
                with suppress(ImageNotFound):
                    return str(self._api.inspect_image(name)["Id"])
            return None

        return patiently(look, self._closed)

    @contextmanager
    def lease(self, image: str) -> Iterator[str]:
        names = self._names(image)
        with self._lock:
            self._leases.update(names)
        try:
            with self._fetching[names[0]]:
                digest = self.on_disk(image) or patiently(lambda: self._fetch(image, names[-1]), self._closed)
            yield digest
        finally:
            with self._lock:
                self._leases.subtract(names)
                self._last_use[names[-1]] = time.monotonic()

    def pull_ahead(self, image: str) -> None:
        lease_in_background(self, image)

    def _fetch(self, image: str, name: str) -> str:
        self._failures.raise_again(name)
        self.evict()
        try:
            if is_dockerfile(image):
                self._build(Path(image).parent, name)
            else:
                self._pull(name)
        except APIError as error:
            action = f"build {image}" if is_dockerfile(image) else f"pull {name}"
            raise self._failures.add(name, f"could not {action}: {error.explanation}") from None
        self._api.tag(name, OURS, fingerprint(name))
        return str(self._api.inspect_image(name)["Id"])

    def _pull(self, name: str) -> None:
        pull_patiently(lambda: self._follow(self._api.pull(name, stream=True, decode=True)), self._closed)

    def _build(self, folder: Path, name: str) -> None:
        memory = int(self._settings.memory_gb * 2**30)
        events = self._api.build(
            str(folder),
            tag=name,
            rm=True,
            forcerm=True,
            decode=True,
            timeout=BUILD_SECONDS,
            container_limits={"memory": memory, "memswap": memory},
        )
        self._follow(events, deadline=time.monotonic() + BUILD_SECONDS)

    def _follow(self, events: Iterator[dict[str, Any]], deadline: float = float("inf")) -> None:
        """A pull or a build that fails after it has begun still answers 200, with the error in its stream."""
        printed = ""
        for event in events:
            printed = (printed + event.get("stream", ""))[-300:]
            if "error" in event:
                cause = " ".join(f"{printed} {event['error']}".split())
            elif self._closed.is_set():
                cause = "the run was stopped"
            elif time.monotonic() > deadline:
                cause = "it did not end in time"
            else:
                continue
            raise APIError(cause, explanation=cause)

    def _fetched(self) -> Iterator[_Fetched]:
        for image in self._api.images(OURS):
            tags = [full_name(tag) for tag in self._api.inspect_image(image["Id"])["RepoTags"]]
            names = [tag for tag in tags if f"{OURS}:{fingerprint(tag)}" in tags]
            last_use = max((self._last_use.get(name, 0) for name in names), default=0)
            yield _Fetched(image["Id"], names, image["Size"], last_use)

    def _is_in_use(self, image: _Fetched) -> bool:
        is_leased = any(self._leases[name] for name in image.names)
        return is_leased or bool(self._api.containers(all=True, filters={"ancestor": image.digest}))

    def evict(self) -> None:
        """Removes the least recently used of our images until they fit. Shared layers count once for each image."""
        with self._lock:
            fetched = sorted(self._fetched(), key=lambda image: image.last_use)
            used = sum(image.size for image in fetched)
            for image in fetched:
                if used <= self._settings.disk_gb * 1e9:
                    break
                if self._is_in_use(image):
                    continue
                with suppress(APIError):  # Another run has just begun to use it, or has removed it.
                    for name in image.names:
                        self._api.remove_image(name)
                        self._api.remove_image(f"{OURS}:{fingerprint(name)}")
                    used -= image.size
