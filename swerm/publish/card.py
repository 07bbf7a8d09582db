"""The data set's card. Each config owns an entry in the header and a marked section; all else is the user's."""

import re
from pathlib import Path
from typing import Any

import yaml
from jinja2 import Environment

from swerm import prompt
from swerm.errors import UserError
from swerm.manifest import FILE, Manifest, load_manifest
from swerm.store import MARKER

POOL = "pool"
LICENCES = {"rebench": "CC-BY-4.0", "smith": "MIT", "gym": "MIT"}
_POOL_TEXT = (
    "## `pool`\n\nEvery labelled trajectory before any filter, with `resolved` and `label_origin`. `messages` is JSON "
    "text. To make other splits from it, for any tokenizer or window:\n\n"
    "```sh\nswerm build --store {location} --tokenizer MODEL --out DIR\n```"
)


def _describe(manifest: Manifest, location: str) -> str:
    environment = Environment(trim_blocks=True)
    environment.filters["n"] = "{:,}".format
    environment.filters["cell"] = lambda text: re.sub(r"[^\w ./@:+-]", lambda found: f"&#{ord(found[0])};", text)
    licences = {
        source: next((licence for word, licence in LICENCES.items() if word in source.lower()), "see its publisher")
        for source in sorted({count["source"] for count in manifest.counts})
    }
    tokenizer = Path(manifest.tokenizer).name if Path(manifest.tokenizer).is_absolute() else manifest.tokenizer
    return environment.from_string(Path(__file__).with_name("card.md.jinja").read_text()).render(
        m=manifest, location=location, tokenizer=tokenizer, licences=licences, system=prompt.SYSTEM, user=prompt.USER
    )


def configs_in(folder: Path) -> list[str]:
    found = [*folder.glob(f"*/{FILE}"), *folder.glob(f"{POOL}/{MARKER}")]
    return sorted(path.parent.name for path in found if not path.parent.name.startswith("."))


def _split_card(card: str) -> tuple[dict[str, Any], str]:
    found = re.match(r"\s*---\r?\n(.*?)\r?\n---(?:\r?\n|$)", card, re.S)
    try:
        return (yaml.safe_load(found[1]) or {}, card[found.end() :]) if found else ({}, card)
    except yaml.YAMLError as error:
        raise UserError(f"The header of the data set's README.md is not YAML. Mend it first: {error}") from None


def merged_card(card: str, folder: Path, location: str) -> str:
    """`card` with the configs of `folder` written into it."""
    header, body = _split_card(card)
    entries = {entry["config_name"]: entry for entry in header.get("configs") or []}
    body = body.strip() or "# Trajectories for a software engineering reward model"
    for name in configs_in(folder):
        if name == POOL:
            files, text = {"train": f"{POOL}/trajectories/*.parquet"}, _POOL_TEXT.format(location=location)
        else:
            manifest = load_manifest(folder / name / FILE)
            files, text = (
                {split: f"{name}/{split}-*.parquet" for split in manifest.splits},
                _describe(manifest, location),
            )
        data_files = [{"split": split, "path": path} for split, path in files.items()]
        entries[name] = entries.get(name, {}) | {"config_name": name, "data_files": data_files}
        start, end = f"<!-- swerm:{name} -->", f"<!-- /swerm:{name} -->"
        before, _, rest = body.partition(start)
        body = f"{before.rstrip()}\n\n{start}\n{text}\n{end}{rest.partition(end)[2]}"
    # datasets takes a config that is named "default" as the default, and refuses two.
    chosen = "default" if "default" in entries else next((n for n, e in entries.items() if e.get("default")), None)
    chosen = chosen or min(entries, key=lambda name: name == POOL)
    header["configs"] = [
        {key: value for key, value in entry.items() if key != "default"} | ({"default": True} if name == chosen else {})
        for name, entry in entries.items()
    ]
    return f"---\n{yaml.safe_dump(header, sort_keys=False, allow_unicode=True)}---\n\n{body.strip()}\n"
