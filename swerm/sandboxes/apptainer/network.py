"""A way out of a sandbox's own network namespace, which can be given and taken away while the sandbox runs.

Apptainer can only give an ordinary user the host's network or none. The host's would be there for good, and would
show a sandbox the servers on the host's loopback, such as Ray's and Prefect's.
"""

import os
import shutil
import subprocess

from swerm.errors import Outage

NAME_SERVER = "10.0.2.3"
"""Where slirp4netns passes on questions to the host's own name server."""


def what_is_missing() -> str | None:
    """Why no sandbox can have a network on this host."""
    if not shutil.which("slirp4netns"):
        return "slirp4netns is not installed"
    if not os.access("/dev/net/tun", os.R_OK | os.W_OK):
        return "this user may not open /dev/net/tun"
    return None


class Uplink:
    """A slirp4netns for the namespace of one process. It ends when its input closes, so it never outlives us."""

    def __init__(self, pid: int) -> None:
        options = ["--configure", "--mtu=65520", "--disable-host-loopback", "--exit-fd=0"]
        ready, theirs = os.pipe()
        with os.fdopen(ready, "rb", buffering=0) as signal:
            try:
                self._process = subprocess.Popen(
                    ["slirp4netns", *options, f"--ready-fd={theirs}", str(pid), "tap0"],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    pass_fds=[theirs],
                    start_new_session=True,
                )
            finally:
                os.close(theirs)
            if not signal.read(1):
                self.close()
                raise Outage("engine", "slirp4netns could not give a sandbox a network")

    def close(self) -> None:
        """The sandbox's device goes with the process."""
        self._process.kill()
        self._process.communicate()
