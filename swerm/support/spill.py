"""Values that must be read again in another order, and may not fit in memory."""

import os
from typing import IO

import pyarrow as pa

MEMORY_BYTES = 256 << 20


class Spill:
    """A mapping that keeps its first values in memory, and the rest compressed in a temporary file.

    One thread fills it. After that, many may read.
    """

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._room = file, MEMORY_BYTES
        self._values: dict[str, bytes | tuple[int, int, int]] = {}

    def __setitem__(self, key: str, value: bytes) -> None:
        self._room -= len(value)
        if self._room >= 0:
            self._values[key] = value
        else:
            packed = pa.compress(value, "lz4")
            self._values[key] = self._file.tell(), len(packed), len(value)
            self._file.write(packed)
            self._file.flush()

    def __getitem__(self, key: str) -> bytes:
        value = self._values[key]
        if isinstance(value, bytes):
            return value
        offset, length, size = value
        return bytes(pa.decompress(os.pread(self._file.fileno(), length, offset), size, "lz4", asbytes=True))

    def __len__(self) -> int:
        return len(self._values)
