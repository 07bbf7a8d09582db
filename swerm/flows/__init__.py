"""Prefect flows. They are ordinary flows: call them, serve them, or use them as subflows of your own."""

import os

# A first start migrates the database, which can take longer than the default of 20 seconds.
os.environ.setdefault("PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS", "180")

from swerm.flows.recipes import ablation_flow, data_flow, recipe_flow

__all__ = ["ablation_flow", "data_flow", "recipe_flow"]
