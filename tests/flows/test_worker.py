"""Stages keep their worker processes under Prefect, and leave none behind."""

import os
import signal
import sys
import time
from pathlib import Path

import psutil
import pytest

from swerm.errors import Outage, UserError
from swerm.flows.worker import worker_process
from swerm.store import Store
from swerm.support.parallel import ordered_map
from swerm.support.progress import Progress
from tests import servers


def worker_ids():
    progress = Progress("Forking", 4)
    ids = set(ordered_map(_own_id, range(4), 2, fork=True))
    progress.advance(4)
    return os.getpid(), ids


def _own_id(_):
    return os.getpid()


def hang(folder):
    list(ordered_map(_sleep, [Path(folder, name) for name in "ab"], 2, fork=True))


def _sleep(sign):
    sign.touch()
    time.sleep(600)


def test_a_stage_of_a_flow_forks_its_workers_and_reports_progress(prefect_server):
    program = f"""
from prefect import flow
from swerm.support.progress import Progress
from swerm.flows.stages import stage_apart
from tests.flows.{Path(__file__).stem} import worker_ids
stage, workers = flow(lambda: stage_apart("forking", worker_ids), name="forking")()
print(stage not in workers, Progress.latest.name, Progress.latest.done)
"""
    done = servers.run(sys.executable, "-c", program, env=prefect_server)
    assert done.out == "True Forking 4\n", done.err


def test_errors_keep_their_type_and_a_death_is_an_outage(tmp_path):
    with worker_process() as worker:
        worker.warm_up(str(tmp_path / "no tokenizer"))
        with pytest.raises(UserError, match="no store"):
            worker.call(Store, tmp_path)
        with pytest.raises(Outage, match="code -9"):
            worker.call(signal.raise_signal, signal.SIGKILL)


def test_no_worker_outlives_a_killed_run(tmp_path):
    program = f"""
from swerm.flows.worker import worker_process
from tests.flows.{Path(__file__).stem} import hang
with worker_process() as worker:
    worker.call(hang, {str(tmp_path)!r})
"""
    child = servers.start(sys.executable, "-c", program)
    try:
        servers.wait_for(lambda: len(list(tmp_path.iterdir())) == 2)
        assert len(psutil.Process(child.pid).children(recursive=True)) == 3
        child.kill()
        child.communicate(timeout=60)  # The pipes stay open while any of them lives.
    finally:
        servers.end(child)
