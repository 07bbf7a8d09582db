"""A child process for stages that fork workers of their own.

Forking is safe only in a process with one thread, and a process that runs Prefect has several. The child is a new
interpreter. Unlike multiprocessing's, it does not import the user's main script again.
"""

import fcntl
import gc
import os
import pickle
import signal
import subprocess
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from importlib import import_module
from multiprocessing.connection import Connection, Pipe
from typing import ParamSpec, TypeVar, cast

from swerm.display.console import show_notices
from swerm.errors import Outage
from swerm.support.progress import Progress

P = ParamSpec("P")
R = TypeVar("R")

REPORT_SECONDS = 1.0
STOP_SECONDS = 3.0
# Ctrl-C reaches the whole process group. The parent alone answers it, and stops the child.
_PROGRAM = (
    "import signal; signal.signal(signal.SIGINT, signal.SIG_IGN); from swerm.flows.worker import _serve; _serve()"
)
_current: ContextVar["Worker | None"] = ContextVar("worker", default=None)


class Worker:
    def __init__(self) -> None:
        self._connection, theirs = Pipe()
        lifeline, self._lifeline = os.pipe()
        descriptors = (theirs.fileno(), lifeline)
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "PYTHONIOENCODING": "utf-8:replace"}
        command = [sys.executable, "-P", "-c", _PROGRAM, *map(str, descriptors)]
        self._process = subprocess.Popen(command, stdin=subprocess.DEVNULL, env=environment, pass_fds=descriptors)
        theirs.close()
        os.close(lifeline)

    def warm_up(self, tokenizer: str) -> None:
        """Lets the child load the stages and the vocabulary while this process is busy with other things."""
        self._connection.send((partial(_warm_up, tokenizer), False))

    def call(self, function: Callable[P, R], *arguments: P.args, **options: P.kwargs) -> R:
        """Returns or raises what the function does. Its progress becomes `Progress.latest` here."""
        mirrors: dict[str, Progress] = {}
        try:
            self._connection.send((partial(function, *arguments, **options), True))
            kind, value = self._connection.recv()
            while kind == "progress":
                name, total, done = value
                if name not in mirrors:
                    mirrors[name] = Progress(name, total)
                mirrors[name].total, mirrors[name].done = total, done
                kind, value = self._connection.recv()
        except (EOFError, ConnectionError):
            raise Outage(
                "run",
                f"The process that ran this stage ended with code {self._process.wait()}. A code of -9 often means "
                "that memory ran out. Finished work is kept.",
            ) from None
        if kind == "error":
            raise value
        return cast(R, value)

    def close(self) -> None:
        self._process.terminate()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(STOP_SECONDS)
        self._process.kill()
        self._process.wait()
        self._connection.close()
        os.close(self._lifeline)


@contextmanager
def worker_process() -> Iterator[Worker]:
    """The worker of an enclosing block, or else a new one."""
    worker = _current.get()
    if worker:
        yield worker
        return
    worker = Worker()
    token = _current.set(worker)
    try:
        yield worker
    finally:
        _current.reset(token)
        worker.close()


def _warm_up(tokenizer: str) -> None:
    import_module("swerm.stages.imports")
    import_module("swerm.stages.build")
    from swerm.prompt.tokens import Tokenizer

    Tokenizer(tokenizer).wants_processes()


def _end_with_parent(lifeline: int) -> None:
    """The pipe closes when the parent dies, and the signal for that ends this process. No thread has to watch."""
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)


def _report_progress(connection: Connection) -> None:
    pid, reported = os.getpid(), 0.0

    def report(progress: Progress) -> None:
        nonlocal reported
        is_due = time.monotonic() - reported >= REPORT_SECONDS or progress.done >= progress.total
        if is_due and os.getpid() == pid:
            reported = time.monotonic()
            connection.send(("progress", (progress.name, progress.total, progress.done)))

    Progress.watcher = report


def _sendable(error: Exception) -> Exception:
    story = "".join(traceback.format_exception(error))
    try:
        copy = cast(Exception, pickle.loads(pickle.dumps(error)))
    except Exception:  # Its class takes other arguments than it keeps.
        return RuntimeError(story)
    copy.add_note(f"In the worker process:\n{story}")
    return copy


def _serve() -> None:
    connection = Connection(int(sys.argv[1]))
    _end_with_parent(int(sys.argv[2]))
    _report_progress(connection)
    show_notices()
    gc.set_threshold(100_000)  # As the command line does: parsing makes millions of objects and no cycles.
    with suppress(KeyboardInterrupt, EOFError, ConnectionError):
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that a stage tidies up.
        while True:
            work, wants_reply = connection.recv()
            try:
                reply = "result", work()
            except Exception as error:
                reply = "error", _sendable(error)
            if wants_reply:
                connection.send(reply)
    os._exit(0)
