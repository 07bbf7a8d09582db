"""Tells Hub ids from paths, and reads from the Hub."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from swerm.errors import UserError

BATCH_ROWS = 32
READ_BYTES = 4 << 20
_HUB_ID = re.compile(r"(?P<repo>\w[\w.-]*/\w[\w.-]*)(?::(?P<part>[\w.-]+))?(?:@(?P<revision>[\w./-]+))?")
_FILE_NAME = re.compile(r"\.(jsonl?|parquet|traj|tiktoken|toml|csv|zip|tar|gz|tgz|zst|bz2|xz)$", re.I)


def hub_id(location: str) -> re.Match[str] | None:
    """Reads `owner/name[:part][@revision]`, unless a file or folder of that name is meant."""
    if Path(location).exists() or _FILE_NAME.search(location):
        return None
    return _HUB_ID.fullmatch(location)


@contextmanager
def _reading(location: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The Hub client, its HTTP library and datasets share no base class.
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise UserError(
            f"{location} is no local path, and the Hub did not give it: {cause} "
            "Check the name, the network, and HF_TOKEN if it is private."
        ) from error


def stream_rows(name: re.Match[str], split: str | None = None) -> Iterator[dict[str, Any]]:
    """The rows of one split of a Hub data set, or of all its splits."""
    import datasets

    with _reading(name[0]):
        builder = datasets.load_dataset_builder(name["repo"], revision=name["revision"])
        files, wanted = builder.config.data_files, name["part"] or split
        if wanted and wanted not in files:
            raise ValueError(f"it has no split `{wanted}`, only {', '.join(map(str, files))}.")
        for part in [wanted] if wanted else files:
            if builder.name == "parquet":
                for file in files[part]:
                    yield from _parquet_rows(file)
            else:
                yield from builder.as_streaming_dataset(part)


def _parquet_rows(url: str) -> Iterator[dict[str, Any]]:
    """The streaming of `datasets` holds several row groups at once, and a row group can be a gigabyte."""
    import datasets
    import pyarrow.parquet as pq
    from huggingface_hub import HfFileSystem

    with (
        HfFileSystem().open(url, cache_type="none") as stream,
        pq.ParquetFile(stream, pre_buffer=False, buffer_size=READ_BYTES) as file,
    ):
        features = datasets.Features.from_arrow_schema(file.schema_arrow)
        for batch in file.iter_batches(BATCH_ROWS, use_threads=False):
            yield from map(features.decode_example, batch.to_pylist())


def local_folder(location: str, patterns: list[str] | None = None, repo_type: str = "model") -> Path:
    """The folder itself, or a download of the matching files of a Hub repository."""
    name = hub_id(location)
    if name is None:
        if not Path(location).exists():
            raise UserError(f"{location} does not exist. Give a path, or a Hub id such as owner/name.")
        return Path(location)
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils.tqdm import disable_progress_bars

    disable_progress_bars()
    with _reading(location):
        return Path(
            snapshot_download(name["repo"], repo_type=repo_type, revision=name["revision"], allow_patterns=patterns)
        )
