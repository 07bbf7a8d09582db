"""Streams the rows of a built data set from a folder or the Hub, one shard at a time."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq

from swerm.errors import UserError
from swerm.hub import hub_id, local_folder
from swerm.manifest import FILE, load_manifest
from swerm.tokens import Tokenizer

Row = dict[str, Any]
CHECKED_ROWS = 16


class Dataset:
    def __init__(self, location: str) -> None:
        self.location, self._hub = location, None
        if name := hub_id(location):
            config = name["part"] or "default"
            snapshot = local_folder(location, [f"{config}/{FILE}"], "dataset")
            self._hub, self._folder = f"{name['repo']}@{snapshot.name}", snapshot / config  # Pinned to one commit.
        else:
            inside = sorted(Path(location).glob(f"*/{FILE}"), key=lambda path: path.parent.name != "default")
            self._folder = (
                inside[0].parent if len(inside) == 1 or Path(location, "default").is_dir() else Path(location)
            )
        if not (self._folder / FILE).exists():
            raise UserError(
                f"{location} is not one config of a built data set. Run `swerm build`, and name its folder."
            )
        self.manifest = load_manifest(self._folder / FILE)

    def size(self, split: str) -> int:
        return len(self.manifest.splits.get(split, ()))

    def rows(self, split: str, start: int = 0, columns: list[str] | None = None) -> Iterator[Row]:
        seen = 0
        for number in itertools.count():
            if seen >= self.size(split):
                return
            path = self._folder / f"{split}-{number:05}.parquet"
            if self._hub and not path.exists():
                local_folder(self._hub, [f"{self._folder.name}/{path.name}"], "dataset")
            with pq.ParquetFile(path) as shard:
                for group in range(shard.num_row_groups):
                    before, seen = seen, seen + shard.metadata.row_group(group).num_rows
                    if seen > start:
                        yield from shard.read_row_group(group, columns).slice(max(0, start - before)).to_pylist()

    def check(self, tokenizer: Tokenizer, window: int | None) -> None:
        """Catches another tokenizer, and rows that are too long, before the first step."""
        manifest = self.manifest
        longest = min(manifest.max_tokens, max(pin.num_tokens for pins in manifest.splits.values() for pin in pins))
        limit = min(manifest.max_tokens, window or manifest.max_tokens)
        mend = f"Build it again: swerm build --store STORE --tokenizer {tokenizer.name} --max-tokens {limit} --out DIR"
        # Models of one family have different files that count alike.
        sample = itertools.islice(self.rows("train"), CHECKED_ROWS)
        if tokenizer.fingerprint != manifest.counter and any(
            tokenizer.count(r["prompt"]) != r["num_tokens"] for r in sample
        ):
            raise UserError(
                f"{self.location} was counted with {manifest.tokenizer}, not this model's tokenizer. {mend}"
            )
        if longest > limit:
            raise UserError(
                f"{self.location} has rows of {longest:,} tokens, and the model's window is {limit:,}. {mend}"
            )
