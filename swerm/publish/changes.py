"""Works out a push's commit. It replaces or deletes only what swerm pushed, and refuses where that is not enough."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from swerm.outputs import Content, Occupied, Work, kinds
from swerm.outputs.record import FORMAT, Record
from swerm.publish.card import POOL, merged_card
from swerm.publish.parts import File, Part
from swerm.publish.repository import Repository
from swerm.store.manifest import FILE

CARD = "README.md"
_LOADED = (".parquet", ".safetensors", ".index.json", "adapter_config.json")
"""Loaders take these up unasked, so a stray one would be mixed with what is pushed."""
_UNLISTED_SPLIT = re.compile(r"(data/)?(train|validation|test)\b.*\.(parquet|jsonl?|csv|arrow)(\.\w+)?")
"""Where the card lists no config, `load_dataset` takes such files as the default one."""


@dataclass
class Changes:
    send: dict[str, File] = field(default_factory=dict)
    delete: list[str] = field(default_factory=list)
    kept: list[str] = field(default_factory=list)
    """Files of the user's that stay in place of ours."""

    def put(self, repository: Repository, path: str, file: File) -> None:
        if not repository.has(path, file):
            self.send[path] = file


def plan_changes(repository: Repository, folder: Path, parts: list[Part], overwrite: bool) -> Changes:
    changes = Changes()
    for part in parts:
        _replace_part(changes, repository, part, overwrite)
    if repository.type == "dataset":
        configs = [part.folder for part in parts]
        dropped = []
        if POOL not in configs and _drop_pool(changes, repository, configs):
            dropped.append(POOL)
        card = merged_card(_card_to_extend(repository, folder), folder, repository.id, configs, dropped)
        changes.put(repository, CARD, File.of(card.encode()))
    return changes


def _ours(repository: Repository, part: Part, earlier: Work | None) -> set[str]:
    """The part's files in the repository that are still as swerm pushed them."""
    pushed = earlier.files if earlier else {}
    present = (name for name in repository.names_in(part) if name in pushed)
    return {name for name in present if repository.is_unchanged(part.path_of(name), pushed[name])}


def _replace_part(changes: Changes, repository: Repository, part: Part, overwrite: bool) -> None:
    earlier = repository.work_at(part)
    if part.kind is kinds.MODEL and earlier and earlier.key != part.key and not overwrite:
        raise Occupied(
            "other work",
            f"{repository.id} holds another model that swerm trained. "
            "Choose another repository, or give --overwrite to replace that model.",
        )
    ours, files = _ours(repository, part, earlier), dict(part.files)
    for name in repository.names_in(part):
        path = part.path_of(name)
        if name in ours or (name in files and repository.has(path, files[name])):
            continue
        if name in files and name in part.kind.editable:
            del files[name]
            changes.kept.append(path)
        elif name in files or (part.kind.may_write(name) and name.endswith(_LOADED)):
            raise Occupied(
                "user's file",
                f"{path} in {repository.id} is not as swerm pushed it, or swerm never did, so not even --overwrite "
                "replaces it. Move it on the Hub, or choose another repository.",
            )
    for name, file in files.items():
        changes.put(repository, part.path_of(name), file)
    _delete_stale_and_record(changes, repository, part, files, ours)


def _delete_stale_and_record(
    changes: Changes, repository: Repository, part: Part, files: dict[str, File], ours: set[str]
) -> None:
    """Deletes those of our earlier files that are not among `files`, and sends the record that lists `files`."""
    record_path = part.path_of(part.kind.record_name)
    is_recorded = record_path in repository.files
    # With no record, a name is the only evidence that a file is ours, so it stays unless it would do harm.
    stale = [name for name in sorted(ours - files.keys()) if is_recorded or name.endswith(_LOADED)]
    changes.delete += map(part.path_of, stale)
    is_new = any(path.startswith(part.path_of("")) for path in [*changes.send, *changes.delete])
    if is_new or is_recorded:  # A record alone is not worth a commit.
        contents: dict[str, Content | None] = {name: files[name].content for name in sorted(files)}
        record = Record(FORMAT, part.kind.name, Work(part.key, contents, part.details))
        changes.put(repository, record_path, File.of(record.encode()))


def _drop_pool(changes: Changes, repository: Repository, configs: list[str]) -> bool:
    """A pool goes when all the configs that it was pushed with are replaced by builds that have none."""
    part = Part(kinds.POOL, POOL)
    pool = repository.work_at(part)
    if pool is None:
        return False
    published = [path.removesuffix(f"/{FILE}") for path in repository.files if path.endswith(f"/{FILE}")]
    companions = pool.details.get("configs", published)
    if not companions or not set(companions) <= set(configs):
        return False
    names = _ours(repository, part, pool) | {part.kind.record_name}
    changes.delete += sorted(set(map(part.path_of, names)) & repository.files.keys())
    return True


def _card_to_extend(repository: Repository, folder: Path) -> str:
    published = repository.download(CARD).read_text("utf-8") if CARD in repository.files else None
    unlisted = [path for path in repository.files if _UNLISTED_SPLIT.fullmatch(path)]
    if unlisted and not re.search(r"^configs:", published or "", re.M):
        raise Occupied(
            "user's file",
            f"{repository.id} holds a data set that swerm did not push ({unlisted[0]}), and a list of swerm's configs "
            "would hide it from load_dataset. List it under `configs` in the card, or choose another repository.",
        )
    if published is not None:
        return published
    return (folder / CARD).read_text("utf-8") if (folder / CARD).exists() else ""
