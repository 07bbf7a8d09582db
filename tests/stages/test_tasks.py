"""Task sources cost no more memory than what is kept of them."""

import io
import os
import sys
import tracemalloc

import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.common import write_jsonl
from swerm.collectors.tasks import select_tasks
from swerm.recipe import Recipe
from tests import servers, testbed


def selected(folder, rows, limit):
    source = {"name": "s", "tasks": str(write_jsonl(folder / "tasks.jsonl", rows)), "limit": limit}
    recipe = Recipe(store=str(folder / "store"), sources=[source])
    tracemalloc.start()
    try:
        return {task.instance_id for _, task in select_tasks(recipe)}, tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_a_limit_holds_only_the_tasks_that_it_keeps(example, tmp_path):
    row = testbed.jsonl(example / "tasks.jsonl")[0]
    rows = [row | {"instance_id": f"o__r-{n}", "problem_statement": "x" * 100_000} for n in range(300)]
    six, _ = selected(tmp_path, rows, 6)
    five, peak = selected(tmp_path, rows, 5)
    assert len(five) == 5 and five < six and peak < 10e6 < 30e6 < selected(tmp_path, rows, None)[1]

    contradiction = row | {"instance_id": min(five)}
    assert selected(tmp_path, [*rows, contradiction], 5)[0] == six - {min(five)}


def test_rows_stream_from_the_hub_without_holding_row_groups(hub, tmp_path):
    shard = io.BytesIO()
    texts = [os.urandom(10_000).hex() for _ in range(4000)]
    pq.write_table(pa.table({"text": texts}), shard, row_group_size=2000, use_dictionary=False, write_batch_size=16)
    hub.commit("team/rows", {"data/train-00000.parquet": shard.getvalue()})
    hub.commit("team/lines", {"train.jsonl": b'{"text": "a"}\n', "test.jsonl": b'{"text": "b"}\n'})
    script = """
import pyarrow as pa
from swerm.support.hub import hub_id, stream_rows
print(sum(len(row["text"]) for row in stream_rows(hub_id("team/rows"))), pa.default_memory_pool().max_memory())
print(*(row["text"] for name in ("team/lines", "team/lines:test") for row in stream_rows(hub_id(name))))
"""
    done = servers.run(sys.executable, "-c", script, env=hub.environment(tmp_path))
    assert done.code == 0, done.err
    characters, peak, *lines = done.out.split()
    assert int(characters) == 80e6 and int(peak) < 20e6 and lines == ["a", "b", "b"]
