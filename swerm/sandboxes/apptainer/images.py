"""Converts each image once, into a cache that processes on many nodes can share, and keeps that within a budget.

images/DIGEST/   an image's files in root/, and image.json, whose time of change is its last use
names/KEY        the digest that a name was last pulled as
unfinished/KEY/  an image on its way in or out
locks/KEY        a name's lock is held while it is looked up or converted, and a digest's while it is in use
"""

import fcntl
import json
import os
import platform
import subprocess
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from swerm.errors import Outage
from swerm.recipe import Sandboxes
from swerm.records import fingerprint
from swerm.sandboxes import pulls
from swerm.sandboxes.apptainer.folders import as_outage, locked, locked_if_free, remove_tree
from swerm.sandboxes.apptainer.tether import Tethered
from swerm.sandboxes.base import ImageDefaults
from swerm.support.cache import cache_folder

ARCHITECTURE = {"x86_64": "amd64", "aarch64": "arm64"}.get(platform.machine(), platform.machine())
PULL_SECONDS = 3600


@dataclass(frozen=True)
class Image:
    """What the image's configuration says, which Apptainer's own format would lose."""

    digest: str
    """That of the configuration, which is also Docker's id of the image."""
    architecture: str = ARCHITECTURE
    variables: tuple[str, ...] = ()
    workdir: str = ""
    defaults: ImageDefaults = ImageDefaults()  # noqa: RUF009 - It is frozen.
    size: int = 0


def describe(digest: str, architecture: str | None, config: dict[str, Any], size: int) -> Image:
    return Image(
        digest,
        architecture or ARCHITECTURE,
        tuple(config.get("Env") or ()),
        config.get("WorkingDir") or "",
        ImageDefaults(config.get("User") or "", tuple(config.get("Entrypoint") or ())),
        size,
    )


def _describe_pulled(layout: Path, root: Path) -> Image:
    """Reads the configuration of the one image in an OCI layout, whose files lie in `root`."""

    def blob(digest: str) -> Any:
        return json.loads(layout.joinpath("blobs", *digest.split(":")).read_bytes())

    manifest = json.loads((layout / "index.json").read_bytes())["manifests"][0]["digest"]
    digest = blob(manifest)["config"]["digest"]
    whole = blob(digest)
    kilobytes = subprocess.run(["du", "-sk", root], capture_output=True, check=False).stdout.split()[0]
    return describe(digest, whole.get("architecture"), whole.get("config") or {}, 1024 * int(kilobytes))


def _key(digest: str) -> str:
    """An overlay's options cannot hold a colon."""
    return digest.rpartition(":")[2]


class _PullFailed(Exception):
    """It carries Apptainer's last words."""


class ApptainerImages:
    def __init__(self, settings: Sandboxes, closed: threading.Event) -> None:
        self._settings, self._closed = settings, closed
        self._cache = cache_folder().absolute() / "apptainer"
        self._failures = pulls.RecentFailures()
        self._conversions: set[Tethered] = set()
        self._cache.mkdir(mode=0o700, parents=True, exist_ok=True)  # An image can be private.
        for name in ("images", "names", "unfinished", "locks"):
            (self._cache / name).mkdir(exist_ok=True)

    def _folder(self, digest: str) -> Path:
        return self._cache / "images" / _key(digest)

    def _locked(self, key: str, kind: int) -> AbstractContextManager[None]:
        return locked(self._cache / "locks" / key, kind, self._closed)

    def layers(self, digest: str) -> tuple[Path, ...]:
        return (self._folder(digest) / "root",)

    def details(self, digest: str) -> Image:
        with as_outage():
            return msgspec.json.decode((self._folder(digest) / "image.json").read_bytes(), type=Image)

    def defaults(self, digest: str) -> ImageDefaults:
        return self.details(digest).defaults

    def emulates(self, digest: str) -> bool:
        return self.details(digest).architecture != ARCHITECTURE

    def on_disk(self, image: str) -> str | None:
        with as_outage():
            try:
                digest = (self._cache / "names" / fingerprint(pulls.full_name(image))).read_text()
            except FileNotFoundError:
                return None
            return digest if digest and self._folder(digest).exists() else None

    def pull_ahead(self, image: str) -> None:
        pulls.lease_in_background(self, image)

    def in_use(self, digest: str) -> AbstractContextManager[None]:
        """No process on any node evicts the image during the block."""
        return self._locked(_key(digest), fcntl.LOCK_SH)

    @contextmanager
    def lease(self, image: str) -> Iterator[str]:
        key = fingerprint(pulls.full_name(image))
        with ExitStack() as held:
            with as_outage(), self._locked(key, fcntl.LOCK_EX):
                digest = self.on_disk(image)
                if digest:
                    held.enter_context(self.in_use(digest))
                if not digest or not self._folder(digest).exists():  # It can be evicted just before we hold it.
                    digest = self._fetch(image, key, held)
                (self._folder(digest) / "image.json").touch()
            yield digest

    def _fetch(self, image: str, key: str, held: ExitStack) -> str:
        """The image appears in the cache whole or not at all, and is in use from then on."""
        self._failures.raise_again(image)
        self.evict()
        work = self._cache / "unfinished" / key
        try:
            details = self._convert(image, work)
            (work / "image/image.json").write_bytes(msgspec.json.encode(details))
            held.enter_context(self.in_use(details.digest))
            try:
                (work / "image").rename(self._folder(details.digest))
            except OSError:
                if not self._folder(details.digest).exists():  # If it does, the same image has another name too.
                    raise
            (work / "name").write_text(details.digest)
            (work / "name").replace(self._cache / "names" / key)
        finally:
            if not self._closed.is_set():  # Stopping must be quick, and the next run removes it.
                remove_tree(work)
        return details.digest

    def _convert(self, image: str, work: Path) -> Image:
        """Leaves the image's files in `work`/image/root."""
        if pulls.is_dockerfile(image):
            mend = "Build it with Docker, push it to a registry, and give its name as the task's docker_image"
            raise Outage("image", f"Apptainer cannot build {image}. {mend}")
        name = pulls.registry_names(image, self._settings.mirror)[-1]
        try:
            pulls.pull_patiently(lambda: self._pull(name, work), self._closed)
        except _PullFailed as error:
            raise self._failures.add(image, f"could not pull {name}: {error}") from None
        if os.getuid() == 0:  # Root's copy keeps the image's owners, whom a sandbox does not know.
            subprocess.run(["chown", "-hR", f"0:{os.getgid()}", work / "image/root"], check=False)
        return _describe_pulled(work / "cache/blob", work / "image/root")

    def _pull(self, name: str, work: Path) -> None:
        remove_tree(work)
        (work / "image").mkdir(parents=True)
        # The user's variables stay, since they can name a proxy or a registry's password.
        places = {"APPTAINER_CACHEDIR": str(work), "APPTAINER_TMPDIR": str(work), "APPTAINER_DISABLE_CACHE": "false"}
        command = ["apptainer", "--silent", "build", "--sandbox", str(work / "image/root"), f"docker://{name}"]
        with (work / "log").open("wb") as log:
            conversion = Tethered(command, env=os.environ | places, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        self._conversions.add(conversion)
        deadline = threading.Timer(0 if self._closed.is_set() else PULL_SECONDS, conversion.kill)
        deadline.daemon = True
        deadline.start()
        try:
            if not conversion.succeeds():
                _, is_fatal, last_words = (work / "log").read_text(errors="replace").rpartition("FATAL:")
                raise _PullFailed(" ".join(last_words.split())[-400:] if is_fatal else "it was stopped before its end")
        finally:
            deadline.cancel()
            self._conversions.discard(conversion)
            conversion.close()

    def stop_conversions(self) -> None:
        for conversion in list(self._conversions):
            conversion.kill()

    def evict(self) -> None:
        """Removes what killed runs left, and then the least recently used images until the rest fit."""
        for work in (self._cache / "unfinished").iterdir():
            with locked_if_free(self._cache / "locks" / work.name) as is_abandoned:
                if is_abandoned:
                    remove_tree(work)
        found = []
        for file in (self._cache / "images").glob("*/image.json"):
            with suppress(FileNotFoundError):  # Another process has just evicted it.
                found.append((file.stat().st_mtime, msgspec.json.decode(file.read_bytes(), type=Image)))
        used = sum(image.size for _, image in found)
        for _, image in sorted(found, key=lambda pair: pair[0]):
            if used > self._settings.disk_gb * 1e9 and self._remove_if_unused(image.digest):
                used -= image.size

    def _remove_if_unused(self, digest: str) -> bool:
        with locked_if_free(self._cache / "locks" / _key(digest)) as is_unused:
            if is_unused:
                leaving = self._cache / "unfinished" / _key(digest)
                remove_tree(leaving)
                with suppress(FileNotFoundError):
                    self._folder(digest).rename(leaving)
                remove_tree(leaving)
        return is_unused
