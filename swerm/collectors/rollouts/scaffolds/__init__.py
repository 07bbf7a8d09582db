"""The agents' programs. A kind is a class of base.Scaffold in a file of its own, and a line in KINDS."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING

from swerm.errors import UserError
from swerm.recipe import Policy
from swerm.records import fingerprint

if TYPE_CHECKING:  # Planning needs only a policy's identity, and should not wait for the gateway's imports.
    from swerm.collectors.rollouts.scaffolds.base import Scaffold

DEFAULT = "mini-swe-agent"

# A kind is imported only when a recipe uses it.
KINDS = {
    "mini-swe-agent": "mini:MiniSweAgent",
    "openhands": "openhands:OpenHands",
    "swe-agent": "swe_agent:SweAgent",
    "command": "command:Command",
}


def scaffold_of(policy: Policy) -> "Scaffold":
    """A policy with a command may give its scaffold any name that no other kind has."""
    kind = "command" if policy.scaffold not in KINDS and policy.scaffold_command else policy.scaffold
    if kind not in KINDS:
        raise UserError(
            f"Policy {policy.name}: there is no scaffold {policy.scaffold}. "
            f"Name one of {', '.join(KINDS)}, or give its `scaffold_command`."
        )
    scaffold: Scaffold = resolve_name(f"{__name__}.{KINDS[kind]}")(policy)
    return scaffold


def identity_of(policy: Policy) -> str:
    """What makes a policy's rollouts interchangeable. The default scaffold adds nothing, so its slots are stable."""
    if policy.scaffold == DEFAULT:
        return policy.fingerprint
    return fingerprint(policy.fingerprint, policy.scaffold, policy.scaffold_version or scaffold_of(policy).version)


def pinned(policy: Policy) -> Policy:
    """The policy with the version that its scaffold has now, so that a change during a run is noticed."""
    if policy.scaffold == DEFAULT or policy.scaffold_version:
        return policy
    return policy.model_copy(update={"scaffold_version": scaffold_of(policy).version})
