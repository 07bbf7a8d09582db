"""Finds a manifest's tokenizer again. A manifest can be published, so it holds only the name of a local one.

The path is kept in the user's cache, under the tokenizer's fingerprint.
"""

import os
from contextlib import suppress
from pathlib import Path

from swerm.errors import UserError
from swerm.prompt.tokens import Tokenizer
from swerm.store.manifest import Manifest
from swerm.support.cache import cache_folder
from swerm.support.files import write_whole


def _note(counter: str) -> Path:
    return cache_folder() / "tokenizers" / Path(counter).name


def remember(tokenizer: Tokenizer) -> None:
    if Path(tokenizer.name).exists():
        with suppress(OSError):  # A read-only home must not stop a build. `--tokenizer` then says where it is.
            write_whole(_note(tokenizer.fingerprint), os.fsencode(Path(tokenizer.name).absolute()))


def tokenizer_of(manifest: Manifest, manifest_path: Path) -> Tokenizer:
    """The one that was remembered, one of its name in a folder above the manifest, or else the name as it stands."""
    places = [folder / manifest.tokenizer for folder in manifest_path.absolute().parents]
    with suppress(OSError):
        places.insert(0, Path(os.fsdecode(_note(manifest.counter).read_bytes())))
    for place in filter(Path.exists, dict.fromkeys(places)):
        with suppress(UserError):
            tokenizer = Tokenizer.as_counted(str(place), manifest.counter, manifest.renderer)
            if tokenizer.fingerprint == manifest.counter:
                return tokenizer
    try:
        return Tokenizer.as_counted(manifest.tokenizer, manifest.counter, manifest.renderer)
    except UserError as error:
        raise UserError(f"The manifest's tokenizer is not here; name it with --tokenizer. {error}") from None
