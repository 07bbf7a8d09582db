"""The memory limit, kept by watching. An ordinary user in a SLURM job has no control group to give to a sandbox."""

import os
import re
import signal
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

SECONDS_BETWEEN_LOOKS = 0.25
_PAGE = os.sysconf("SC_PAGE_SIZE")


def _resident(process: Path) -> int:
    """Quick to read, but it counts shared pages once for each process."""
    return int((process / "statm").read_text().split()[1]) * _PAGE


def _own_share(process: Path) -> int:
    """Pages of files are left out, since the kernel can drop those."""
    sizes = re.findall(r"^(?:Pss_Anon|Pss_Shmem|SwapPss): +(\d+)", (process / "smaps_rollup").read_text(), re.M)
    return 1024 * sum(map(int, sizes))


def _measure(processes: list[Path], size: Callable[[Path], int]) -> dict[Path, int]:
    sizes = {}
    for process in processes:
        with suppress(OSError):  # It has ended.
            sizes[process] = size(process)
    return sizes


def keep_within(limit: int, first_process: int) -> None:
    """Kills a container's largest process if together they hold more bytes than the limit, as the kernel would."""
    with suppress(OSError):  # The container has ended.
        table = Path(f"/proc/{first_process}/root/proc")
        processes = [entry for entry in table.iterdir() if entry.name.isdigit() and entry.name != "1"]
        if sum(_measure(processes, _resident).values()) <= limit:
            return
        shares = _measure(processes, _own_share)
        if sum(shares.values()) > limit:
            largest = os.open(max(shares, key=shares.__getitem__), os.O_DIRECTORY)
            try:
                signal.pidfd_send_signal(largest, signal.SIGKILL)
            finally:
                os.close(largest)
