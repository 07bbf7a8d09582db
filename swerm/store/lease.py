"""A lease in the store, so that two runs on any hosts do not both pay for the same rollouts.

pyarrow's S3 client has no conditional write, so nothing here needs one. A run writes a claim under a name of its own
and then lists the claims. Of two runs that do so at once, at least one sees the other, and withdraws. The holder
touches a second file as its heartbeat. Ages are measured on the store's clock, so the hosts' clocks need not agree.
"""

import logging
import os
import random
import socket
import threading
import time
import uuid
from collections import defaultdict
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import msgspec

from swerm.errors import UserError
from swerm.store import Store

logger = logging.getLogger(__name__)

FOLDER = "leases"
BEAT_SECONDS = 5.0
VALID_SECONDS = 45.0
"""A holder that could not renew for this long stops, well before anyone else may begin."""
EXPIRY_SECONDS = 60.0
POLL_SECONDS = 1.0


class LeaseHeld(UserError):
    """A live run holds some of the same work."""


class LeaseLost(UserError):
    """Another run may have taken over this one's work."""

    def __str__(self) -> str:
        return (
            "This run stopped, because it could not renew its lease in the store in time, and another run may be "
            "doing its work. Finished work is kept; run the command again."
        )


class Process(msgspec.Struct, frozen=True):
    host: str
    pid: int
    kernel: str
    """Tells whether two processes see the same process ids. Empty where the system does not say."""
    start: str
    """Tells this process from a later one with the same id."""

    @classmethod
    def this(cls) -> "Process":
        try:
            boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
            kernel = f"{boot} {Path('/proc/self/ns/pid').readlink()}"
            return cls(socket.gethostname(), os.getpid(), kernel, _state_and_start("self")[1])
        except OSError:
            return cls(socket.gethostname(), os.getpid(), "", "")

    def is_alive(self) -> bool | None:
        """None if that cannot be known from here."""
        here = Process.this()
        if not self.kernel or (self.host, self.kernel) != (here.host, here.kernel):
            return None
        try:
            os.kill(self.pid, 0)
            state, start = _state_and_start(str(self.pid))
        except ProcessLookupError:
            return False
        except OSError:  # It is another user's.
            return None
        if state in "Tt" and start == self.start:  # It is suspended, and may never go on.
            return None
        return state not in "ZX" and start == self.start


def _state_and_start(pid: str) -> tuple[str, str]:
    fields = Path("/proc", pid, "stat").read_bytes().rpartition(b")")[2].decode().split()
    return fields[0], fields[19]


class Claim(msgspec.Struct):
    holder: Process
    tasks_by_policy: dict[str, set[str]]

    def overlaps(self, other: "Claim") -> bool:
        theirs = other.tasks_by_policy
        return any(not tasks.isdisjoint(theirs.get(policy, ())) for policy, tasks in self.tasks_by_policy.items())


def _now() -> float:
    """A clock that never jumps, and on Linux goes on while the machine sleeps."""
    return time.clock_gettime(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))


class Check:
    """Calling it raises LeaseLost if the lease may have passed to another run. It is cheap: call it before paying."""

    def __init__(self, location: str, name: str) -> None:
        self._address = location, name
        self.valid_until = 0.0
        self.over = threading.Event()

    def __call__(self) -> None:
        if self.over.is_set() or _now() > self.valid_until:
            self.over.set()
            raise LeaseLost

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy that is sent to another node cannot see the heartbeat, so it watches the claim."""
        return RemoteCheck, self._address


class RemoteCheck:
    """A lease as another node sees it: it holds until its claim is withdrawn, or removed by the next holder."""

    def __init__(self, location: str, name: str) -> None:
        self._store, self._claim_file = Store(location), _claim_file(name)
        self._seen = -POLL_SECONDS

    def __call__(self) -> None:
        if _now() - self._seen >= POLL_SECONDS:
            if not self._store.files.exists(self._claim_file):
                raise LeaseLost
            self._seen = _now()


class Lease:
    """The sole right to roll out these policies on these tasks, for the length of a `with` block.

    Entering raises LeaseHeld if a live run has any of them, and waits out a holder that has gone silent.
    """

    def __init__(self, store: Store, tasks_by_policy: Mapping[str, Collection[str]]) -> None:
        self._store, self._id = store, uuid.uuid4().hex
        self._claim = Claim(Process.this(), {policy: set(tasks) for policy, tasks in tasks_by_policy.items()})
        self._others: dict[str, Claim] = {}
        self.check = Check(store.location, self._id)
        self._heart = threading.Thread(target=self._keep, daemon=True)

    def __enter__(self) -> Self:
        try:
            while not self._try_to_take():
                time.sleep(random.uniform(0, POLL_SECONDS))
        except BaseException:
            self._withdraw()
            raise
        self._heart.start()
        return self

    def __exit__(self, *error: object) -> None:
        self.check.over.set()
        self._heart.join(POLL_SECONDS)
        self._withdraw()

    def _try_to_take(self) -> bool:
        self._outwait_rivals()
        self._store.files.write(_claim_file(self._id), msgspec.json.encode(self._claim))
        self.check.valid_until = _now() + VALID_SECONDS
        if not self._rivals():
            return True
        self._withdraw()
        return False

    def _outwait_rivals(self) -> None:
        first_beats: dict[str, float] = {}
        while rivals := self._rivals():
            for name, beat in rivals.items():
                holder = self._others[name].holder
                who = f"process {holder.pid} on {holder.host}"
                if holder.is_alive() or beat > first_beats.get(name, beat):
                    raise LeaseHeld(
                        f"Another run is collecting some of these rollouts just now ({who}). "
                        "Wait for it to end; its work will count."
                    )
                if name not in first_beats:
                    logger.warning(
                        f"Another run holds the lease ({who}). If it is dead, this one goes on within a minute."
                    )
                    first_beats[name] = beat
            time.sleep(POLL_SECONDS)

    def _rivals(self) -> dict[str, float]:
        """The last beat of each run that claims some of our work. The files of dead runs are removed on the way."""
        self._beat()
        times = self._store.files.times(FOLDER)
        now = times[_beat_file(self._id)]
        files_by_run = defaultdict(list)
        for file in times:
            files_by_run[Path(file).name.lstrip(".").partition(".")[0]].append(file)
        del files_by_run[self._id]
        rivals = {}
        for name, files in files_by_run.items():
            beat = max(times[file] for file in files)
            claim = self._read_claim(name) if _claim_file(name) in files else None
            if now - beat > EXPIRY_SECONDS or (claim and claim.holder.is_alive() is False):
                for file in files:
                    self._store.files.delete(file)
            elif claim and claim.overlaps(self._claim):
                rivals[name] = beat
        return rivals

    def _read_claim(self, name: str) -> Claim | None:
        if name not in self._others:
            with suppress(FileNotFoundError, msgspec.DecodeError):  # It was withdrawn meanwhile, or is no claim.
                self._others[name] = msgspec.json.decode(self._store.files.read(_claim_file(name)), type=Claim)
        return self._others.get(name)

    def _beat(self) -> None:
        self._store.files.write(_beat_file(self._id), b"")

    def _keep(self) -> None:
        with suppress(LeaseLost):
            while not self.check.over.wait(BEAT_SECONDS):
                self.check()
                with suppress(OSError):  # An outage that lasts ends the lease.
                    self._renew()

    def _renew(self) -> None:
        began = _now()
        self._beat()
        if not self._store.files.exists(_claim_file(self._id)):
            self.check.over.set()
        self.check()  # A beat that arrived late may have come after another run took over.
        self.check.valid_until = began + VALID_SECONDS

    def _withdraw(self) -> None:
        with suppress(OSError):  # It expires instead.
            self._store.files.delete(_claim_file(self._id))
            self._store.files.delete(_beat_file(self._id))


def _claim_file(name: str) -> str:
    return f"{FOLDER}/{name}.claim"


def _beat_file(name: str) -> str:
    return f"{FOLDER}/{name}.beat"
