"""The lease, and interrupted writes, on a disk and on a real S3 server."""

import pickle
import signal
import sys
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from swerm import lease
from swerm.lease import Lease, LeaseHeld, LeaseLost
from swerm.records import Trajectory
from swerm.store import Store
from tests import servers
from tests.factories import fill, pool

WORK = {"policy": ["task"]}
QUICK = {"BEAT_SECONDS": 0.3, "VALID_SECONDS": 4, "EXPIRY_SECONDS": 6, "POLL_SECONDS": 0.2}
HOLD = f"""
import sys, time
from swerm import lease
vars(lease).update({QUICK})
with lease.Lease(lease.Store(sys.argv[1]), {WORK}) as held:
    print("held", flush=True)
    sys.stdin.readline()
    held.check()
"""


@pytest.fixture(params=["disk", "s3"])
def shared(request, tmp_path):
    location = tmp_path / "store" if request.param == "disk" else request.getfixturevalue("s3")(uuid.uuid4().hex)
    return Store(location, create=True)


@pytest.fixture
def quick(monkeypatch):
    for name, value in QUICK.items():
        monkeypatch.setattr(lease, name, value)


@pytest.fixture
def holder(shared):
    child = servers.start(sys.executable, "-c", HOLD, shared.location, stdin=-1)
    assert child.stdout.readline() == "held\n", child.communicate()
    yield child
    child.kill()
    child.communicate()


def test_only_work_that_overlaps_is_refused(shared):
    with Lease(shared, {"a": ["1", "2"], "b": ["1"]}):
        with pytest.raises(LeaseHeld), Lease(shared, {"c": ["1"], "a": ["2", "3"]}):
            pass
        with Lease(shared, {"c": ["1"], "b": ["2"]}) as other:
            other.check()
    assert not shared.file_times(lease.FOLDER)


def test_of_runs_that_start_at_once_exactly_one_holds(shared, quick):
    def contend(together):
        together.wait()
        try:
            with Lease(shared, WORK):
                together.wait()
                return True
        except LeaseHeld:
            together.wait()
            return False

    with ThreadPoolExecutor(4) as threads:
        for _ in range(3):
            assert sum(threads.map(contend, [threading.Barrier(4, timeout=60)] * 4)) == 1


def test_a_holder_that_died_on_this_host_is_not_waited_for(shared, holder, monkeypatch):
    holder.kill()
    servers.wait_for(lambda: lease._state_and_start(str(holder.pid))[0] == "Z")
    monkeypatch.setattr(lease, "warn", pytest.fail)
    with Lease(shared, WORK) as held:
        held.check()


def test_a_frozen_holder_loses_its_lease_and_knows_it(shared, holder, quick):
    holder.send_signal(signal.SIGSTOP)
    servers.wait_for(lambda: lease._state_and_start(str(holder.pid))[0] == "T")
    with Lease(shared, WORK) as held:
        holder.send_signal(signal.SIGCONT)
        assert "LeaseLost" in holder.communicate("\n")[1]
        time.sleep(2 * lease.BEAT_SECONDS)
        held.check()


def test_another_node_sees_the_lease_end(store, quick):
    with Lease(store, WORK) as held:
        check = pickle.loads(pickle.dumps(held.check))
        check()
    time.sleep(lease.POLL_SECONDS)
    with pytest.raises(LeaseLost):
        check()


def test_an_interrupted_upload_leaves_no_damaged_part(s3):
    class Interrupted:
        """The real file system, with Ctrl-C in the middle of each upload."""

        def __getattr__(self, name):
            return getattr(real, name)

        def open_output_stream(self, path):
            with real.open_output_stream(path) as stream:
                stream.write(b"PAR1")
                raise KeyboardInterrupt

    pairs = pool(repos=1)
    store = fill(Store(s3("interrupted"), create=True), pairs[:2])
    real, store._fs = store._fs, Interrupted()
    with pytest.raises(KeyboardInterrupt):
        fill(store, pairs[2:])
    store._fs = real
    assert len(store.columns(Trajectory, "id")) == 2 and len(store.file_times("trajectories")) == 1
