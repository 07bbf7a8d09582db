"""A real registry on loopback, and an engine of our own that can be stopped."""

import shutil
import tempfile
from contextlib import contextmanager
from pathlib import Path

import docker
import pytest

from benchmarks.common import write_jsonl
from swerm.errors import Outage
from swerm.labelers.grader import Grader
from swerm.labelers.judges import Judges
from swerm.recipe import Labelling, Sandboxes
from swerm.records import Verdict
from swerm.sandboxes import open_engine, pulls
from swerm.store import Store
from tests import servers, testbed
from tests.factories import diff
from tests.harbor_tasks import CHECK, SOLVE, harbor_task
from tests.labelers.test_final_state import verdict_after
from tests.registry import Limiter, serving_images


def tiny_image(client, name):
    with tempfile.NamedTemporaryFile(suffix=".tar") as archive, tempfile.TemporaryDirectory() as folder:
        Path(folder, "content").write_text(name.ljust(100_000))
        testbed.sh("tar", "-C", folder, "-cf", archive.name, ".")
        client.api.import_image_from_file(archive.name, name, "latest", changes=['CMD ["none"]'])


@pytest.fixture(scope="module")
def registry(client, tmp_path_factory):
    with serving_images(tmp_path_factory.mktemp("registry")) as address, servers.serving(Limiter(address)) as limiter:
        for name in "abcd":
            tiny_image(client, f"{address}/tasks/{name}")
            assert "error" not in client.images.push(f"{address}/tasks/{name}", "latest")
            client.images.remove(f"{address}/tasks/{name}")
        yield limiter


def test_pulls_back_off_and_the_budget_spares_what_is_used_or_not_ours(client, registry, monkeypatch):
    monkeypatch.setattr(pulls, "FIRST_WAIT", 0.05)
    mirror = registry.url.removeprefix("http://")
    client.images.pull(f"{mirror}/tasks/d")
    registry.refusals, registry.blobs = 4, 0
    with open_engine(Sandboxes(mirror=mirror, disk_gb=1e-6), 2) as engine:
        engine.images.pull_ahead("tasks/a")
        with engine.images.lease("tasks/a") as digest:
            assert (registry.refusals, registry.blobs) == (0, 2)  # One layer and one config: a single pull.
            assert digest == client.images.get(f"{mirror}/tasks/a").id
            for name in ("tasks/b", "tasks/c"):
                with engine.images.lease(name):
                    pass
            assert [bool(engine.images.on_disk(f"tasks/{name}")) for name in "abcd"] == [True, False, True, True]
    assert [image.tags for image in client.images.list(f"{mirror}/tasks/*")] == [[f"{mirror}/tasks/d:latest"]]
    client.images.remove(f"{mirror}/tasks/d")


def test_a_missing_image_is_an_outage_that_names_it(registry):
    name = f"{registry.url.removeprefix('http://')}/tasks/absent"
    with (
        open_engine(Sandboxes(), 1) as engine,
        pytest.raises(Outage, match=f"could not pull {name}"),
        engine.images.lease(name),
    ):
        pass


@contextmanager
def own_engine(folder, with_bridge=False):
    """One with a bridge has a network namespace of its own, so its containers reach each other and nothing else."""
    command = ["unshare", "--net", "dockerd"] if with_bridge else ["dockerd", "--bridge=none"]
    flags = ["--iptables=false", "--ip-forward=false", "--ip-masq=false"]
    places = ["--data-root", folder / "data", "--exec-root", folder / "exec", "--pidfile", folder / "pid"]
    namespaces = ["--containerd-namespace", folder.name, "--containerd-plugins-namespace", f"{folder.name}-plugins"]
    with (folder / "log").open("w") as log:
        child = servers.start(
            *command, *flags, *places, *namespaces, "-H", f"unix://{folder}/sock", stdout=log, stderr=log
        )
    try:
        servers.wait_for(lambda: "API listen" in (folder / "log").read_text())
        yield docker.DockerClient(f"unix://{folder}/sock", timeout=300)
    finally:
        child.terminate()
        child.wait(60)


def export_small_root(client, folder):
    """Writes root.tar: the base image without its Pythons."""
    container = client.containers.create(testbed.BASE, "true")
    with (folder / "root.tar").open("wb") as archive:
        archive.writelines(container.export())
    container.remove()
    testbed.sh("tar", "--delete", "-f", folder / "root.tar", "opt")


def test_an_engine_that_stops_leaves_errors_which_the_next_run_retries(client):
    folder = Path(tempfile.mkdtemp(prefix="engine"))  # A socket's path must be short.
    files = {"answer": "wrong\n"}
    export_small_root(client, folder)
    (folder / "testbed").mkdir()
    (folder / "testbed/answer").write_text(files["answer"])
    testbed.sh("tar", "-rf", folder / "root.tar", "-C", folder, "testbed")
    row = {
        "instance_id": "own__task-1",
        "patch": diff(files, {"answer": "right\n"}),
        "FAIL_TO_PASS": ["t"],
        "docker_image": "own",
        "install_config": {"test_cmd": "sleep 1; grep -q right answer && echo PASSED t"},
    }
    lines = [{"instance_id": "own__task-1", "model_patch": diff(files, {"answer": f"right {n}\n"})} for n in range(8)]
    command = [servers.SWERM, "grade", "--tasks", write_jsonl(folder / "t.jsonl", [row]), "--out", folder / "out"]
    command += ["--predictions", write_jsonl(folder / "p.jsonl", lines), "--workers", 2]
    environment = {"DOCKER_HOST": f"unix://{folder}/sock"}
    with own_engine(folder) as own:
        own.api.import_image_from_file(f"{folder}/root.tar", "own", "latest")
        child = servers.start(*command, env=environment)
        servers.wait_for(lambda: any(folder.glob("out/store/verdicts/*.parquet")))
    assert "Traceback" not in child.communicate(timeout=120)[1] and child.returncode == 1
    assert {line["verdict"] for line in testbed.jsonl(folder / "out/verdicts.jsonl")} == {"resolved", "error"}
    assert set(Store(folder / "out/store").columns(Verdict, "state")["state"]) == {"resolved"}
    with own_engine(folder) as own:
        assert "8 resolved, 0 unresolved, 0 errors" in servers.run(*command, env=environment).out
        assert not own.containers.list(all=True)
    shutil.rmtree(folder, ignore_errors=True)


LISTEN = "$s = IO::Socket::INET->new(LocalPort => 80, Listen => 9); close $c while $c = $s->accept"


@pytest.mark.slow
def test_on_a_real_network_the_tests_reach_a_host_that_the_agent_cannot(client, store, tmp_path, monkeypatch):
    folder = Path(tempfile.mkdtemp(prefix="engine"))
    export_small_root(client, folder)
    monkeypatch.setenv("DOCKER_HOST", f"unix://{folder}/sock")
    with own_engine(folder, with_bridge=True) as own, open_engine(Sandboxes(), 2) as engine:
        own.api.import_image_from_file(f"{folder}/root.tar", "own", "latest")
        server = own.containers.run("own", ["perl", "-MIO::Socket::INET", "-e", LISTEN], detach=True)
        address = own.api.inspect_container(server.id)["NetworkSettings"]["Networks"]["bridge"]["IPAddress"]
        reach = f"(exec 3<>/dev/tcp/{address}/80)"
        task = harbor_task(tmp_path / "task", image="own", check=f"{reach} && {CHECK}")
        judges = Judges(Grader(store, engine, Labelling()))
        assert verdict_after(judges, task, SOLVE).state == "resolved"
        assert verdict_after(judges, task, f"{reach} && {SOLVE}").state == "unresolved"
        assert verdict_after(judges, task, f"{reach} && {SOLVE}", network=True).state == "resolved"
        server.remove(force=True)
        assert verdict_after(judges, task, SOLVE).failure.cause == "network"
    shutil.rmtree(folder, ignore_errors=True)
