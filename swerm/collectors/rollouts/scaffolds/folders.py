"""The user's own files of an agent: they give it its version, and must hold no key."""

import hashlib
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from swerm.collectors.rollouts.gateway.upstreams import key_of
from swerm.errors import UserError
from swerm.recipe import Policy

# These change while the agent stays the same.
_NOT_THE_AGENTS = {".git", "__pycache__"}
_NAME_OF_A_KEY = re.compile(r"(API_KEY|_TOKEN|SECRET_ACCESS_KEY)$")
_SHORTEST_KEY = 16


def folder_of(policy: Policy, what: str) -> Path:
    folder = Path(policy.scaffold_folder or "")
    if not (policy.scaffold_folder and folder.is_dir()):
        missing = f"{folder} is no folder" if policy.scaffold_folder else "it has no `scaffold_folder`"
        raise UserError(f"Policy {policy.name}: {missing}. `scaffold_folder` must name {what}.")
    return folder.resolve()


def files_under(folder: Path) -> Iterator[Path]:
    """Files and links, in a fixed order, without those of git and of Python's cache."""
    for path in sorted(folder.iterdir()):
        if path.is_symlink() or path.is_file():
            yield path
        elif path.is_dir() and path.name not in _NOT_THE_AGENTS:
            yield from files_under(path)


def _keys(policy: Policy) -> dict[str, bytes]:
    """The keys that this process holds, by the names of their variables."""
    keys = {name: value for name, value in os.environ.items() if _NAME_OF_A_KEY.search(name)}
    keys[policy.api_key_env or ""] = key_of(policy) or ""
    return {name: os.fsencode(value) for name, value in keys.items() if len(value) >= _SHORTEST_KEY}


def _content(path: Path) -> bytes:
    return os.fsencode(path.readlink()) if path.is_symlink() else path.read_bytes()


def _refuse_keys_in(name: str, content: bytes, keys: Mapping[str, bytes], policy: Policy) -> None:
    for variable, key in keys.items():
        if key in content:
            raise UserError(
                f"Policy {policy.name}: the value of {variable} is in its scaffold's {name}, which a sandbox "
                "would see. Remove it; the agent needs no key."
            )


def check_unversioned_files(policy: Policy, root: Path) -> None:
    """A mounted folder also shows the files that `files_under` leaves out. A remote in .git/config can hold a key."""
    keys = _keys(policy)
    for path in root.rglob("*"):
        name = path.relative_to(root)
        if _NOT_THE_AGENTS.intersection(name.parts) and path.is_file():
            _refuse_keys_in(str(name), _content(path), keys, policy)


def digest_of(policy: Policy, root: Path, files: Iterable[Path], settings: str) -> str:
    """A hash of an agent's files and settings. Raises UserError if any of them would bring a key into a sandbox."""
    keys = _keys(policy)
    digest = hashlib.sha256()

    def add(name: str, content: bytes) -> None:
        _refuse_keys_in(name, content, keys, policy)
        digest.update(os.fsencode(name) + b"\0" + hashlib.sha256(content).digest())

    add("settings", settings.encode())
    for path in files:
        add(str(path.relative_to(root)), _content(path))
    return digest.hexdigest()[:12]
