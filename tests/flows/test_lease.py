"""The lease, and interrupted writes, on a disk and on a real S3 server."""

import os
import signal
import sys
import threading
import time
import uuid
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import cloudpickle
import pytest

from swerm.records import Trajectory
from swerm.store import Store, lease
from swerm.store.lease import Lease, LeaseHeld, LeaseLost
from tests import servers
from tests.factories import pool
from tests.recipes import example_script, local_recipe

WORK = {"policy": ["task"]}
QUICK = {"BEAT_SECONDS": 0.3, "VALID_SECONDS": 4, "EXPIRY_SECONDS": 6, "POLL_SECONDS": 0.2}
HOLD = f"""
import sys, time
from swerm.store import lease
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
    assert not shared.files.times(lease.FOLDER)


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
    monkeypatch.setattr(lease.logger, "warning", pytest.fail)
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
        check = cloudpickle.loads(cloudpickle.dumps(held.check))
        check()
    time.sleep(lease.POLL_SECONDS)
    with pytest.raises(LeaseLost):
        check()


@pytest.mark.parametrize("trouble", [KeyboardInterrupt, MemoryError])
def test_an_interrupted_upload_leaves_no_damaged_part(s3, trouble):
    class Troubled:
        """The real file system and stream, with trouble in the middle of an upload."""

        def __init__(self, real):
            self.real = real

        def __getattr__(self, name):
            return getattr(self.real, name)

        def open_output_stream(self, path):
            return Troubled(self.real.open_output_stream(path))

        def write(self, data):
            self.real.write(data[:100])
            if trouble is MemoryError:
                raise MemoryError
            signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)
            time.sleep(0.2)
            self.real.write(data[100:])

    found = [trajectory for trajectory, _ in pool(repos=1)]
    store = Store(s3(trouble.__name__), create=True)
    store.add(found[:2])
    store.files._clients[os.getpid()] = Troubled(store.files.client)
    handler = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    with pytest.raises(trouble):
        store.add(found[2:])
    signal.signal(signal.SIGUSR1, handler)
    stored = Store(store.location).columns(Trajectory, "id")
    assert len(stored) == (2 if trouble is MemoryError else len(found))


def test_forked_workers_read_and_write_on_s3_without_crossing_replies(s3):
    program = """
import os, sys
from swerm.support.parallel import ordered_map
from swerm.store import Store
store = Store(sys.argv[1], create=True)
def echo(number):
    data = str(number).encode() * 1000
    store.files.write(f"echo/{number}", data)
    return all(store.files.read(f"echo/{number}") == data for _ in range(3)), os.getpid()
same, ids = zip(*ordered_map(echo, range(40), 4, fork=True))
print(all(same), os.getpid() not in ids, len(store.files.times("echo")))
"""
    done = servers.run(sys.executable, "-c", program, s3("forked"))
    assert done.out == "True True 40\n", done.err


def run_as_host(name, recipe, environment):
    """`swerm run` under another host's name, so that it cannot see whether its rival's process lives."""
    program = f"""
import socket
from swerm import cli
from swerm.store import lease
socket.gethostname = lambda: {name!r}
vars(lease).update({QUICK | {"VALID_SECONDS": 8, "EXPIRY_SECONDS": 10}})
cli.main()
"""
    return servers.start(sys.executable, "-c", program, "run", recipe, env=environment)


@pytest.mark.parametrize("blow", [signal.SIGKILL, pytest.param(signal.SIGSTOP, marks=pytest.mark.slow)])
def test_two_hosts_do_not_both_pay_and_one_goes_on_when_the_other_dies(
    s3, prefect_server, example, toy, tmp_path, blow
):
    begun, stuck, released = [], threading.Event(), threading.Event()

    def script(model, task, step):
        if step == 0:
            begun.append((model, task))
            if len(begun) > 6 and not released.is_set():
                stalled.append((model, task))
                if len(stalled) == 2:
                    stuck.set()
                released.wait(300)
        return example_script(model, task, step)

    stalled, location = [], s3(f"hosts-{blow}")
    with servers.serving(servers.Provider(script)) as provider:
        sections = {"store": location, "policy": {"concurrency": 1}, "mix": {"tokenizer": toy / "moe"}}
        recipes = {name: local_recipe(tmp_path / name, example, provider, **sections) for name in ("a", "b")}
        hosts = {name: run_as_host(name, recipe, prefect_server) for name, recipe in recipes.items()}
        try:
            refused = servers.wait_for(lambda: next((n for n in hosts if hosts[n].poll() is not None), None), 180)
            assert "Another run is collecting" in hosts.pop(refused).communicate()[1]
            assert stuck.wait(120) and len(set(begun)) == len(begun)
            (holder,) = hosts.values()
            holder.send_signal(blow)
            released.set()
            hosts[refused] = run_as_host(refused, recipes[refused], prefect_server)
            _, err = hosts[refused].communicate(timeout=240)
            assert hosts[refused].returncode == 0, err
            paid = len(provider.requests)
            holder.send_signal(signal.SIGCONT)
            _, err = holder.communicate(timeout=120)
        finally:
            released.set()
            for host in hosts.values():
                host.kill()
    assert len(provider.requests) == paid and (blow == signal.SIGKILL or "its lease" in err)
    # Only the two rollouts that were under way began again.
    assert len(set(begun)) == 16 and Counter(begun) - Counter(set(begun)) == Counter(stalled)
    assert len(Store(location).columns(Trajectory, "id")) == 16
