"""Values that must be read again in another order, and may not fit in memory."""

import os
import threading
from typing import IO

import pyarrow as pa


class Spill:
    """A mapping whose values lie compressed in a temporary file. Safe to use from many threads."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._places: dict[str, tuple[int, int, int]] = {}
        self._lock = threading.Lock()

    def __setitem__(self, key: str, value: bytes) -> None:
        packed = pa.compress(value, "lz4")
        with self._lock:
            self._places[key] = self._file.tell(), len(packed), len(value)
            self._file.write(packed)
            self._file.flush()

    def __getitem__(self, key: str) -> bytes:
        offset, length, size = self._places[key]
        return bytes(pa.decompress(os.pread(self._file.fileno(), length, offset), size, "lz4", asbytes=True))

    def __len__(self) -> int:
        return len(self._places)
