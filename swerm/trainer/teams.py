"""How the processes of a job share a batch. A team is the processes that work on one row together."""

from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import Any

import torch.distributed as dist

PATIENCE = timedelta(hours=2)
"""How long a process waits for the others. NCCL's own ten minutes are less than a download or a checkpoint can take."""


class Team:
    """This process's team. Without context parallelism, each process is a team of one."""

    def __init__(self, size: int) -> None:
        rank = dist.get_rank() if dist.is_initialized() else 0
        self.size = size
        self.number = rank // size
        self.count = process_count() // size
        """How many teams there are."""
        self.is_leader = rank % size == 0
        """Whether this process is the one of its team that gets a row's logits."""
        self.group: Any = dist.new_subgroups(size, timeout=PATIENCE)[0] if size > 1 else None

    def deal(self, lengths: Sequence[int]) -> Iterator[int | None]:
        """This team's row in each round, by its place in the batch, or None if the rows have run out.

        Rows are dealt by length, back and forth, so that each round and each team cost about the same.
        """
        longest_first = sorted(range(len(lengths)), key=lambda at: -lengths[at])
        for round_number, start in enumerate(range(0, len(lengths), self.count)):
            rows = longest_first[start : start + self.count]
            goes_backwards = round_number % 2 == 1
            seat = self.count - 1 - self.number if goes_backwards else self.number
            yield rows[seat] if seat < len(rows) else None


def process_count() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1
