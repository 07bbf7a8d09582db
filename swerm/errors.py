"""The two kinds of failure that are no bug of ours."""

from importlib.util import find_spec

EXTRAS = {"agent": ("minisweagent",), "ray": ("prefect_ray",), "train": ("torch", "transformers", "accelerate", "peft")}


class UserError(Exception):
    """Something that the user can mend. The message names the cause and the mend."""


class Outage(Exception):
    """An engine, registry, network or model failed. The work is tried again and never becomes a label."""


def require_extra(extra: str, purpose: str) -> None:
    if any(find_spec(module) is None for module in EXTRAS[extra]):
        raise UserError(f"{purpose} needs the `{extra}` extra. In swerm's checkout, run: pip install '.[{extra}]'")
