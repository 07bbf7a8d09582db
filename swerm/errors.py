"""The failures that are no bug of ours. Each carries its cause as a type or a field, so no code reads its words."""

from dataclasses import dataclass
from importlib.util import find_spec
from typing import Literal

EXTRAS = {
    "agent": ("minisweagent", "rattler"),
    "parsers": ("swebench",),
    "ray": ("prefect_ray",),
    "train": ("torch", "transformers", "accelerate", "peft"),
}

Cause = Literal["engine", "image", "network", "host", "model", "agent", "run", "unusable task", "patch"]
"""What is to blame when work gives no result. `run` is swerm's own run: it was stopped, or part of it failed."""


class UserError(Exception):
    """Something that the user can mend. The message names the cause and the mend."""


class BadLine(UserError):
    """One line of a JSON Lines file cannot be read. The message names the line."""


@dataclass(frozen=True, slots=True)
class Failure:
    """Why one piece of work gave no result. The rest of the work goes on."""

    cause: Cause
    detail: str

    def __str__(self) -> str:
        return self.detail if self.cause == "run" else f"{self.cause}: {self.detail}"

    @property
    def is_final(self) -> bool:
        """Whether another run would meet it again. Such a failure is reported, but does not fail a command."""
        return self.cause in ("unusable task", "patch")


class Outage(Exception):
    """An engine, registry, network or model failed. The work is tried again and never becomes a label."""

    def __init__(self, cause: Cause, detail: str) -> None:
        super().__init__(cause, detail)
        self.failure = Failure(cause, detail)

    def __str__(self) -> str:
        return str(self.failure)


def require_extra(extra: str, purpose: str) -> None:
    if any(find_spec(module) is None for module in EXTRAS[extra]):
        raise UserError(f"{purpose} needs the `{extra}` extra. In swerm's checkout, run: pip install '.[{extra}]'")
