"""Folders of the host, snapshots and builds, on a real engine."""

import sys
import uuid

import pytest

from swerm.errors import Outage
from swerm.recipe import Sandboxes
from swerm.sandboxes import open_engine
from swerm.sandboxes.docker import SNAPSHOTS
from tests import servers, testbed
from tests.factories import write_files
from tests.sandboxes.host_folder import folder_with_socket


@pytest.fixture(scope="module")
def engine(client):
    with open_engine(Sandboxes(), 2) as opened:
        yield opened


@pytest.fixture
def base(engine):
    return engine.images.on_disk(testbed.BASE)


def snapshots(client):
    return set(client.api.images(SNAPSHOTS, quiet=True))


def test_a_folder_is_read_only_and_its_socket_answers_with_no_network(engine, base):
    with folder_with_socket() as folder:
        ask = f"import socket as s; c = s.socket(s.AF_UNIX); c.connect('{folder}/socket'); print(c.recv(9).decode())"
        with engine.start(base, "/", False, [folder]) as box:
            seen = box.run(f'cat {folder}/note; {testbed.ENV}/bin/python -c "{ask}"; ls /sys/class/net', 60)
            assert box.run(f"echo changed >{folder}/note || rm {folder}/note", 60).code != 0
        assert seen.output == b"hello\nthe host\nlo\n" and (folder / "note").read_text() == "hello\n"


def test_a_folder_that_the_engine_cannot_see_is_named(engine, base, tmp_path):
    with pytest.raises(Outage, match="absent"), engine.start(base, "/", False, [tmp_path / "absent"]):
        pass


def test_sandboxes_start_from_a_snapshot_which_is_gone_after_its_block(client, engine, base):
    with engine.start(base, "/work", False) as first:
        first.put({"private": b"x"})
        first.run("echo installed >stamp", 60)
        with engine.snapshot(first) as digest:
            for _ in range(2):
                with engine.start(digest, "/work", False) as box:
                    script = 'cat stamp; rm stamp; ls "$SWERM_IO" 2>/dev/null; getent hosts "$HOSTNAME" | wc -l'
                    assert box.run(script, 60).output == b"installed\n1\n"
            assert digest in snapshots(client)
    assert digest not in snapshots(client)


KILLED = f"""
import os
from swerm.recipe import Sandboxes
from swerm.sandboxes import open_engine
with open_engine(Sandboxes(), 1) as engine, engine.start(engine.images.on_disk("{testbed.BASE}"), "/", False) as box:
    with engine.snapshot(box) as digest:
        print(digest, flush=True)
        os.kill(os.getpid(), 9)
"""


def test_the_next_run_removes_the_snapshots_of_a_killed_run_and_no_others(client, engine, base):
    with engine.start(base, "/", False) as box, engine.snapshot(box) as in_use:
        left = servers.start(sys.executable, "-c", KILLED).communicate(timeout=120)[0].strip()
        assert left.startswith("sha256:")
        with open_engine(Sandboxes(), 1):
            assert snapshots(client) & {in_use, left} == {in_use}


def test_a_dockerfile_is_built_again_only_when_its_folder_changes(client, tmp_path):
    recipe = f"FROM {testbed.BASE}\nCOPY note /note\nVOLUME /data\nUSER nobody\n"
    image = str(write_files(tmp_path, {"Dockerfile": recipe, "note": uuid.uuid4().hex}) / "Dockerfile")
    with open_engine(Sandboxes(), 1) as engine, engine.images.lease(image) as digest:
        assert engine.images.defaults(digest).user == "nobody"
        with engine.start(digest, "/", False) as box, engine.snapshot(box) as snapshot:
            assert snapshot is None  # It would lack the volume's files.
    with open_engine(Sandboxes(), 1) as engine:
        assert engine.images.on_disk(image) == digest
    write_files(tmp_path, {"Dockerfile": f"FROM {testbed.BASE}\nRUN echo no such package; false\n"})
    with open_engine(Sandboxes(), 1) as engine, pytest.raises(Outage, match=r"could not build .*no such package"):
        engine.images.lease(image).__enter__()
    client.images.remove(digest, force=True)
