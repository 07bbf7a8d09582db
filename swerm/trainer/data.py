"""Streams the rows of a built data set from a folder or the Hub, one shard at a time."""

import itertools
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from swerm.errors import UserError
from swerm.model import window_of
from swerm.prompt.tokens import Tokenizer
from swerm.prompt.tokens.chat import TemplateRefused
from swerm.store.manifest import FILE, load_manifest
from swerm.support.hub import hub_id, local_folder

Row = dict[str, Any]
CHECKED_ROWS = 16


def _open_shard(path: Path) -> pq.ParquetFile:
    try:
        return pq.ParquetFile(path)
    except pa.ArrowInvalid as error:
        raise UserError(f"{path} is damaged ({error}) Build or fetch the data set again.") from None


def _config_folder(folder: Path) -> Path:
    """A data set's default or only config. A folder that holds neither may be a config itself."""
    configs = [manifest.parent for manifest in folder.glob(f"*/{FILE}")]
    if folder / "default" in configs:
        return folder / "default"
    return configs[0] if len(configs) == 1 else folder


class Dataset:
    def __init__(self, location: str) -> None:
        self.location = location
        self._hub = None
        name = hub_id(location)
        if name:
            config = name["part"] or "default"
            snapshot = local_folder(location, [f"{config}/{FILE}"], "dataset")
            self._hub = f"{name['repo']}@{snapshot.name}"  # Every shard comes from this one commit.
            self.folder = snapshot / config
        else:
            self.folder = _config_folder(Path(location))
        if not (self.folder / FILE).exists():
            raise UserError(
                f"{location} is not one config of a built data set. Run `swerm build`, and name its folder."
            )
        self.manifest = load_manifest(self.folder / FILE)
        self._held: dict[Path, pq.ParquetFile] = {}

    def hold_shards(self) -> None:
        """Keeps them open, so that a build that replaces them meanwhile does not change what is read."""
        paths = (path for split in self.manifest.splits for path in self.folder.glob(f"{split}-?????.parquet"))
        self._held = {path: _open_shard(path) for path in paths}

    def size(self, split: str) -> int:
        return len(self.manifest.splits.get(split, ()))

    def rows(self, split: str, start: int = 0, columns: list[str] | None = None) -> Iterator[Row]:
        seen = 0
        for number in itertools.count():
            if seen >= self.size(split):
                return
            path = self.folder / f"{split}-{number:05}.parquet"
            if self._hub and not path.exists():
                local_folder(self._hub, [f"{self.folder.name}/{path.name}"], "dataset")
            with nullcontext(self._held[path]) if path in self._held else _open_shard(path) as shard:
                for group in range(shard.num_row_groups):
                    rows_to_skip = max(0, start - seen)
                    seen += shard.metadata.row_group(group).num_rows
                    if seen > start:
                        yield from shard.read_row_group(group, columns).slice(rows_to_skip).to_pylist()

    def rows_with_full_lengths(self, split: str) -> Iterator[Row]:
        """`full_tokens` is a row's length before any shortening."""
        for row, pin in zip(self.rows(split), self.manifest.splits.get(split, ()), strict=True):
            yield row | {"full_tokens": pin.num_tokens}

    def tokenizer_of(self, model: str) -> Tokenizer:
        """The model's tokenizer, in the chat format that counted these rows. Refuses one that counts otherwise."""
        tokenizer = Tokenizer.as_counted(model, self.manifest.counter, self.manifest.renderer)
        if self._counts_alike(tokenizer):
            return tokenizer
        with suppress(TemplateRefused):
            earlier = Tokenizer(model, chat_format=1, renderer=self.manifest.renderer)
            if self._counts_alike(earlier):
                return earlier
        raise UserError(
            f"{self.location} was counted with {self.manifest.tokenizer}, not this model's tokenizer. "
            + self._how_to_build(model)
        )

    def _counts_alike(self, tokenizer: Tokenizer) -> bool:
        """Models of one family have different files that count alike."""
        if tokenizer.fingerprint == self.manifest.counter:
            return True
        sample = itertools.islice(self.rows("train"), CHECKED_ROWS)
        return all(tokenizer.count(row["prompt"]) == row["num_tokens"] for row in sample)

    def window_for(self, model: str) -> int:
        """The longest row that the trained model will read. Refuses rows that are too long for the model."""
        longest = max(pin.num_tokens for pins in self.manifest.splits.values() for pin in pins)
        longest = min(longest, self.manifest.max_tokens)
        window = self._window(model)
        if longest > window:
            raise UserError(
                f"{self.location} has rows of {longest:,} tokens, and the model's window is {window:,}. "
                + self._how_to_build(model)
            )
        return window

    def _window(self, model: str) -> int:
        return min(self.manifest.max_tokens, window_of(model) or self.manifest.max_tokens)

    def _how_to_build(self, model: str) -> str:
        flags = f"--tokenizer {model} --max-tokens {self._window(model)}"
        return f"Build it again: swerm build --store STORE {flags} --out DIR"
