"""Containers with limits and a deadline on the host, none of which outlives its run."""

import io
import os
import socket
import tarfile
import threading
import uuid
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import TypeVar

import docker
from docker.errors import APIError, DockerException, NotFound
from tenacity import Retrying, retry_if_exception, stop_after_attempt, wait_exponential
from urllib3.exceptions import HTTPError

from swerm.errors import Outage, UserError
from swerm.recipe import Sandboxes
from swerm.sandboxes.base import Result, Sandbox, bounded
from swerm.sandboxes.images import Images

OWNER = "swerm.owner"
SCRATCH = "/tmp/.swerm"
LIFETIME_SECONDS = 24 * 3600
# A container with its network disabled has a loopback device, but no name for it.
_PRELUDE = """exec 2>&1
[ -s /etc/hosts ] || printf '127.0.0.1 localhost %s\\n::1 localhost ip6-localhost\\n' "$HOSTNAME" >/etc/hosts
"""
_FAILURES = (DockerException, OSError, HTTPError)

T = TypeVar("T")


@contextmanager
def _as_outage() -> Iterator[None]:
    try:
        yield
    except _FAILURES as error:
        raise Outage(f"engine: {getattr(error, 'explanation', None) or error}") from error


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


class DockerEngine:
    def __init__(self, settings: Sandboxes, workers: int) -> None:
        self._settings = settings
        self._live: set[str] = set()
        self._starting = 0
        self._changed = threading.Condition()
        self.closed = threading.Event()
        try:
            self.api = docker.from_env(timeout=120, max_pool_size=2 * workers + 8).api
            leftovers = self.api.containers(all=True, filters={"label": OWNER})
        except _FAILURES as error:
            raise UserError(
                f"No Docker engine answers at {os.environ.get('DOCKER_HOST', 'the default socket')} "
                f"({type(error.__context__ or error).__name__}). Start Docker, or point DOCKER_HOST at an engine."
            ) from None
        self._images = Images(self.api, settings, self.closed)
        self._remover = ThreadPoolExecutor(8)
        for container in leftovers:
            if _is_dead(container["Labels"][OWNER]):
                self._remove(container["Id"])

    def retrying(self, call: Callable[[], T]) -> T:
        """For calls that are safe to repeat while the engine is busy or restarting."""

        def passing(error: BaseException) -> bool:
            refused = isinstance(error, APIError) and error.is_client_error()
            return isinstance(error, _FAILURES) and not refused and not self.closed.is_set()

        policy = Retrying(
            retry=retry_if_exception(passing), stop=stop_after_attempt(3), wait=wait_exponential(0.25), reraise=True
        )
        with _as_outage():
            return policy(call)

    def on_disk(self, image: str) -> str | None:
        return self.retrying(lambda: self._images.on_disk(image))

    @contextmanager
    def lease(self, image: str) -> Iterator[str]:
        with ExitStack() as stack:
            yield self.retrying(lambda: stack.enter_context(self._images.lease(image)))

    def pull_ahead(self, image: str) -> None:
        def pull() -> None:
            with suppress(Outage), self.lease(image):  # Whoever needs the image meets the failure, and reports it.
                pass

        threading.Thread(target=pull, daemon=True).start()

    @contextmanager
    def start(self, digest: str, workdir: str, network: bool) -> Iterator[Sandbox]:
        name = self.retrying(partial(self._create, digest, workdir, network))
        try:
            yield _Container(self, name)
        finally:
            with self._changed:
                if not self.closed.is_set():
                    self._remover.submit(self._remove, name)

    def _create(self, digest: str, workdir: str, network: bool) -> str:
        name, memory = f"swerm-{uuid.uuid4().hex}", int(self._settings.memory_gb * 2**30)
        with self._changed:
            if self.closed.is_set():
                raise Outage("the run was stopped")
            self._live.add(name)
            self._starting += 1
        try:
            self.api.create_container(
                digest,
                name=name,
                entrypoint=["sleep", str(LIFETIME_SECONDS)],
                user="0",
                working_dir=workdir,
                environment={"SWERM_IO": SCRATCH},
                labels={OWNER: f"{_machine()}:{os.getpid()}"},
                stop_timeout=0,
                network_disabled=not network,  # Skips the engine's network set-up, which is half of a start.
                use_config_proxy=False,  # A proxy's address can hold a password.
                host_config=self.api.create_host_config(
                    network_mode="default" if network else "none",
                    mem_limit=memory,
                    memswap_limit=memory,
                    pids_limit=self._settings.processes,
                    security_opt=["no-new-privileges"],
                ),
            )
            self.api.start(name)
        finally:
            with self._changed:
                self._starting -= 1
                self._changed.notify_all()
        return name

    def _remove(self, name: str) -> None:
        with suppress(*_FAILURES):  # What a stopped engine cannot remove now, the next run does.
            with suppress(NotFound):
                self.api.remove_container(name, v=True, force=True)
            self._live.discard(name)

    def close(self) -> None:
        with self._changed:
            self.closed.set()
            self._changed.wait_for(lambda: self._starting == 0, timeout=10)
        for name in list(self._live):
            self._remover.submit(self._remove, name)
        self._remover.shutdown()
        with suppress(*_FAILURES):
            self._images.evict()


class _Container:
    def __init__(self, engine: DockerEngine, name: str) -> None:
        self._engine, self._name = engine, name

    def put(self, files: Mapping[str, bytes]) -> None:
        archive = io.BytesIO()
        with tarfile.open(fileobj=archive, mode="w") as tar:
            for name, data in files.items():
                entry = tarfile.TarInfo(f"{SCRATCH}/{name}".lstrip("/"))
                entry.size = len(data)
                tar.addfile(entry, io.BytesIO(data))
        self._engine.retrying(lambda: self._engine.api.put_archive(self._name, "/", archive.getvalue()))

    def run(self, script: str, seconds: float) -> Result:
        api = self._engine.api
        execution = self._engine.retrying(lambda: api.exec_create(self._name, ["bash", "-c", _PRELUDE + script]))
        late = threading.Event()
        with _as_outage():
            stream = api.exec_start(execution, stream=True)

            def give_up() -> None:
                # An exec has no timeout and cannot be stopped. It ends with its container.
                late.set()
                with suppress(*_FAILURES):
                    api.kill(self._name)
                with suppress(*_FAILURES):
                    stream.close()

            deadline = threading.Timer(seconds, give_up)
            deadline.daemon = True
            deadline.start()
            try:
                output = bounded(stream)
            finally:
                deadline.cancel()
                stream._response.close()  # The SDK leaves the socket open.
            # After a deadline too: an engine that does not answer is an outage, not a slow test.
            code = api.exec_inspect(execution)["ExitCode"]
            if late.is_set():
                return Result(output, None)
            killed = code is None or (code > 125 and not api.inspect_container(self._name)["State"]["Running"])
        if killed or self._engine.closed.is_set():
            raise Outage("engine: the container was stopped from outside")
        return Result(output, code)
