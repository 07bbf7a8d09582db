"""Containers with limits and a deadline on the host, none of which outlives its run."""

import os
import threading
import uuid
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import docker
from docker.types import LogConfig, Mount

from swerm.errors import Outage, UserError
from swerm.recipe import Sandboxes
from swerm.sandboxes.base import Sandbox
from swerm.sandboxes.docker.container import Container, remove_container
from swerm.sandboxes.docker.failures import FAILURES, as_outage, patiently
from swerm.sandboxes.docker.images import DockerImages
from swerm.sandboxes.docker.owners import OWNER, is_dead, this_process
from swerm.sandboxes.shell import SCRATCH

SNAPSHOTS = "swerm-snapshot"


def _is_snap(host: dict[str, Any]) -> bool:
    """Docker's snap runs under an AppArmor profile that lets no container start with `no-new-privileges`."""
    has_snap_folder = str(host.get("DockerRootDir")).startswith("/var/snap/")
    return has_snap_folder or str(host.get("OperatingSystem")).startswith("Ubuntu Core")


class DockerEngine:
    isolates = True
    caveats: tuple[str, ...] = ()

    def __init__(self, settings: Sandboxes, workers: int) -> None:
        self.settings = settings
        self._containers: dict[str, str] = {}
        """The image of each container that has not been removed yet, by the container's name."""
        self._snapshots: set[str] = set()
        self._under_way = 0
        self._changed = threading.Condition()
        self._closed = threading.Event()
        self._remover = ThreadPoolExecutor(8)
        try:
            self._api = docker.from_env(timeout=120, max_pool_size=2 * workers + 8).api
            host, version = self._api.info(), self._api.version()
            self._clear_up_after_dead_runs()
        except FAILURES as error:
            raise UserError(
                f"No Docker engine answers at {os.environ.get('DOCKER_HOST', 'the default socket')} "
                f"({type(error.__context__ or error).__name__}). Start Docker, or point DOCKER_HOST at an engine."
            ) from None
        # Some tests skip where there is only one core.
        self.platform = f"{version['Os']}/{version['Arch']}" + (", one core" if host.get("NCPU") == 1 else "")
        self._security_options = [] if _is_snap(host) else ["no-new-privileges"]
        self.images = DockerImages(self._api, settings, version["Arch"], self._closed)

    def _clear_up_after_dead_runs(self) -> None:
        for container in self._api.containers(all=True, filters={"label": OWNER}):
            if is_dead(container["Labels"][OWNER]):
                self._remove_container(container["Id"])
        # A snapshot has the labels of the container from which it was taken.
        for image in self._api.images(SNAPSHOTS, filters={"label": OWNER}):
            if is_dead(image["Labels"][OWNER]):
                for name in image["RepoTags"] or ():
                    if name.rpartition("/")[2].startswith(f"{SNAPSHOTS}:"):
                        self._remove_snapshot(name)

    @contextmanager
    def _making_something(self) -> Iterator[None]:
        """`close` waits for this block, since it cannot remove what the engine has yet to make."""
        with self._changed:
            if self._closed.is_set():
                raise Outage("run", "the run was stopped")
            self._under_way += 1
        try:
            yield
        finally:
            with self._changed:
                self._under_way -= 1
                self._changed.notify_all()

    @contextmanager
    def start(self, digest: str, workdir: str, network: bool, folders: Sequence[Path] = ()) -> Iterator[Sandbox]:
        self.images.warn_if_emulated(digest)
        container = patiently(lambda: self._create(digest, workdir, network, folders), self._closed)

        def end() -> None:
            self._remove_container(container.name)
            container.close()

        try:
            yield container
        finally:
            with self._changed:
                if self._closed.is_set():
                    container.close()
                else:
                    self._remover.submit(end)

    def _create(self, digest: str, workdir: str, network: bool, folders: Sequence[Path]) -> Container:
        name = f"swerm-{uuid.uuid4().hex}"
        with self._making_something():
            self._containers[name] = digest
            self._api.create_container(
                digest,
                name=name,
                entrypoint=["bash"],
                stdin_open=True,  # If we are killed, its input ends, and it goes when its command is done.
                user="0",
                working_dir=workdir,
                environment={"SWERM_IO": SCRATCH},
                labels={OWNER: this_process()},
                stop_timeout=0,
                network_disabled=not network,  # Skips the engine's network set-up, which is half of a start.
                use_config_proxy=False,  # A proxy's address can hold a password.
                host_config=self._host_config(network, folders),
            )
            connection = self._api.attach_socket(name, {"stdin": 1, "stdout": 1, "stderr": 1, "stream": 1})
            self._api.start(name)
        return Container(self._api, name, connection)

    def _host_config(self, network: bool, folders: Sequence[Path]) -> Any:
        memory = int(self.settings.memory_gb * 2**30)
        # Unlike a bind, a mount fails if its folder is missing, as it is where the engine runs on another machine.
        mounts = [Mount(str(folder), str(folder), type="bind", read_only=True) for folder in folders]
        return self._api.create_host_config(
            network_mode="default" if network else "none",
            mem_limit=memory,
            memswap_limit=memory,
            pids_limit=self.settings.processes,
            security_opt=self._security_options,
            log_config=LogConfig(type="none"),
            auto_remove=True,
            mounts=mounts or None,
        )

    @contextmanager
    def snapshot(self, box: Sandbox) -> Iterator[str | None]:
        assert isinstance(box, Container)
        if box.has_volumes():  # Docker leaves their files out.
            yield None
            return
        box.run('rm -rf "$SWERM_IO"', 300)
        tag = uuid.uuid4().hex
        name = f"{SNAPSHOTS}:{tag}"
        with self._making_something(), as_outage():
            self._snapshots.add(name)
            digest = str(self._api.commit(box.name, SNAPSHOTS, tag)["Id"])
        try:
            yield digest
        finally:
            # Containers are removed in the background, and an image cannot go while it has any.
            for container, image in list(self._containers.items()):
                if image == digest:
                    self._remove_container(container)
            self._remove_snapshot(name)

    def _remove_container(self, name: str) -> None:
        with suppress(*FAILURES):  # What a stopped engine cannot remove now, the next run does.
            remove_container(self._api, name)
            self._containers.pop(name, None)

    def _remove_snapshot(self, name: str) -> None:
        with suppress(*FAILURES):
            self._api.remove_image(name, noprune=True)
            self._snapshots.discard(name)

    def close(self) -> None:
        with self._changed:
            self._closed.set()
            self._changed.wait_for(lambda: self._under_way == 0, timeout=10)
        for name in list(self._containers):
            self._remover.submit(self._remove_container, name)
        self._remover.shutdown()
        for name in list(self._snapshots):
            self._remove_snapshot(name)
        with suppress(*FAILURES):
            self.images.evict()
