"""Public names for things that a user gave as local paths, such as a tokenizer or a checkpoint used as a policy."""

import json
import os
import re
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import Any

from swerm.records import fingerprint
from swerm.support.masking import mask_name

# A path starts the text or a word, or follows a provider, as in `hosted_vllm//data/model`. An address is no path.
_PATH_START = r"""(?:file://|(?<![^\s=('"`,])|(?<=\w/)(?=/)|(?<=\w:)(?!//))(?:~\w*/|\.\.?/|/(?=[\w.])|[A-Za-z]:[\\/])"""
_PATH_TO_THE_END = re.compile(f"{_PATH_START}.*", re.DOTALL)
_PATH_IN_TEXT = re.compile(rf"""{_PATH_START}[^\s'"`,)]*""")
_HUB_CACHE = re.compile(r"(?:models|datasets)--([\w.-]+?)--([\w.-]+)/snapshots/")


def _last_part(path: str) -> str:
    """A folder in the Hub's cache is known by its repository."""
    cached = _HUB_CACHE.search(path)
    if cached:
        return f"{cached[1]}/{cached[2]}"
    return re.split(r"[/\\]", path.rstrip("/\\"))[-1]


@lru_cache(maxsize=1 << 18)  # Shuffled rows come back to each task, so it must hold all their ids.
def public_name(name: str) -> str:
    """A name of a policy, source or run. A path becomes its last part and a hash, so that two paths stay two names."""
    name = mask_name(name)
    return _PATH_TO_THE_END.sub(lambda path: f"{_last_part(path[0])}-{fingerprint(path[0])[:6]}", name)


def public_location(location: str) -> str:
    """A Hub id as it is, and a local file or folder by its name alone."""
    path = Path(location)
    if path.is_absolute() or path.exists():
        return _last_part(os.path.normpath(path.absolute()))
    return _PATH_TO_THE_END.sub(lambda found: _last_part(found[0]), location)


@lru_cache(maxsize=4096)
def public_text(text: str) -> str:
    """A message with each path cut down to its last part."""
    return _PATH_IN_TEXT.sub(lambda path: _last_part(path[0]), mask_name(text))


def public_values(value: Any) -> Any:
    """Plain values with a public name for each string, keys included."""
    if isinstance(value, dict):
        return {public_name(key): public_values(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [public_values(item) for item in value]
    return public_name(value) if isinstance(value, str) else value


def public_sampling(sampling: str) -> str:
    """A rollout's settings, which are JSON text and name its model."""
    try:
        values = json.loads(sampling)
    except ValueError:
        return public_text(sampling)
    public = public_values(values)
    return sampling if public == values else json.dumps(public)


PUBLIC_COLUMNS: dict[str, Callable[[str], str]] = {
    **dict.fromkeys(["instance_id", "repo", "source", "policy", "run", "slot"], public_name),
    **dict.fromkeys(["scaffold", "scaffold_version"], public_name),
    **dict.fromkeys(["exit_status", "cut_short", "unusable"], public_text),
    "sampling": public_sampling,
}
"""The columns that can hold a local path, and how each is published."""
