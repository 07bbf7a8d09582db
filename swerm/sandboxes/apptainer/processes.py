"""A container's processes, as the host sees them.

The memory limit is kept by watching, since an ordinary user in a SLURM job has no control group to give to a sandbox.
"""

import os
import re
import signal
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

SECONDS_BETWEEN_LOOKS = 0.25
_PAGE = os.sysconf("SC_PAGE_SIZE")


def descendants(ancestor: int) -> list[int]:
    """Parents come before their children."""
    found = [ancestor]
    for pid in found:
        with suppress(OSError):  # It has ended.
            for thread in Path(f"/proc/{pid}/task").iterdir():
                found.extend(map(int, (thread / "children").read_bytes().split()))
    return found[1:]


def _resident(pid: int) -> int:
    """Quick to read, but it counts shared pages once for each process."""
    return int(Path(f"/proc/{pid}/statm").read_bytes().split()[1]) * _PAGE


def _own_share(pid: int) -> int:
    """Pages of files are left out, since the kernel can drop those."""
    try:
        summary = Path(f"/proc/{pid}/smaps_rollup").read_text()
    except PermissionError:  # A process can hide its maps.
        return _resident(pid)
    return 1024 * sum(map(int, re.findall(r"^(?:Pss_Anon|Pss_Shmem|SwapPss): +(\d+)", summary, re.M)))


def _measure(pids: list[int], size: Callable[[int], int]) -> dict[int, int]:
    sizes = {}
    for pid in pids:
        with suppress(OSError):
            sizes[pid] = size(pid)
    return sizes


def keep_within(limit: int, first_process: int) -> None:
    """Kills a container's largest process if together they hold more bytes than the limit, as the kernel would."""
    pids = descendants(first_process)
    if sum(_measure(pids, _resident).values()) <= limit:
        return
    shares = _measure(pids, _own_share)
    if sum(shares.values()) > limit:
        with suppress(OSError):
            os.kill(max(shares, key=shares.__getitem__), signal.SIGKILL)
