"""Containers for an ordinary user, on a host that has no Docker. None outlives its run."""

import logging
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import threading
import uuid
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from swerm.errors import Outage, UserError
from swerm.recipe import Sandboxes
from swerm.sandboxes.apptainer import network, processes
from swerm.sandboxes.apptainer.container import Container, Contents
from swerm.sandboxes.apptainer.folders import RunFolder, as_outage, remove_tree
from swerm.sandboxes.apptainer.images import ARCHITECTURE, ApptainerImages, Image
from swerm.sandboxes.base import Sandbox

logger = logging.getLogger(__name__)

_TRIAL = Path(__file__).with_name("trial.sh").read_text()
_NAMESPACES = ("user", "mnt", "pid", "net", "ipc", "uts")
_HOST_PROGRAMS = [Path(top, name) for top in ("/", "/usr") for name in ("bin", "lib", "lib64")]


def _why_processes_are_unlimited() -> str | None:
    if os.getuid() == 0:
        return "the kernel does not apply it to root"
    version = tuple(map(int, re.findall(r"\d+", platform.release())[:2]))
    if version < (5, 14):
        return "Linux before 5.14 cannot count one sandbox's processes"
    return None


class ApptainerEngine:
    isolates = True

    def __init__(self, settings: Sandboxes, workers: int) -> None:
        if sys.platform != "linux" or not shutil.which("apptainer"):
            raise UserError("Apptainer is not on the PATH. Load its module, or install it from conda-forge.")
        self.settings = settings
        self._containers: set[Container] = set()
        self._snapshots: dict[str, Contents] = {}
        self._changed = threading.Condition()
        self._closed = threading.Event()
        self._remover = ThreadPoolExecutor(4)
        self._why_offline = network.what_is_missing()
        self._has_warned = False
        # Some tests skip where there is only one core, and some need a second user or a network.
        self.platform = f"linux/{ARCHITECTURE}, Apptainer"
        self.platform += ", one core" if len(os.sched_getaffinity(0)) == 1 else ""
        self.platform += ", no network" if self._why_offline else ""
        self.caveats = tuple(self._caveats())
        try:
            self.images = ApptainerImages(settings, self._closed)
            self._folder = RunFolder()
        except OSError as error:
            raise UserError(f"Apptainer's folders cannot be made: {error}. Check XDG_CACHE_HOME and TMPDIR.") from None
        try:
            self._prove_isolation()
        except BaseException:
            self.close()
            raise
        threading.Thread(target=self._watch_memory, daemon=True).start()

    def _caveats(self) -> Iterator[str]:
        yield (
            "On Apptainer, sandbox.memory_gb is checked four times a second. "
            "A sandbox can pass it in between, and files in /dev/shm do not count."
        )
        yield "On Apptainer, root is a sandbox's only user. A task that needs another one cannot run."
        unlimited = _why_processes_are_unlimited()
        if unlimited:
            yield f"sandbox.processes is not enforced, since {unlimited}."
        if self._why_offline:
            yield f"No sandbox can have a network, since {self._why_offline}."

    def _prove_isolation(self) -> None:
        """A site's settings can make Apptainer skip what it is asked for, so we look into a sandbox.

        That sandbox borrows the host's programs, and so needs no image.
        """
        root = self._folder.new_folder()
        (root / "removable/inner").mkdir(parents=True)
        (root / "usr").mkdir()
        for link in filter(Path.is_symlink, _HOST_PROGRAMS):
            (root / link.relative_to("/")).symlink_to(link.readlink())
        borrowed = [path for path in _HOST_PROGRAMS if path.is_dir() and not path.is_symlink()]
        namespaces = [str(Path("/proc/self/ns", kind).readlink()) for kind in _NAMESPACES]
        shown = self._folder.new_folder()
        arguments = shlex.join([str(shown), str(self._folder.lock), *namespaces])
        try:
            with self._container(Contents(Image(""), (root,)), "/", [*borrowed, shown]) as box:
                result = box.run(f"set -- {arguments}\n{_TRIAL}", 120)
        except Outage as outage:
            raise UserError(
                f"{outage.failure.detail}. swerm needs a working apptainer, Linux 5.11 or newer, "
                "user namespaces for ordinary users, and a TMPDIR on a local disk."
            ) from None
        if result.output or result.code != 0:
            faults = "; ".join(result.output.decode(errors="replace").splitlines()) or "it does not answer"
            raise UserError(f"Apptainer cannot isolate a sandbox on this host: {faults}. Ask its administrator.")

    def _watch_memory(self) -> None:
        while not self._closed.wait(processes.SECONDS_BETWEEN_LOOKS):
            with self._changed:
                first_processes = [container.pid for container in self._containers]
            for pid in filter(None, first_processes):
                processes.keep_within(int(self.settings.memory_gb * 2**30), pid)

    @contextmanager
    def _container(self, contents: Contents, workdir: str, folders: Sequence[Path]) -> Iterator[Container]:
        with self._changed, as_outage():
            if self._closed.is_set():
                raise Outage("run", "the run was stopped")
            container = Container(self._folder.new_folder(), contents, folders)
            self._containers.add(container)
        try:
            with as_outage():
                limit = None if _why_processes_are_unlimited() else self.settings.processes
                container.wait_until_ready(workdir, limit)
            yield container
        finally:
            container.close()
            with self._changed:
                self._containers.discard(container)
                self._changed.notify_all()
                if not self._closed.is_set():
                    self._remover.submit(remove_tree, container.folder)

    @contextmanager
    def start(self, digest: str, workdir: str, network: bool, folders: Sequence[Path] = ()) -> Iterator[Sandbox]:
        for folder in folders:
            if not folder.is_dir():
                raise Outage("engine", f"{folder} is not a folder on this host")
        with ExitStack() as stack:
            contents = self._snapshots.get(digest)
            if contents is None:
                with as_outage():
                    stack.enter_context(self.images.in_use(digest))
                contents = Contents(self.images.details(digest), self.images.layers(digest))
            container = stack.enter_context(self._container(contents, workdir, folders))
            if network:
                self._connect(container)
            yield container

    def _connect(self, container: Container) -> None:
        """Where there is no network to give, a sandbox is like one on a host that is offline."""
        if not self._why_offline:
            container.connect()
        elif not self._has_warned:
            self._has_warned = True
            logger.warning(f"A sandbox that should have a network gets none, since {self._why_offline}.")

    @contextmanager
    def snapshot(self, box: Sandbox) -> Iterator[str | None]:
        """A copy of the sandbox's writable layer becomes one more layer of the image."""
        assert isinstance(box, Container)
        box.run('rm -rf "$SWERM_IO"', 300)
        with as_outage():
            folder = self._folder.new_folder()
        digest = f"snapshot:{uuid.uuid4().hex}"
        try:
            # The attributes of a folder say whether it hides the image's folder of the same name.
            command = ["cp", "--archive", "--preserve=xattr", str(box.folder / "upper"), str(folder)]
            if subprocess.run(command, capture_output=True, check=False).returncode != 0:
                yield None
                return
            self._snapshots[digest] = Contents(box.contents.image, (folder / "upper", *box.contents.layers))
            with self.images.in_use(box.contents.image.digest):
                yield digest
        finally:
            self._snapshots.pop(digest, None)
            remove_tree(folder)

    def close(self) -> None:
        with self._changed:
            self._closed.set()
            for container in self._containers:
                container.remove()
            self._changed.wait_for(lambda: not self._containers, timeout=1)
        self.images.stop_conversions()
        self._remover.shutdown()
        self._folder.remove()
        with suppress(OSError):
            self.images.evict()
