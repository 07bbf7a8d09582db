"""The data set's card. Each config owns an entry in the header and a marked section; all else is the user's."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

import yaml
from jinja2 import Environment

from swerm import prompt
from swerm.errors import UserError
from swerm.outputs import kinds
from swerm.store import MARKER
from swerm.store.manifest import FILE, FLAGGED, SPLITS, Manifest, load_manifest, without_local_paths

POOL = "pool"
_POOL_FILES = f"{POOL}/trajectories/*.parquet"
_POOL_TEXT = (
    "## `pool`\n\nEvery labelled trajectory before any filter, with `resolved` and `label_origin`. `messages` is JSON "
    "text. To make other splits from it, for any tokenizer or window:\n\n"
    "```sh\nswerm build --store {location} --tokenizer MODEL --out DIR\n```"
)


def _describe(manifest: Manifest, location: str) -> str:
    environment = Environment(trim_blocks=True)
    environment.filters["n"] = "{:,}".format
    environment.filters["cell"] = lambda text: re.sub(r"[^\w ./@:+-]", lambda found: f"&#{ord(found[0])};", text)
    template = environment.from_string(Path(__file__).with_name("card.md.jinja").read_text("utf-8"))
    return template.render(m=manifest, location=location, system=prompt.SYSTEM, user=prompt.USER, flagged=FLAGGED)


def _has_shards(folder: Path) -> bool:
    is_recorded = (folder / kinds.SHARDS.record_name).exists()
    return is_recorded or (any(folder.glob("*.parquet")) and kinds.SHARDS.recognise(folder) is not None)


def configs_in(folder: Path) -> list[str]:
    """A folder of the user's can hold a `manifest.json` too: their own, or a copy of ours that they keep."""
    found = [path for path in folder.glob(f"*/{FILE}") if _has_shards(path.parent)]
    found += folder.glob(f"{POOL}/{MARKER}")
    return sorted(path.parent.name for path in found if not path.parent.name.startswith("."))


def _split_card(card: str) -> tuple[dict[str, Any], str]:
    found = re.match(r"\s*---\r?\n(.*?)\r?\n---(?:\r?\n|$)", card, re.S)
    if not found:
        return {}, card
    try:
        header = yaml.safe_load(found[1]) or {}
    except yaml.YAMLError as error:
        raise UserError(f"The header of the data set's README.md is not YAML. Mend it first: {error}") from None
    if not isinstance(header, dict):
        raise UserError("The header of the data set's README.md holds no keys and values. Mend it first.")
    return header, card[found.end() :]


def _markers(name: str) -> tuple[str, str]:
    return f"<!-- swerm:{name} -->", f"<!-- /swerm:{name} -->"


def _entries(header: dict[str, Any]) -> dict[str, dict[str, Any]]:
    configs = header.get("configs") or []
    if not isinstance(configs, list) or not all(isinstance(e, dict) and "config_name" in e for e in configs):
        raise UserError("In the header of the data set's README.md, each entry of `configs` needs a `config_name`.")
    return {entry["config_name"]: entry for entry in configs}


def _is_ours(name: str, entry: dict[str, Any], body: str) -> bool:
    """An entry of the header is ours if its section is in the card, or if it names only our shards."""
    files = entry.get("data_files") or []
    paths = [file.get("path") if isinstance(file, dict) else file for file in files]
    our_paths = [f"{name}/{split}-*.parquet" for split in SPLITS] + [_POOL_FILES]
    names_our_shards = "data_dir" not in entry and all(path in our_paths for path in paths)
    return _markers(name)[0] in body or names_our_shards


def check_card(card: str, configs: Collection[str]) -> None:
    """Raises UserError if the card cannot take these configs without a loss to the user."""
    header, body = _split_card(card)
    for name, entry in _entries(header).items():
        if name in configs and not _is_ours(name, entry, body):
            raise UserError(
                f"The data set's README.md has a config `{name}` that swerm did not write. "
                "Give this one another `name` under [mix], or choose another place."
            )


def _with_section(body: str, name: str, text: str | None) -> str:
    """Replaces a config's section, or with None removes it."""
    start, end = _markers(name)
    before, _, rest = body.partition(start)
    after = rest.partition(end)[2] if end in rest else rest
    section = "" if text is None else f"\n\n{start}\n{text}\n{end}"
    return before.rstrip() + section + after


def _with_default(entries: dict[str, dict[str, Any]], body: str) -> list[dict[str, Any]]:
    """datasets takes a config that is named "default" as the default, and refuses two."""
    marked = next((name for name, entry in entries.items() if entry.get("default")), None)
    if marked is not None and not _is_ours(marked, entries[marked], body):
        if "default" in entries and marked != "default":
            raise UserError(
                f"The data set's README.md makes `{marked}` the default config, and datasets refuses a second one "
                "that is named `default`. Give this one another `name` under [mix]."
            )
        return list(entries.values())
    pool_last = sorted(entries, key=lambda name: name == POOL)
    chosen = "default" if "default" in entries else marked or next(iter(pool_last), None)
    unmarked = {name: {key: entry[key] for key in entry if key != "default"} for name, entry in entries.items()}
    return [entry | ({"default": True} if name == chosen else {}) for name, entry in unmarked.items()]


def merged_card(
    card: str, folder: Path, location: str, configs: list[str] | None = None, dropped: Collection[str] | None = None
) -> str:
    """`card` with these configs of `folder` written into it, and without ours of the `dropped` names.

    By default it gets all the folder's configs, and loses the pool if that is not among them.
    """
    configs = configs_in(folder) if configs is None else configs
    dropped = {POOL} - set(configs) if dropped is None else dropped
    check_card(card, configs)
    header, body = _split_card(card)
    entries = _entries(header)
    body = body.strip() or "# Trajectories for a software engineering reward model"
    for name in dropped:
        if name in entries and _is_ours(name, entries[name], body):
            del entries[name]
        body = _with_section(body, name, None)
    for name in configs:
        if name == POOL:
            files = {"train": _POOL_FILES}
            text = _POOL_TEXT.format(location=location)
        else:
            manifest = without_local_paths(load_manifest(folder / name / FILE))
            files = {split: f"{name}/{split}-*.parquet" for split in manifest.splits}
            text = _describe(manifest, location)
        data_files = [{"split": split, "path": path} for split, path in files.items()]
        entries[name] = entries.get(name, {}) | {"config_name": name, "data_files": data_files}
        body = _with_section(body, name, text)
    header["configs"] = _with_default(entries, body)
    return f"---\n{yaml.safe_dump(header, sort_keys=False, allow_unicode=True)}---\n\n{body.strip()}\n"
