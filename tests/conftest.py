import os
import shutil
import subprocess
import sys

import docker
import pytest
from hypothesis import settings

from swerm.display.console import show_notices
from swerm.example import write_inputs
from swerm.sandboxes import ENGINES
from swerm.store import Store
from tests import servers, testbed

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")
show_notices()


def pytest_addoption(parser):
    parser.addoption("--engine", choices=["docker", "apptainer"], default="docker", help="what runs the containers")


def pytest_configure(config):
    """Tests ask for the default engine. Those that start another process still get Docker there."""
    if config.getoption("--engine") == "apptainer":
        ENGINES["docker"] = "tests.engines:OnDockersImages"


def pytest_collection_modifyitems(config, items):
    if config.getoption("--engine") == "apptainer":
        from tests.engines import ONLY_ON_DOCKER

        for item in items:
            for part, reason in ONLY_ON_DOCKER.items():
                if part in item.nodeid:
                    item.add_marker(pytest.mark.skip(reason))


@pytest.fixture(scope="session")
def data():
    if not testbed.DATA.exists():
        pytest.skip("the real data is absent; set SWERM_TEST_DATA")
    return testbed.DATA


@pytest.fixture(scope="session")
def client():
    """A Docker client, with the base image built."""
    try:
        found = docker.from_env(timeout=600)
        assert found.images.list(testbed.BASE) or (shutil.which("mmdebstrap") and shutil.which("micromamba"))
    except (docker.errors.DockerException, AssertionError):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs a Docker engine, mmdebstrap and micromamba")
    testbed.build_base(found)
    return found


@pytest.fixture(scope="session")
def runnable(client, data):
    """The rows of the real tasks that run here, by id. A task's image is built when its row is first asked for."""

    class Rows(dict):
        def __getitem__(self, name):
            testbed.build([name])
            return super().__getitem__(name)

    return Rows({row["instance_id"]: row for row in testbed.rows()})


@pytest.fixture(scope="session")
def unpacked(data, tmp_path_factory):
    """Unpacks an archive of the real data once."""
    folder = tmp_path_factory.mktemp("data")

    def unpack(archive):
        target = folder / archive.rpartition("/")[2]
        if not target.exists():
            subprocess.run(["tar", "-xf", data / f"{archive}.tar.zst", "-C", folder], check=True)
        return target

    yield unpack
    shutil.rmtree(folder)


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "store", create=True)


@pytest.fixture(scope="session")
def example(tmp_path_factory):
    """The example's tasks and scripts."""
    write_inputs(folder := tmp_path_factory.mktemp("example"))
    return folder


@pytest.fixture(scope="session")
def toy(tmp_path_factory):
    """A tiny MoE model and a tiny dense one, with the same tokenizer."""
    from swerm.model.toy import write_toy_model

    folder = tmp_path_factory.mktemp("toy")
    for name in ("moe", "dense"):
        write_toy_model(folder / name, ["all right still wrong looking around fix the bug"] * 9, experts=name == "moe")
    return folder


@pytest.fixture
def swerm(capfd, monkeypatch):
    """Runs a command in this process, and returns its exit code and all that it printed."""
    from swerm.cli import main

    def run(*arguments):
        capfd.readouterr()
        monkeypatch.setattr(sys, "argv", ["swerm", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_:
            main()
        printed = capfd.readouterr()
        return servers.Finished(exit_.value.code, printed.out, printed.err)

    return run


@pytest.fixture(scope="session")
def prefect_server(tmp_path_factory):
    """The environment of a real Prefect server."""
    home, port = tmp_path_factory.mktemp("prefect"), servers.free_port()
    environment = {"PREFECT_HOME": str(home), "PREFECT_API_URL": f"http://127.0.0.1:{port}/api"}
    environment |= {"PREFECT_SERVER_SERVICES_SCHEDULER_LOOP_SECONDS": "2", "PREFECT_RUNNER_POLL_FREQUENCY": "2"}
    command = [sys.executable, "-m", "prefect", "server", "start", "--host", "127.0.0.1", "--port", port]
    with servers.process(command, port, environment):
        yield environment


@pytest.fixture
def hub():
    with servers.serving(servers.Hub()) as stand_in:
        yield stand_in
