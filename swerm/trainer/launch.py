"""Runs a function in one process for each GPU of each node, with the variables that torchrun would set.

This process starts a program on each node, and that starts the node's processes. They meet in a folder on the shared
disk. Each ends when its standard input closes, so that none outlives a killed parent, even across ssh or srun.
"""

import itertools
import logging
import os
import pickle
import shlex
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from swerm.errors import Outage, UserError
from swerm.support.parallel import cores

POLL_SECONDS = 0.2
STOP_SECONDS = 10
JOB_FILE, ADDRESS_FILE, ERROR_FILE = "job", "address", "error"
_PROGRAM = [sys.executable, "-P", "-m", "swerm.trainer.launch"]

Command = tuple[list[str], dict[str, str]]
"""The arguments, and the variables that are added to the environment."""


@dataclass(frozen=True)
class Job:
    work: Callable[[], object]
    nodes: int
    processes_each: int
    only_cpu: bool
    working_folder: Path


def launch(job: Job, launcher: str | None, shared_folder: Path) -> None:
    """Returns when every process has done its work. If one fails, all are ended.

    A `launcher` that holds `{node}` is run once for each node. Any other is run once, and must reach them all.
    """
    shared_folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".swerm-job-", dir=shared_folder, ignore_cleanup_errors=True) as name:
        folder = Path(name).absolute()
        (folder / JOB_FILE).write_bytes(pickle.dumps(job))
        environment = {"PYTHONPATH": os.pathsep.join(sys.path)}
        commands = [([*prefix, *_PROGRAM], environment) for prefix in _prefixes(launcher or "", job)]
        code = _run_together(commands, folder)
        if (folder / ERROR_FILE).exists():
            raise pickle.loads((folder / ERROR_FILE).read_bytes())
        if code:
            raise Outage("run", f"The launcher ended with code {code}. Run again to resume from the last checkpoint.")
        finished = len(list(folder.glob("node-*/finished")))
        if finished < job.nodes:
            raise UserError(
                f"The launcher ended when {finished} of {job.nodes} nodes had trained. It must wait for the command "
                "that follows it, and pass its standard input on."
            )


def _prefixes(launcher: str, job: Job) -> list[list[str]]:
    launcher = launcher.replace("{nodes}", str(job.nodes)).replace("{gpus}", str(job.processes_each))
    starts = job.nodes if "{node}" in launcher else 1
    return [shlex.split(launcher.replace("{node}", str(node))) for node in range(starts)]


def _run_together(commands: Iterable[Command], folder: Path) -> int:
    """Returns the exit code of the first command that fails, or 0.

    Each is told the job's folder on its standard input, where no shell on the way can split the name.
    """
    children: list[subprocess.Popen[bytes]] = []
    try:
        for arguments, variables in commands:
            child = subprocess.Popen(
                arguments, stdin=subprocess.PIPE, bufsize=0, env=os.environ | variables, start_new_session=True
            )
            children.append(child)
            assert child.stdin
            with suppress(BrokenPipeError):  # Its exit code tells why.
                child.stdin.write(os.fsencode(folder) + b"\n")
        while True:
            codes = [child.poll() for child in children]
            if any(codes) or None not in codes or (folder / ERROR_FILE).exists():
                return next(filter(None, codes), 0)
            time.sleep(POLL_SECONDS)
    finally:
        _end(children)


def _end(children: list[subprocess.Popen[bytes]]) -> None:
    for child in children:
        assert child.stdin
        child.stdin.close()
        child.terminate()  # A launcher that still waits in a queue reads no input.
    for child in children:
        with suppress(subprocess.TimeoutExpired):
            child.wait(STOP_SECONDS)
        child.kill()
        child.wait()


def _publish(path: Path, value: object) -> None:
    """The file appears whole. The first writer wins, since later errors only follow from the first."""
    with tempfile.NamedTemporaryFile(dir=path.parent, buffering=0) as file, suppress(FileExistsError):
        file.write(pickle.dumps(value))
        os.fsync(file.fileno())
        os.link(file.name, path)


def _claim_node(folder: Path) -> int:
    """Nodes are numbered as they arrive, so that any launcher will do."""
    for node in itertools.count():
        with suppress(FileExistsError):
            (folder / f"node-{node}").mkdir()
            break
    return node


def _meeting_point(job: Job, node: int, folder: Path) -> tuple[str, int]:
    if node == 0:
        host = "127.0.0.1" if job.nodes == 1 else os.environ.get("MASTER_ADDR", socket.gethostname())
        with socket.create_server(("127.0.0.1", 0)) as listener:
            port = listener.getsockname()[1]
        _publish(folder / ADDRESS_FILE, (host, port))
    while not (folder / ADDRESS_FILE).exists():
        time.sleep(POLL_SECONDS)
    host, port = pickle.loads((folder / ADDRESS_FILE).read_bytes())
    return host, port


def _run_node(job: Job, folder: Path) -> None:
    node = _claim_node(folder)
    if node >= job.nodes:
        raise UserError(f"The launcher started more than {job.nodes} programs. It must start one on each node.")
    host, port = _meeting_point(job, node, folder)
    shared = {
        "MASTER_ADDR": host,
        "MASTER_PORT": str(port),
        "WORLD_SIZE": str(job.nodes * job.processes_each),
        "LOCAL_WORLD_SIZE": str(job.processes_each),
        "OMP_NUM_THREADS": os.environ.get("OMP_NUM_THREADS", str(max(1, cores() // job.processes_each))),
    }
    if job.only_cpu:
        shared["CUDA_VISIBLE_DEVICES"] = ""
    commands = [
        ([*_PROGRAM, "process"], shared | {"LOCAL_RANK": str(local), "RANK": str(node * job.processes_each + local)})
        for local in range(job.processes_each)
    ]
    code = _run_together(commands, folder)
    if code:
        raise Outage(
            "run",
            f"A training process on {socket.gethostname()} ended with code {code}. A code of -9 often means that "
            "memory ran out. Run again to resume from the last checkpoint.",
        )
    (folder / f"node-{node}" / "finished").touch()


def _end_with_input() -> None:
    while os.read(0, 1):
        pass
    os._exit(1)


def _show_notices() -> None:
    logger = logging.getLogger("swerm")
    logger.addHandler(logging.StreamHandler(sys.stdout))
    logger.setLevel(logging.INFO)
    logger.propagate = False


def _main() -> None:
    folder = Path(os.fsdecode(sys.stdin.buffer.readline().removesuffix(b"\n")))
    if not (folder.is_absolute() and (folder / JOB_FILE).exists()):
        sys.exit("A node found no job. The launcher must pass its standard input on, and `out` be on a shared disk.")
    threading.Thread(target=_end_with_input, daemon=True).start()
    job: Job = pickle.loads((folder / JOB_FILE).read_bytes())
    try:
        os.chdir(job.working_folder)
        if sys.argv[1:] == ["process"]:
            _show_notices()
            job.work()
        else:
            _run_node(job, folder)
    except (UserError, Outage, OSError) as error:
        _publish(folder / ERROR_FILE, error if isinstance(error, Outage | OSError) else UserError(str(error)))
        sys.exit(1)


if __name__ == "__main__":
    _main()
