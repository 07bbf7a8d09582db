"""The rule that unknown is not failure. It stands apart from the index so that a first import need not load polars."""

from typing import Any


def may_stand(verdict: Any, had_chance: Any) -> Any:
    """Whether a verdict can be a label: a success always, and a failure only if the agent had its chance.

    It takes truth values, or columns of them.
    """
    return verdict | had_chance
