"""A running Apptainer container, with namespaces of its own for users, mounts, processes and the network."""

import csv
import io
import os
import shlex
import subprocess
import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from swerm.errors import Outage
from swerm.sandboxes.apptainer.folders import as_outage
from swerm.sandboxes.apptainer.images import Image
from swerm.sandboxes.apptainer.network import NAME_SERVER, Uplink
from swerm.sandboxes.apptainer.processes import descendants
from swerm.sandboxes.apptainer.tether import Tethered
from swerm.sandboxes.base import Result
from swerm.sandboxes.shell import FIRST_LINES, SCRATCH, Shell

_LAUNCH = Path(__file__).with_name("launch.sh").read_text()
_OWN_FIRST_LINES = Path(__file__).with_suffix(".sh").read_bytes()
START_SECONDS = 300
_MOST_BYTES_AT_START = 1 << 20

# These leave what Docker gives a container, or less. With SYS_ADMIN, a sandbox could make a host folder writable.
_DROPPED_CAPABILITIES = """
    AUDIT_CONTROL AUDIT_READ BLOCK_SUSPEND BPF CHECKPOINT_RESTORE DAC_READ_SEARCH IPC_LOCK IPC_OWNER LEASE
    LINUX_IMMUTABLE MAC_ADMIN MAC_OVERRIDE MKNOD NET_ADMIN NET_BROADCAST PERFMON SYSLOG SYS_ADMIN SYS_BOOT SYS_MODULE
    SYS_NICE SYS_PACCT SYS_PTRACE SYS_RAWIO SYS_RESOURCE SYS_TIME SYS_TTY_CONFIG WAKE_ALARM
"""
_ISOLATION = [
    *("--userns", "--containall", "--no-init", "--no-eval", "--no-umask"),
    *("--net", "--network", "none", "--hostname", "sandbox", "--dns", NAME_SERVER),
    *("--no-mount", "tmp,home,cwd,bind-paths,hostfs,sys", "--cwd", "/"),
    *("--keep-privs", "--drop-caps", ",".join(_DROPPED_CAPABILITIES.split())),
]
# Programs count cores here. The rest of /sys stays out, since a user may write to its own control groups there.
_PROCESSORS = Path("/sys/devices/system/cpu")
_WRITABLE_BY_ROOT = [Path("/proc", name) for name in ("sys", "sysrq-trigger", "irq", "bus", "fs", "acpi", "scsi")]
_USUAL_VARIABLES = [
    "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
    "HOME=/root",
    "HOSTNAME=sandbox",
    "TAR_OPTIONS=--no-same-owner",  # The sandbox has no other user to give files to.
]
# A cluster's `module load apptainer` sets these, so that the program and its libraries are found.
_SET_BY_A_MODULE = ("PATH", "LD_LIBRARY_PATH")
# In a session of its own, a test that signals its process group does not reach Apptainer's processes on the host.
_FIRST_PROCESS = "if command -v setsid >/dev/null; then exec setsid bash; else exec bash; fi"


@dataclass(frozen=True)
class Contents:
    """What a container starts from."""

    image: Image
    layers: tuple[Path, ...]
    """Folders that it sees as one, of which the first lies on top."""


def _read_only(folder: Path) -> list[str]:
    line = io.StringIO()
    csv.writer(line, lineterminator="").writerow(["type=bind", f"source={folder}", f"destination={folder}", "ro"])
    return ["--mount", line.getvalue()]


def _lay_out(folder: Path, layers: Sequence[Path], mounted: Sequence[Path]) -> str:
    """Gives the overlay's lower layers by short names, since its options cannot hold every path."""
    for name in ("upper", "work", "root"):
        (folder / name).mkdir()
    (folder / "upper").chmod(0o755)
    for path in [*mounted, Path("/proc"), Path("/dev")]:
        (folder / "mount-points" / path.relative_to("/")).mkdir(parents=True, exist_ok=True)
    (folder / "mount-points/etc").mkdir(exist_ok=True)
    for name in ("resolv.conf", "hostname"):
        (folder / "mount-points/etc" / name).touch()
    names = [f"layer-{number}" for number in range(len(layers))]
    for name, layer in zip(names, layers, strict=True):
        (folder / name).symlink_to(layer)
    return ":".join([*names, "mount-points"])


class Container(Shell):
    """Making one launches it. It takes commands after `wait_until_ready`."""

    def __init__(self, folder: Path, contents: Contents, host_folders: Sequence[Path]) -> None:
        self.folder, self.contents = folder, contents
        self.pid: int | None = None
        """That of its first process, on the host."""
        self._uplink: Uplink | None = None
        self._had_network = False
        mounted = [*host_folders, _PROCESSORS]
        layers = _lay_out(folder, contents.layers, mounted)
        if os.getuid() == 0:
            mounted += filter(Path.exists, _WRITABLE_BY_ROOT)
        variables = [*_USUAL_VARIABLES, *contents.image.variables, f"SWERM_IO={SCRATCH}"]
        command = [
            *("unshare", "--user", "--map-root-user", "--mount", "bash", "-c", _LAUNCH, "swerm-launch", layers),
            *("apptainer", "--silent", "exec", "--writable", *_ISOLATION),
            *(word for path in mounted for word in _read_only(path)),
            *("./root", "env", "-i", "--", *variables, "bash", "-c", _FIRST_PROCESS),
        ]
        # Apptainer takes mounts and variables from its environment, so it gets only what it needs to start.
        environment = {name: os.environ[name] for name in _SET_BY_A_MODULE if name in os.environ}
        environment["APPTAINER_CONFIGDIR"] = str(folder / "settings")
        self._program = Tethered(
            command,
            cwd=folder,
            env=environment,
            umask=0o022,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )

    def wait_until_ready(self, workdir: str, processes: int | None) -> None:
        """Raises Outage, with Apptainer's words, if it does not start."""
        folder = shlex.quote(workdir or self.contents.image.workdir or "/")
        lines = f"ulimit -u {processes}\n" if processes else ""
        lines += f"mkdir -p {folder} && cd {folder} && echo swerm-ready >&9 || exit\n"
        deadline = threading.Timer(START_SECONDS, self._hang_up)
        deadline.daemon = True
        deadline.start()
        said = b""
        try:
            for chunk in self._send(FIRST_LINES + _OWN_FIRST_LINES + lines.encode()):
                said += chunk
                if b"swerm-ready" in said:
                    break
                if len(said) > _MOST_BYTES_AT_START:
                    self._hang_up()
            else:
                words = " ".join(said.decode(errors="replace").split())[:400]
                raise Outage("engine", f"Apptainer could not start a sandbox: {words or 'it was stopped'}")
        finally:
            deadline.cancel()
        self.pid = self._first_process()

    def _first_process(self) -> int:
        ours = Path("/proc/self/ns/pid").readlink()
        for pid in descendants(self._program.process.pid):
            with suppress(OSError):
                if Path(f"/proc/{pid}/ns/pid").readlink() != ours:
                    return pid
        raise Outage("engine", "Apptainer gave the sandbox no process namespace of its own")

    def _send(self, data: bytes) -> Iterator[bytes]:
        process = self._program.process
        assert process.stdin and process.stdout
        with suppress(BrokenPipeError):  # The end of the output tells of it.
            process.stdin.write(data)
            process.stdin.flush()
        descriptor = process.stdout.fileno()
        return iter(lambda: os.read(descriptor, 1 << 16), b"")

    def _exchange(self, command: str, data: bytes, seconds: float) -> Result:
        with as_outage():
            result = super()._exchange(command, data, seconds)
        # A test that SLURM ended along with the job has not failed.
        if result.code is not None and not self._program.is_undisturbed():
            raise Outage("engine", "the container was stopped from outside")
        return result

    def _hang_up(self) -> None:
        self._program.kill()

    def remove(self) -> None:
        """It may be called from any thread. Its folder stays."""
        self.pid = None
        self._program.kill()

    def close(self) -> None:
        """For the thread that uses the container. It returns when the last process has ended."""
        self.remove()
        self._end_uplink()
        for _ in self._send(b""):
            pass
        self._program.close()

    def connect(self) -> None:
        if self.pid is None:
            raise Outage("engine", "the container was stopped from outside")
        with as_outage():
            self._uplink = Uplink(self.pid)
        self._had_network = True

    def _end_uplink(self) -> None:
        if self._uplink:
            self._uplink.close()
            self._uplink = None

    def disconnect(self) -> None:
        self._end_uplink()
        self._check_no_route()

    def reconnect(self) -> None:
        if self._had_network and not self._uplink:
            self.connect()
