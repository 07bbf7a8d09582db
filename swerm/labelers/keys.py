"""What a stored control, verdict or label depends on. Every setting counts unless it is listed here."""

from dataclasses import fields

from swerm.recipe import Labelling, Sandboxes
from swerm.records import Control, Task, fingerprint

VERSION = 3
"""Rises with any change to the grader that could alter a verdict."""

CANNOT_MATTER: dict[type, set[str]] = {
    Task: {"statement"},
    Labelling: {"workers"},
    # These say where an image comes from and how long it stays. Its digest says what it holds.
    Sandboxes: {"mirror", "disk_gb"},
}


def inputs_hash(task: Task, settings: Labelling, sandbox: Sandboxes) -> str:
    """A hash of all that a verdict depends on and that can be known with no engine at hand.

    A control stores it in the column `basis`.
    """
    values = {
        Task: {field.name: getattr(task, field.name) for field in fields(task)},
        Labelling: settings.model_dump(),
        Sandboxes: sandbox.model_dump(),
    }
    counted = [
        (kind.__name__, name, value)
        for kind, named in values.items()
        for name, value in sorted(named.items())
        if name not in CANNOT_MATTER[kind]
    ]
    return fingerprint(VERSION, *counted)


def conditions(inputs: str, platform: str, image_digest: str) -> str:
    """A hash of all that a verdict depends on, apart from the patch."""
    return fingerprint(inputs, platform, image_digest)


def conditions_of(control: Control) -> str:
    return conditions(control.basis, control.platform, control.image_digest)
