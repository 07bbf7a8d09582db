"""The file of a combined verifier. It is plain JSON, so loading one runs no code."""

from dataclasses import dataclass
from pathlib import Path

import msgspec

from swerm.errors import UserError
from swerm.support.files import BOM
from swerm.verifiers import agreement
from swerm.verifiers.combined import features
from swerm.verifiers.combined.regression import Regression

KIND = "swerm combined verifier"
VERSIONS = (agreement.VERSION, features.VERSION)
MAX_BYTES = 64 << 20


@dataclass(frozen=True)
class FittedTable:
    name: str
    verifier: str
    """The fingerprint that its lines carry, or "" for another program's table."""


@dataclass(frozen=True)
class Saved:
    kind: str
    versions: tuple[int, int]
    """Of agreement and of the features. The weights mean nothing under others."""
    features: list[str]
    regression: Regression
    tables: list[FittedTable]
    trained_on: list[str]

    def encode(self) -> bytes:
        return msgspec.json.format(msgspec.json.encode(self)) + b"\n"


def read_saved(path: Path) -> Saved:
    mend = "Give the file that `swerm fit` wrote, or the folder of a language model."
    if path.stat().st_size > MAX_BYTES:
        raise UserError(f"{path} is too large to be a combined verifier. {mend}")
    try:
        saved = msgspec.json.decode(path.read_bytes().removeprefix(BOM), type=Saved)
    except ValueError as error:
        raise UserError(f"{path} is not a combined verifier, or is damaged ({error}). {mend}") from None
    if saved.kind != KIND or saved.versions != VERSIONS:
        raise UserError(f"{path} was fitted on other features than this swerm has. Run `swerm fit` again.")
    regression = saved.regression
    sizes = {len(values) for values in (regression.means, regression.scales, regression.weights)}
    names = features.feature_names(len(saved.tables))
    if saved.features != names or sizes != {len(names)} or min(regression.scales) <= 0:
        raise UserError(f"{path} is damaged: its weights do not fit its features. Run `swerm fit` again.")
    return saved
