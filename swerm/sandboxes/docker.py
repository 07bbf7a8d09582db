"""Containers with limits and a deadline on the host, none of which outlives its run."""

import logging
import os
import socket
import threading
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any, TypeVar

import docker
from docker.errors import APIError, NotFound
from docker.types import LogConfig
from tenacity import Retrying, retry_if_exception, stop_after_attempt, wait_exponential

from swerm.errors import Outage, UserError
from swerm.recipe import Sandboxes
from swerm.sandboxes.base import Sandbox
from swerm.sandboxes.images import Images
from swerm.sandboxes.shell import FAILURES, SCRATCH, Shell, as_outage

logger = logging.getLogger(__name__)

OWNER = "swerm.owner"

T = TypeVar("T")


def _machine() -> str:
    """Process ids mean the same only within one host and one namespace."""
    namespace = os.stat("/proc/self/ns/pid").st_ino if os.uname().sysname == "Linux" else 0  # noqa: PTH116
    return f"{socket.gethostname()}/{namespace}"


def _is_dead(owner: str) -> bool:
    machine, _, pid = owner.rpartition(":")
    try:
        if machine == _machine():
            os.kill(int(pid), 0)
    except ProcessLookupError:
        return True
    except PermissionError:
        pass
    return False


def _is_snap(host: dict[str, Any]) -> bool:
    """Docker's snap runs under an AppArmor profile that lets no container start with `no-new-privileges`."""
    has_snap_folder = str(host.get("DockerRootDir")).startswith("/var/snap/")
    return has_snap_folder or str(host.get("OperatingSystem")).startswith("Ubuntu Core")


class DockerEngine:
    def __init__(self, settings: Sandboxes, workers: int) -> None:
        self.settings = settings
        self._live: set[str] = set()
        self._starting = 0
        self._changed = threading.Condition()
        self._closed = threading.Event()
        try:
            self._api = docker.from_env(timeout=120, max_pool_size=2 * workers + 8).api
            host, version = self._api.info(), self._api.version()
            leftovers = self._api.containers(all=True, filters={"label": OWNER})
        except FAILURES as error:
            raise UserError(
                f"No Docker engine answers at {os.environ.get('DOCKER_HOST', 'the default socket')} "
                f"({type(error.__context__ or error).__name__}). Start Docker, or point DOCKER_HOST at an engine."
            ) from None
        self._architecture: str = version["Arch"]
        # Some tests skip where there is only one core.
        self.platform = f"{version['Os']}/{self._architecture}" + (", one core" if host.get("NCPU") == 1 else "")
        self._security_options = [] if _is_snap(host) else ["no-new-privileges"]
        self._emulated: dict[str, bool] = {}
        self._images = Images(self._api, settings, self._closed)
        self._remover = ThreadPoolExecutor(8)
        for container in leftovers:
            if _is_dead(container["Labels"][OWNER]):
                self._remove(container["Id"])

    def _retrying(self, call: Callable[[], T]) -> T:
        """For calls that are safe to repeat while the engine is busy or restarting."""

        def passing(error: BaseException) -> bool:
            refused = isinstance(error, APIError) and error.is_client_error()
            return isinstance(error, FAILURES) and not refused and not self._closed.is_set()

        policy = Retrying(
            retry=retry_if_exception(passing), stop=stop_after_attempt(3), wait=wait_exponential(0.25), reraise=True
        )
        with as_outage():
            return policy(call)

    def on_disk(self, image: str) -> str | None:
        return self._retrying(lambda: self._images.on_disk(image))

    def emulates(self, digest: str) -> bool:
        if digest not in self._emulated:
            built_for = self._retrying(lambda: self._api.inspect_image(digest)).get("Architecture")
            emulated = bool(built_for) and built_for != self._architecture
            with self._changed:
                if emulated and not any(self._emulated.values()):
                    logger.warning(
                        f"An image is built for {built_for}, and the Docker engine runs on {self._architecture}. "
                        "Emulated tests are several times slower, and some fail. Their results are kept apart."
                    )
                self._emulated[digest] = emulated
        return self._emulated[digest]

    @contextmanager
    def lease(self, image: str) -> Iterator[str]:
        with ExitStack() as stack:
            yield self._retrying(lambda: stack.enter_context(self._images.lease(image)))

    def pull_ahead(self, image: str) -> None:
        def pull() -> None:
            with suppress(Outage), self.lease(image):  # Whoever needs the image meets the failure, and reports it.
                pass

        threading.Thread(target=pull, daemon=True).start()

    @contextmanager
    def start(self, digest: str, workdir: str, network: bool) -> Iterator[Sandbox]:
        self.emulates(digest)  # It warns, once.
        name, shell = self._retrying(partial(self._create, digest, workdir, network))

        def end() -> None:
            self._remove(name)
            shell.close()

        try:
            yield shell
        finally:
            with self._changed:
                if self._closed.is_set():
                    shell.close()
                else:
                    self._remover.submit(end)

    def _create(self, digest: str, workdir: str, network: bool) -> tuple[str, Shell]:
        name, memory = f"swerm-{uuid.uuid4().hex}", int(self.settings.memory_gb * 2**30)
        with self._changed:
            if self._closed.is_set():
                raise Outage("run", "the run was stopped")
            self._live.add(name)
            self._starting += 1
        try:
            self._api.create_container(
                digest,
                name=name,
                entrypoint=["bash"],
                stdin_open=True,  # If we are killed, its input ends, and it goes when its command is done.
                user="0",
                working_dir=workdir,
                environment={"SWERM_IO": SCRATCH},
                labels={OWNER: f"{_machine()}:{os.getpid()}"},
                stop_timeout=0,
                network_disabled=not network,  # Skips the engine's network set-up, which is half of a start.
                use_config_proxy=False,  # A proxy's address can hold a password.
                host_config=self._api.create_host_config(
                    network_mode="default" if network else "none",
                    mem_limit=memory,
                    memswap_limit=memory,
                    pids_limit=self.settings.processes,
                    security_opt=self._security_options,
                    log_config=LogConfig(type="none"),
                    auto_remove=True,
                ),
            )
            connection = self._api.attach_socket(name, {"stdin": 1, "stdout": 1, "stderr": 1, "stream": 1})
            self._api.start(name)
        finally:
            with self._changed:
                self._starting -= 1
                self._changed.notify_all()
        return name, Shell(connection, partial(self._force_remove, name), partial(self._disconnect, name))

    def _disconnect(self, name: str) -> None:
        networks = self._api.inspect_container(name)["NetworkSettings"]["Networks"] or {}
        for network in networks.keys() - {"none"}:
            self._api.disconnect_container_from_network(name, network)

    def _force_remove(self, name: str) -> None:
        with suppress(NotFound):
            try:
                self._api.remove_container(name, v=True, force=True)
            except APIError as error:
                if error.status_code != 409:  # The engine is removing it already.
                    raise
                self._api.wait(name, timeout=30, condition="removed")
        self._live.discard(name)

    def _remove(self, name: str) -> None:
        with suppress(*FAILURES):  # What a stopped engine cannot remove now, the next run does.
            self._force_remove(name)

    def close(self) -> None:
        with self._changed:
            self._closed.set()
            self._changed.wait_for(lambda: self._starting == 0, timeout=10)
        for name in list(self._live):
            self._remover.submit(self._remove, name)
        self._remover.shutdown()
        with suppress(*FAILURES):
            self._images.evict()
