"""Each container and snapshot is labelled with the process that made it, so that a later run can clear up after it."""

import os
import socket
import sys
from pathlib import Path

OWNER = "swerm.owner"


def machine() -> str:
    """Process ids mean the same only within one host and one namespace."""
    namespace = Path("/proc/self/ns/pid").stat().st_ino if sys.platform == "linux" else 0
    return f"{socket.gethostname()}/{namespace}"


def this_process() -> str:
    return f"{machine()}:{os.getpid()}"


def is_dead(owner: str) -> bool:
    """An owner on another machine counts as alive, since we cannot tell."""
    its_machine, _, pid = owner.rpartition(":")
    if its_machine != machine():
        return False
    try:
        os.kill(int(pid), 0)
    except ProcessLookupError:
        return True
    except PermissionError:
        pass
    return False
