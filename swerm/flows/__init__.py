"""Prefect flows. They are ordinary flows: call them, serve them, or use them as subflows of your own."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from swerm.flows.recipes import ablation_flow, data_flow, recipe_flow

__all__ = ["ablation_flow", "data_flow", "recipe_flow"]


def __getattr__(name: str) -> Any:
    """The flows are imported on first use, so that a flow's worker process does not wait for Prefect to load."""
    if name in __all__:
        return getattr(import_module("swerm.flows.recipes"), name)
    raise AttributeError(f"module 'swerm.flows' has no attribute {name!r}")
