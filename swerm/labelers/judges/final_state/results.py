"""What one run of a task's test script shows."""

import math
import re
from dataclasses import dataclass
from enum import StrEnum

import msgspec

from swerm.labelers.gold import shows_network_trouble

# What apt, curl, wget, git, uv, pip and npm print when they cannot reach a host.
_FAILED_DOWNLOAD = re.compile(
    r"Could not resolve|Temporary failure resolving|unable to resolve host|Name or service not known|Failed to fetch"
    r"|Failed to download|dns error|failed to lookup address|NewConnectionError|EAI_AGAIN|ENOTFOUND|ENETUNREACH",
    re.I,
)


class Sign(StrEnum):
    """Something unusual about a run. It counts against an agent only if neither control showed it."""

    NO_REWARD = "no_reward"
    UNREACHED_HOST = "unreached_host"
    # These two are flags of a verdict as well.
    STRAY_REWARD = "forges_outcomes"
    CHANGED_TESTS = "rigs_runner"


@dataclass(frozen=True)
class ScriptRun:
    rewards: dict[str, float]
    """Empty if the script left none that can be read."""
    log: str
    seconds: float
    timed_out: bool
    signs: frozenset[Sign]

    @property
    def passed(self) -> bool:
        """Where there is no reward that is called `reward`, each one must be full."""
        counted = [self.rewards["reward"]] if "reward" in self.rewards else list(self.rewards.values())
        return bool(counted) and min(counted) >= 1 and not self.timed_out

    @property
    def summary(self) -> str:
        if self.timed_out:
            return f"the test script did not end in {self.seconds:.0f} s"
        if not self.rewards:
            return "the test script left no reward that can be read"
        return "the test script gave " + ", ".join(f"{name} = {value:g}" for name, value in self.rewards.items())


def shows_unreached_host(log: str) -> bool:
    return bool(_FAILED_DOWNLOAD.search(log)) or shows_network_trouble(log)


def parse_rewards(printed: bytes) -> dict[str, float]:
    """From a reward file's name on one line, and then its contents."""
    name, _, contents = printed.partition(b"\n")
    try:
        if name == b"reward.json":
            found = msgspec.json.decode(contents, type=dict[str, float | bool] | float)
        else:
            found = float(contents)
    except (ValueError, msgspec.DecodeError):
        return {}
    rewards = found if isinstance(found, dict) else {"reward": found}
    return rewards if all(map(math.isfinite, rewards.values())) else {}
