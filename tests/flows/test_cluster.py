"""Two real Ray nodes and a real S3 server, all on loopback."""

import secrets
import signal
import sys
import tempfile
import threading
import time
from pathlib import Path

import psutil
import pytest

from swerm.records import Trajectory
from swerm.store import Store, index
from tests import servers
from tests.factories import fill, hashes, pool
from tests.flows.s3 import address, s3_server
from tests.recipes import example_script, local_recipe
from tests.servers import SWERM, Provider, serving


def test_writers_readers_and_compaction_at_once_on_s3(s3):
    pairs, stop, failures = pool(repos=2), threading.Event(), []
    store = fill(Store(s3("busy"), create=True), pairs[:8])

    def repeat(work):
        try:
            while not stop.is_set():
                work()
        except Exception as error:
            failures.append(error)

    def read():
        assert len(list(store.find(Trajectory, "id", [found.id for found, _ in pairs[:8]]))) == 8
        assert len(index.trajectories(store)) >= 8

    others = [threading.Thread(target=repeat, args=[work]) for work in (read, *[lambda: store.compact(2)] * 2)]
    writers = [threading.Thread(target=lambda own=pairs[at::2]: [fill(store, [pair]) for pair in own]) for at in (0, 1)]
    for thread in others + writers:
        thread.start()
    for thread in writers:
        thread.join()
    stop.set()
    for thread in others:
        thread.join()
    assert not failures
    assert dict(index.labelled(store).select("id", "resolved").rows()) == {
        found.id: resolved for found, resolved in pairs
    }


@pytest.mark.slow
def test_an_s3_outage_is_a_message_and_the_next_run_completes(s3, example, tmp_path, swerm):
    folder, port = tmp_path / "s3", servers.free_port()
    with serving(Provider(lambda *call: time.sleep(0.2) or example_script(*call))) as provider:
        recipe = local_recipe(tmp_path, example, provider, store=address("outage", port))
        with s3_server(folder, port):
            child = servers.start(SWERM, "collect", recipe)
            servers.wait_for(lambda: len(provider.requests) > 10 or child.poll())
            assert not child.poll(), child.communicate()
        _, err = child.communicate(timeout=200)
        assert child.returncode == 1 and "finished work is kept" in err and "Traceback" not in err
        with s3_server(folder, port):
            assert swerm("collect", recipe).code == swerm("label", recipe).code == 0
            assert (
                index.labelled(Store(address("outage", port)))["resolved"].sort().to_list() == [False] * 8 + [True] * 8
            )


def ray_node(*flags, environment):
    ray = Path(sys.executable).with_name("ray")
    common = [
        "--block",
        "--node-ip-address=127.0.0.1",
        "--num-cpus=1",
        "--object-store-memory=100000000",
        "--disable-usage-stats",
    ]
    return servers.start(ray, "start", *common, *flags, env=environment, stdout=None, stderr=None)


def test_two_nodes_give_one_machines_data_set_though_one_is_killed(s3, prefect_server, example, toy, tmp_path, swerm):
    port, mix = servers.free_port(), {"tokenizer": toy / "moe"}
    environment = prefect_server | {
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "RAY_TMPDIR": tempfile.mkdtemp(),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_health_check_period_ms": "500",
    }
    nodes = [ray_node("--head", f"--port={port}", "--include-dashboard=false", environment=environment)]
    with serving(Provider(example_script)) as provider:
        try:
            servers.wait_for(lambda: servers.is_open(port))
            nodes.append(ray_node(f"--address=127.0.0.1:{port}", environment=environment))
            alone = local_recipe(tmp_path / "alone", example, provider, mix=mix)
            assert swerm("collect", alone).code == swerm("build", alone).code == 0
            provider.requests.clear()
            provider.script = lambda *call: time.sleep(1) or example_script(*call)
            cluster = {"address": f"127.0.0.1:{port}", "tasks_per_job": 2}
            child = servers.start(
                SWERM,
                "run",
                local_recipe(tmp_path / "ray", example, provider, mix=mix, store=s3("ray"), ray=cluster),
                env=environment,
            )

            def calling(process):
                return any(c.raddr and f":{c.raddr.port}" in provider.url for c in process.net_connections())

            second = psutil.Process(nodes[1].pid)
            servers.wait_for(
                lambda: (
                    child.poll() is not None
                    or (len(provider.requests) > 10 and any(map(calling, second.children(True))))
                ),
                180,
            )
            for process in [second, *second.children(recursive=True)]:
                process.send_signal(signal.SIGKILL)
            out, err = child.communicate(timeout=240)
        finally:
            for node in nodes:
                servers.end(node)
    assert child.returncode == 0, out + err
    assert hashes(tmp_path / "ray/dataset") == hashes(tmp_path / "alone/dataset")
    assert len(Store(s3("ray")).columns(Trajectory, "id")) == 16
