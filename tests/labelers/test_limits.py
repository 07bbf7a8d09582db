"""Hangs, memory, output, many workers, and what is left behind."""

import json
import signal
import time

import pytest

from benchmarks.common import write_jsonl
from swerm.labelers.batch import grade_all
from swerm.labelers.grader import Grader
from swerm.recipe import Labelling, Sandboxes
from swerm.sandboxes import open_engine
from swerm.sandboxes.docker.owners import OWNER, machine
from tests import servers, testbed
from tests.projects import FIX, FIXED, patch, row, task

SOURCE = "calc/__init__.py"
HANGS = patch({SOURCE: "import time\ntime.sleep(600)\n"})


def containers_of(client, pid):
    return client.api.containers(all=True, filters={"label": f"{OWNER}={machine()}:{pid}"})


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        ("import time\ntime.sleep(600)", "did not end"),
        ("hog = [bytearray(10**7) for _ in range(200)]", "memory limit"),
        ("import os\nos.kill(-1, 9)\nos.kill(1, 9)\nos.kill(os.getpid(), 9)", "killed"),
        ("import os\nfor _ in range(70):\n    os.write(os.open('/proc/1/fd/1', 1), b'x' * 10**6)\n1 / 0", "none of"),
    ],
)
def test_21_a_patch_that_runs_wild_is_unresolved(client, engine, store, code, reason):
    grader = Grader(store, engine, Labelling(max_seconds=4 if reason == "did not end" else 99))
    verdict = grader.grade(task(client), patch({SOURCE: f"{FIXED}{code}\n"}))
    assert verdict.state == "unresolved"
    assert reason in verdict.reason
    assert len(verdict.log) < 2 << 20


def test_a_container_has_limits_loopback_and_nothing_of_the_host(client, engine, monkeypatch):
    monkeypatch.setenv("SOME_API_KEY", "secret")
    with engine.start(engine.images.on_disk(testbed.BASE), "/", False) as box:
        seen = box.run("env; ls /sys/class/net; getent hosts localhost", 10).output.decode()
        host = client.api.inspect_container(box.run("echo -n $HOSTNAME", 10).output.decode())["HostConfig"]
    assert "secret" not in seen and "eth0" not in seen and "localhost" in seen
    assert (host["Memory"], host["PidsLimit"]) == (2**29, 256) and not host["CapAdd"] and not host["Binds"]


def test_22_more_workers_than_the_clients_default_pool(client, store, caplog):
    own, patches = task(client), [patch({SOURCE: f"{FIXED}# {n}\n"}) for n in range(12)]
    with open_engine(Sandboxes(), 12) as engine:
        verdicts = dict(grade_all(Grader(store, engine, Labelling(workers=12)), {own: patches}, str))
    assert [verdict.state for verdict in verdicts.values()] == ["resolved"] * 12
    assert "pool is full" not in caplog.text


def grading(client, folder, *patches):
    own = row(client)
    tasks = write_jsonl(folder / "tasks.jsonl", [own])
    lines = [{"instance_id": own["instance_id"], "model_name_or_path": "a/b", "model_patch": text} for text in patches]
    return ["grade", "--tasks", tasks, "--predictions", write_jsonl(folder / "p.jsonl", lines), "--out", folder / "out"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_21_and_23_no_container_outlives_its_run(client, tmp_path, number):
    command = grading(client, tmp_path, HANGS, HANGS + patch({"a": "b\n"}))
    child = servers.start(servers.SWERM, *command, "--gold-runs", "2")  # The controls then come before the patches.
    servers.wait_for(lambda: any(tmp_path.glob("out/store/controls/*.parquet")) and containers_of(client, child.pid))
    time.sleep(1)
    child.send_signal(number)
    _, err = child.communicate(timeout=5)
    assert child.returncode != 0 and "Traceback" not in err
    if number == signal.SIGKILL:
        with open_engine(Sandboxes(), 1):  # The next run.
            pass
    assert not containers_of(client, child.pid)
    assert not any(tmp_path.glob("out/store/verdicts/*"))


def test_23_only_the_containers_of_dead_runs_are_removed(client):
    dead = servers.start("true")
    dead.wait()
    owners = [f"{machine()}:{dead.pid}", f"{machine()}:1", f"elsewhere/1:{dead.pid}"]
    made = [
        client.containers.create(testbed.BASE, "true", labels=labels) for labels in [*({OWNER: o} for o in owners), {}]
    ]
    with open_engine(Sandboxes(), 1):
        left = {container["Id"] for container in client.api.containers(all=True)}
    assert [container.id in left for container in made] == [False, True, True, True]
    for container in made[1:]:
        container.remove()


def test_grade_writes_every_verdict_and_the_official_reports_and_resumes(client, tmp_path, swerm):
    command = grading(client, tmp_path, patch(FIX), patch({"a": "b\n"}), None)
    with (tmp_path / "p.jsonl").open("a") as file:
        file.write('{"instance_id": "no__such-1", "model_patch": "x"}\n{"cut off\n')
    assert swerm(*command).code == 1
    lines = testbed.jsonl(tmp_path / "out/verdicts.jsonl")
    assert [line["verdict"] for line in lines] == ["resolved", "unresolved", "unresolved", "error", "error"]
    name = lines[0]["instance_id"]
    assert json.loads((tmp_path / "out/a__b.swerm.json").read_text())["resolved_ids"] == [name]
    assert json.loads((tmp_path / "out/a__b.swerm-3.json").read_text())["empty_patch_ids"] == [name]
    report = json.loads((tmp_path / f"out/logs/run_evaluation/swerm-2/a__b/{name}/report.json").read_text())[name]
    assert report["tests_status"]["FAIL_TO_PASS"] == {"success": [], "failure": ["tests/test_calc.py::test_add"]}
    assert "controls of 0 tasks and tested 0 patches" in swerm(*command).out
    assert testbed.jsonl(tmp_path / "out/verdicts.jsonl") == lines


def test_no_engine_is_one_message(client, tmp_path, swerm, monkeypatch):
    command = grading(client, tmp_path, "")
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/none.sock")
    done = swerm(*command)
    assert done.code == 1 and done.err.count("\n") == 1 and "No Docker engine" in done.err
