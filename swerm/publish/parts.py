"""What a push sends: the files of the last build or training, and nothing else that lies in the folder."""

import hashlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from swerm.errors import UserError
from swerm.model.files import published_files
from swerm.outputs import Content, finished_work, kinds
from swerm.outputs.kinds import Kind
from swerm.publish.card import POOL, configs_in
from swerm.store.manifest import FILE, load_manifest, without_local_paths


@dataclass(frozen=True)
class File:
    source: Path | bytes
    content: Content

    @classmethod
    def of(cls, source: Path | bytes) -> "File":
        if isinstance(source, Path):
            return cls(source, Content.of(source))
        return cls(source, Content(len(source), hashlib.sha256(source).hexdigest()))

    def read(self) -> bytes:
        return self.source.read_bytes() if isinstance(self.source, Path) else self.source


@dataclass(frozen=True)
class Part:
    """One output in a repository: a model, a config's shards, or the pool."""

    kind: Kind
    folder: str
    """Its folder in the repository, which is empty for a model."""
    key: str = ""
    files: dict[str, File] = field(default_factory=dict)
    details: dict[str, Any] = field(default_factory=dict)

    def path_of(self, name: str) -> str:
        return f"{self.folder}/{name}" if self.folder else name


def parts_of(folder: Path) -> list[Part]:
    if not folder.is_dir():
        raise UserError(f"{folder} is not a folder. Name one that `swerm build` or `swerm train` wrote.")
    names = configs_in(folder)
    model = None if names else finished_work(folder, kinds.MODEL)
    if names:
        configs = [name for name in names if name != POOL]
        parts = [_shards(folder / name) for name in configs]
        last_build = finished_work(folder, kinds.DATASET)
        pool_is_current = last_build is None or last_build.details.get("pool")
        if POOL in names and pool_is_current:
            key, files = _as_built(folder / POOL, kinds.POOL)
            parts.append(Part(kinds.POOL, POOL, key, files, {"configs": configs}))
        if parts:
            return parts
    if model:
        files = {name: File.of(source) for name, source in published_files(folder).items()}
        return [Part(kinds.MODEL, "", model.key, files)]
    raise UserError(f"{folder} is neither a built data set nor a trained model. Run `swerm build` or `swerm train`.")


def _as_built(folder: Path, kind: Kind) -> tuple[str, dict[str, File]]:
    work = finished_work(folder, kind)
    if work is None:
        raise UserError(f"{folder} is not a finished build. Run `swerm build` again, or move that folder away.")
    files = {}
    for name, built in work.files.items():
        path = folder / name
        file = File.of(path) if path.is_file() else None
        has_recorded_hash = built and built.sha256
        if file is None or (has_recorded_hash and built != file.content):
            raise UserError(f"{path} is not as swerm built it. Delete that file, and run `swerm build` again.")
        files[name] = file
    return work.key, files


def _shards(folder: Path) -> Part:
    key, files = _as_built(folder, kinds.SHARDS)
    manifest = load_manifest(folder / FILE)
    public = without_local_paths(manifest)
    if public.counts != manifest.counts:
        raise UserError(
            f"The rows of {folder} name a policy or a source by a local path, which must not be published. "
            "Run `swerm build` again."
        )
    if public != manifest:
        files[FILE] = File.of(public.encode())
    return Part(kinds.SHARDS, folder.name, key, files)
