"""Build SWE-RM, a reward model for coding agents: collect, label, mix, publish, train, evaluate."""

import os
from importlib import import_module
from importlib.util import find_spec
from typing import Any

__version__ = "0.1.0"

# Dependencies read these when they are imported. They turn off telemetry, banners and downloads at import.
for _name, _value in {
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "MSWEA_SILENT_STARTUP": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
}.items():
    os.environ.setdefault(_name, _value)

_EXPORTS = {
    "Message": "records",
    "ToolCall": "records",
    "Trajectory": "records",
    "RewardModel": "verifiers.reward_model",
    "Store": "store",
    "load_recipe": "recipe",
    "read_store": "store.selection",
}


def __getattr__(name: str) -> Any:
    """Exported names and submodules are imported on first use, so that `import swerm` is instant."""
    if name in _EXPORTS:
        return getattr(import_module(f"swerm.{_EXPORTS[name]}"), name)
    if name.isidentifier() and not name.startswith("_") and find_spec(f"swerm.{name}"):
        return import_module(f"swerm.{name}")
    raise AttributeError(f"module 'swerm' has no attribute {name!r}")
