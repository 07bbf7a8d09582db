"""Keeps what the patches of a task share while it is graded, and between the steps of an RL run."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from swerm.errors import Outage
from swerm.labelers.early_stop import EarlyStop
from swerm.labelers.harness import Harness
from swerm.labelers.lazy_gold import LazyGold
from swerm.labelers.tester import Tester
from swerm.records import Task

MOST_IDLE_BYTES = 1 << 30
MOST_IDLE_SNAPSHOTS = 32
# What an idle task is taken to hold beside its bytecode and its logs.
_OTHER_BYTES = 1 << 18


@dataclass
class Rig:
    """What runs the tests of one task in one image."""

    harness: Harness
    shortcuts: EarlyStop
    lazy_gold: LazyGold | None = None
    tester: Tester | None = None
    """None until the gold patch has run."""


@dataclass
class Session:
    lock: threading.Lock = field(default_factory=threading.Lock)
    """Held while the rig is made, which is quick."""
    gold_lock: threading.Lock = field(default_factory=threading.Lock)
    """Held while the controls are looked up, and run if need be."""
    is_running_controls: bool = False
    users: int = 0
    announced: int = 0
    """How many patches callers said that they would bring."""
    asked: int = 0
    """How many verdicts callers have asked for so far."""
    outage: Outage | None = None
    """Why the controls could not run. The task's other patches get it too, and do not try again."""
    rig: Rig | None = None
    idle_bytes: int = 0

    @property
    def has_snapshots(self) -> bool:
        return self.rig is not None and self.rig.harness.has_snapshots

    def measure(self) -> int:
        parts = [self.rig.lazy_gold, self.rig.tester] if self.rig else []
        return _OTHER_BYTES + sum(part.bytes_held for part in parts if part)

    def close(self) -> None:
        if self.rig:
            self.rig.harness.close()


class Sessions:
    """Safe to call from many threads."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._open: dict[Task, Session] = {}
        self._idle: dict[Task, Session] = {}
        """The one that has been idle the longest comes first."""

    @contextmanager
    def open(self, task: Task, patches: int) -> Iterator[Session]:
        """A caller that announces its patches is done with the task afterwards. Any other may come back."""
        with self._lock:
            session = self._open.get(task) or self._idle.pop(task, None) or Session()
            self._open[task] = session
            session.users += 1
            session.announced += patches
        try:
            yield session
        finally:
            with self._lock:
                session.users -= 1
                ended = [] if session.users else self._put_aside(task)
            for each in ended:
                each.close()

    def _put_aside(self, task: Task) -> list[Session]:
        """Returns the sessions that are not kept."""
        session = self._open.pop(task)
        if session.announced or session.rig is None:
            return [session]
        session.outage = None
        session.idle_bytes = session.measure()
        self._idle[task] = session
        ended = []
        while sum(each.idle_bytes for each in self._idle.values()) > MOST_IDLE_BYTES:
            ended.append(self._idle.pop(next(iter(self._idle))))
        with_snapshots = [other for other, each in self._idle.items() if each.has_snapshots]
        return ended + [self._idle.pop(other) for other in with_snapshots[:-MOST_IDLE_SNAPSHOTS]]
