"""The models that a server lists, and which of them is the one that the user named."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any, Self

from swerm.errors import UserError
from swerm.support.hub import hub_id

_IN_HUB_CACHE = re.compile(r"models--[^/]*--([^/]+)/snapshots/")


@dataclass(frozen=True)
class Listed:
    name: str
    path: str | None = None
    """Where the server loaded it from."""
    is_adapter: bool = False
    card: dict[str, Any] = field(default_factory=dict)
    """All that the server says of it."""

    @classmethod
    def from_card(cls, card: dict[str, Any]) -> Self:
        return cls(str(card["id"]), card.get("root"), bool(card.get("parent")), card)

    def is_named_like(self, model: str) -> bool:
        """The server may be on another machine, so only the last parts of the two locations are compared."""
        ours = {_short_name(model)}
        on_hub = hub_id(model)
        ours.add(_short_name(on_hub["repo"] if on_hub else str(Path(model).resolve())))
        return any(_short_name(str(theirs)) in ours for theirs in (self.name, self.path) if theirs)


def _short_name(location: str) -> str:
    cached = _IN_HUB_CACHE.search(location)
    name = cached[1] if cached else PurePosixPath(location).name
    return name.lower().removesuffix(".gguf")


def chosen_by_user() -> str:
    return os.environ.get("SWERM_SERVED_MODEL", "")


def choose(listed: Sequence[Listed], model: str, is_adapter: bool, endpoint: str) -> Listed:
    """The one in SWERM_SERVED_MODEL, or else the likeliest to be `model`. Whether it is that is checked later."""
    chosen = chosen_by_user()
    if chosen or not listed:
        return next((one for one in listed if one.name == chosen), Listed(chosen or model))
    # With LoRA, a server lists the base too.
    candidates = [one for one in listed if one.is_adapter == is_adapter] or list(listed)
    exact = [one for one in candidates if model in (one.name, one.path)]
    best = exact or [one for one in candidates if one.is_named_like(model)] or candidates
    if len(best) > 1 and not _are_aliases(best):
        names = ", ".join(one.name for one in listed[:20])
        raise UserError(f"{endpoint} serves {names}. Name one in SWERM_SERVED_MODEL.")
    return best[0]


def _are_aliases(models: Sequence[Listed]) -> bool:
    return all(one.path and one.path == models[0].path for one in models)
