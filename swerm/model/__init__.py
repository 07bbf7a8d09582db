"""Loading a model, and the one forward pass. This module holds what a saved model records, and needs no torch."""

import json
import math
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from swerm.errors import UserError
from swerm.support.hub import local_folder

FORMAT = 1
META_FILE = "swerm.json"
UNCALIBRATED = (1.0, 0.0)


@dataclass(frozen=True)
class ModelInfo:
    renderer: int
    label_ids: tuple[int, int]
    """The tokens of YES and NO."""
    window: int
    calibration: tuple[float, float] = UNCALIBRATED
    """The slope and offset that are applied to the difference of the two logits."""
    training: str = ""
    """A hash of the data and settings."""
    trained_on: tuple[str, ...] = ()
    """Lower-case task ids, with those of the model that it was trained from."""
    format: int = FORMAT
    chat_format: int = 1
    """How the chat template was applied. A model that does not say was trained in the first format."""
    probe_margins: tuple[float, ...] = ()
    """Its margins on fixed prompts, by which a server that runs it is known."""
    base_weights: str = ""
    """For adapters on a local base: a hash of the weights that they were trained on."""

    @property
    def is_calibrated(self) -> bool:
        return self.calibration != UNCALIBRATED

    def encode(self) -> str:
        return json.dumps(asdict(self), indent=1)


def read_info(folder: Path) -> ModelInfo | None:
    import msgspec  # The training step imports this package, and must run where only torch's stack is installed.

    path = folder / META_FILE
    if not path.exists():
        return None
    try:
        values = json.loads(path.read_bytes())
        if values["format"] > FORMAT:
            raise UserError(f"{folder} has a newer format than this swerm reads. Upgrade swerm.")
        info = msgspec.convert(values, ModelInfo)
        if not all(map(math.isfinite, info.calibration)):
            raise ValueError("its calibration is not a number")
    except (ValueError, LookupError, TypeError) as error:
        raise UserError(f"{path} is damaged ({error}). Restore it from a backup.") from None
    return info


def text_config(folder: Path) -> dict[str, Any]:
    """The configuration of the language model in a folder. It is empty if there is none."""
    path = folder / "config.json"
    try:
        config = dict(json.loads(path.read_bytes())) if path.exists() else {}
        return config | dict(config.get("text_config") or {})
    except (ValueError, TypeError) as error:
        raise UserError(f"{path} is damaged ({error}). Restore it from a backup.") from None


def native_window(folder: Path) -> int | None:
    config = text_config(folder)
    window: int | None = config.get("max_position_embeddings", config.get("n_positions"))
    return window


def window_of(model: str) -> int | None:
    """The native window of a model that is given as a folder or a Hub id."""
    return native_window(local_folder(model, ["config.json"]))
