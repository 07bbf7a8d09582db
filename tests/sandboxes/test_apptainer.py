"""Real Apptainer and a real registry on loopback. None of it needs Docker or root: `.ci/as-user pytest THIS_FILE`."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from pathlib import Path
from types import SimpleNamespace
from typing import get_args

import psutil
import pytest

from benchmarks.common import write_jsonl
from swerm.errors import Outage, UserError
from swerm.labelers.grader import Grader
from swerm.labelers.judges import Judges
from swerm.recipe import Labelling, Sandboxes
from swerm.records import SandboxKind
from swerm.sandboxes import ENGINES, open_engine, pulls
from swerm.sandboxes.apptainer import network
from swerm.sources import to_task
from tests import servers, testbed
from tests.factories import diff, write_files
from tests.harbor_tasks import SOLVE, harbor_task
from tests.labelers.test_final_state import verdict_after
from tests.registry import Limiter, push, serving_images, small_root
from tests.sandboxes.host_folder import folder_with_socket

IMAGE = "tasks/own"
FILES = {"answer": "wrong\n", "check.sh": "grep -q right answer && echo PASSED t\n"}
RIGHT = diff(FILES, {"answer": "right\n"})
ROW = {
    "instance_id": "own__task-1",
    "problem_statement": "The answer is wrong.",
    "patch": RIGHT,
    "FAIL_TO_PASS": ["t"],
    "docker_image": IMAGE,
    "install_config": {"test_cmd": "bash check.sh"},
}


def apptainer(**settings):
    return open_engine(Sandboxes(kind="apptainer", **settings), 2)


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    """It holds IMAGE, and three images of one file. The cache and TMPDIR are the tests' own."""
    if not (shutil.which("apptainer") and shutil.which("docker-registry")):
        must_run = os.environ.get("CI") and os.getuid() != 0
        (pytest.fail if must_run else pytest.skip)(
            "needs apptainer and docker-registry; CI runs it through .ci/as-user"
        )
    folder = tmp_path_factory.mktemp("apptainer")
    root = small_root(write_files(folder / "root/testbed", FILES).parent)
    for command in ("init -qb main", "add -A", "-c user.name=t -c user.email=t@localhost commit -qm start"):
        testbed.sh("git", *command.split(), cwd=root / "testbed")
    with (
        serving_images(folder) as address,
        servers.serving(Limiter(address)) as limiter,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setenv("XDG_CACHE_HOME", str(folder / "a cache, shared: yes"))
        patch.setenv("TMPDIR", str(tmp_path_factory.mktemp("runs")))
        patch.setattr(tempfile, "tempdir", None)
        digest = push(address, IMAGE, root, Env=["GREETING=a $b, `c`"], WorkingDir="/testbed")
        for name in "abc":
            push(address, f"tasks/{name}", write_files(folder / name, {"content": name * 100_000}), User="nobody")
        yield SimpleNamespace(digest=digest, limiter=limiter, mirror=limiter.url.removeprefix("http://"))


@pytest.fixture(scope="module")
def engine(registry):
    with apptainer(mirror=registry.mirror, memory_gb=0.2, processes=40) as opened, opened.images.lease(IMAGE):
        yield opened


@pytest.fixture
def box(engine, registry):
    with engine.start(registry.digest, "", False) as started:
        yield started


def test_every_engine_can_be_chosen():
    assert set(ENGINES) == set(get_args(SandboxKind))


def test_each_sandbox_is_a_clean_and_writable_copy_of_the_image(engine, registry):
    assert engine.images.on_disk(IMAGE) == registry.digest
    script = (
        'echo "$(id -u) $PWD $GREETING"; cat answer "$SWERM_IO/given"; rm -r /testbed && mkdir /testbed && ls /testbed'
    )
    for _ in range(2):
        with engine.start(registry.digest, "", False) as box:
            box.put({"given": b"x" * 200_000})
            result = box.run(script, 60)
        assert (result.output, result.code) == (b"0 /testbed a $b, `c`\nwrong\n" + b"x" * 200_000, 0)


def test_a_sandbox_has_no_variable_and_no_server_of_the_host(engine, registry, monkeypatch, tmp_path):
    for name in ("SOME_API_KEY", "APPTAINERENV_KEY", "SINGULARITYENV_KEY"):
        monkeypatch.setenv(name, "secret")
    monkeypatch.setenv("APPTAINER_BIND", str(write_files(tmp_path, {"note": "secret"})))
    with engine.start(registry.digest, "", False) as box, socket.create_server(("127.0.0.1", 0)) as server:
        seen = box.run(f"env; cat /proc/*/environ {tmp_path}/note; getent hosts localhost", 60).output
        assert b"secret" not in seen and b"localhost" in seen
        assert box.run("grep -c : /proc/net/dev", 60).output == b"1\n"
        assert b"refused" in box.run(f": </dev/tcp/127.0.0.1/{server.getsockname()[1]}", 60).output


def test_a_patch_neither_reads_nor_writes_the_home_folder_or_the_store(engine, store, tmp_path):
    with tempfile.TemporaryDirectory(dir=Path.home()) as home:
        notes = [write_files(folder, {"note": "private"}) / "note" for folder in (Path(home), tmp_path / "store")]
        prying = "".join(f"cat {note}; mkdir -p {note.parent}; echo changed >{note}; cat {note}\n" for note in notes)
        task = to_task(ROW | {"install_config": {"test_cmd": "bash answer; bash check.sh"}})
        verdict = Grader(store, engine, Labelling()).grade(task, diff(FILES, {"answer": f"# right\n{prying}"}))
        assert verdict.state == "resolved", verdict.log
        assert verdict.log.count("changed") >= 2 and "private" not in verdict.log
        assert [note.read_text() for note in notes] == ["private"] * 2


def test_a_folder_stays_read_only_and_its_socket_answers(engine, registry):
    with folder_with_socket(prefix='a, "b": ') as folder:
        ask = """perl -e 'socket(S, 1, 1, 0); connect(S, pack("S Z108", 1, "socket")); print <S>'"""
        with engine.start(registry.digest, str(folder), False, [folder]) as box:
            assert box.run(f"cat note; {ask}", 60).output == b"hello\nthe host"
            assert box.run('mount -o remount,bind,rw "$PWD"; echo changed >note || rm note', 60).code != 0
        assert (folder / "note").read_text() == "hello\n"
    with pytest.raises(Outage, match="not a folder"), engine.start(registry.digest, "/", False, [folder]):
        pass


def test_a_snapshot_keeps_what_was_written_and_what_was_removed(engine, registry, box):
    box.put({"private": b"x"})
    box.run("cd /; rm -r testbed; mkdir testbed; echo installed >testbed/stamp", 60)
    with engine.snapshot(box) as digest:
        for _ in range(2):
            with engine.start(digest, "", False) as later:
                assert later.run('ls -A; cat stamp; rm stamp; ls "$SWERM_IO" 2>&-', 60).output == b"stamp\ninstalled\n"


def sleepers(seconds):
    return [one for one in psutil.process_iter(["cmdline"]) if one.info["cmdline"] == ["sleep", seconds]]


def test_the_deadline_ends_every_process(box):
    box.run("setsid sleep 7001 >/dev/null 2>&1 &", 60)
    servers.wait_for(lambda: sleepers("7001"))
    assert box.run("sleep 7001", 1).code is None
    servers.wait_for(lambda: not sleepers("7001"), 10)


def test_a_test_that_runs_wild_leaves_the_sandbox_working(box):
    assert box.run("kill 0", 60).code == 128 + signal.SIGTERM
    assert box.run("""perl -e '$n = 5e8; $held = "x" x $n; sleep 600'""", 60).code == 128 + signal.SIGKILL
    assert box.run("""perl -e '$n = 5e7; $held = "x" x $n; fork; fork; fork; sleep 2'""", 60).code == 0


def test_processes_are_limited_or_the_engine_says_that_they_are_not(engine, box):
    forks = "perl -e 'for (1..60) { $pid = fork; defined $pid or exit 9; $pid or sleep(5), exit }'"
    is_limited = box.run(forks, 60).code == 9
    assert is_limited != any("sandbox.processes" in caveat for caveat in engine.caveats)


def test_a_test_that_is_ended_along_with_its_job_gives_no_result(box):
    def end_the_job():
        servers.wait_for(lambda: sleepers("7002"))
        sleeper = sleepers("7002")[0]
        tether = next(parent for parent in sleeper.parents() if parent.ppid() == os.getpid())
        for process in (tether, sleeper):
            process.terminate()

    threading.Thread(target=end_the_job, daemon=True).start()
    with pytest.raises(Outage, match="stopped from outside"):
        box.run("sleep 7002", 60)


def grading(folder, row, *patches):
    lines = [{"instance_id": row["instance_id"], "model_patch": patch} for patch in patches]
    files = ["--tasks", write_jsonl(folder / "t.jsonl", [row]), "--predictions", write_jsonl(folder / "p.jsonl", lines)]
    return ["grade", *files, "--out", folder / "out", "--sandbox", "apptainer"]


def test_grade_gives_verdicts(engine, swerm, tmp_path):
    done = swerm(*grading(tmp_path, ROW, RIGHT, diff(FILES, {"answer": "still wrong\n"})))
    assert done.code == 0, done.text
    assert [line["verdict"] for line in testbed.jsonl(tmp_path / "out/verdicts.jsonl")] == ["resolved", "unresolved"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_no_process_and_no_folder_outlives_its_run(engine, tmp_path, number):
    runs = set(Path(tempfile.gettempdir()).glob("swerm-apptainer-*"))
    hangs = ROW | {"install_config": {"test_cmd": "setsid sleep 7003 & sleep 7003"}}
    child = servers.start(servers.SWERM, *grading(tmp_path, hangs, RIGHT))
    servers.wait_for(lambda: len(sleepers("7003")) >= 2)
    descendants = psutil.Process(child.pid).children(recursive=True)
    child.send_signal(number)
    assert "Traceback" not in child.communicate(timeout=30)[1] and child.returncode != 0
    _, alive = psutil.wait_procs(descendants, timeout=10)
    assert not [process for process in alive if process.status() != psutil.STATUS_ZOMBIE]
    with apptainer():
        pass
    assert set(Path(tempfile.gettempdir()).glob("swerm-apptainer-*")) == runs


def test_a_harbor_task_with_a_prebuilt_image_is_judged(engine, store, tmp_path):
    judges, task = Judges(Grader(store, engine, Labelling())), harbor_task(tmp_path / "task", image=IMAGE)
    assert [verdict_after(judges, task, command).state for command in (SOLVE, "true")] == ["resolved", "unresolved"]


LEASE = """
import sys
from swerm.recipe import Sandboxes
from swerm.sandboxes import open_engine
with open_engine(Sandboxes(kind="apptainer", mirror=sys.argv[1]), 1) as engine:
    print("ready", flush=True)
    input()
    with engine.images.lease("tasks/a") as digest:
        print(digest, engine.images.defaults(digest).user)
"""


def test_two_processes_that_want_an_image_at_once_convert_it_once(registry, tmp_path):
    command, environment = [sys.executable, "-c", LEASE, registry.mirror], {"XDG_CACHE_HOME": str(tmp_path)}
    children = [servers.start(*command, env=environment, stdin=subprocess.PIPE) for _ in range(2)]
    assert [child.stdout.readline() for child in children] == ["ready\n"] * 2
    registry.limiter.blobs = 0
    for child in children:
        print(file=child.stdin, flush=True)
    first, second = (child.communicate(timeout=120)[0] for child in children)
    assert first == second and first.endswith(" nobody\n")
    assert registry.limiter.blobs == 2  # One layer and one configuration.


def test_pulls_back_off_and_the_budget_spares_what_another_run_uses(registry, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(pulls, "FIRST_WAIT", 0.05)
    registry.limiter.refusals = 2
    with apptainer(mirror=registry.mirror) as other, other.images.lease("tasks/a"):
        with apptainer(mirror=registry.mirror, disk_gb=1e-6) as engine:
            for name in ("tasks/b", "tasks/c"):
                with engine.images.lease(name):
                    pass
            assert [bool(engine.images.on_disk(f"tasks/{name}")) for name in "abc"] == [True, False, True]
        assert [bool(other.images.on_disk(f"tasks/{name}")) for name in "abc"] == [True, False, False]
    assert not list(tmp_path.glob("swerm/apptainer/unfinished/*"))


@pytest.mark.parametrize(
    ("image", "words"), [("tasks/absent", "could not pull .*tasks/absent"), ("/task/Dockerfile", "cannot build")]
)
def test_an_image_that_cannot_be_had_is_named(engine, image, words):
    with pytest.raises(Outage, match=words), engine.images.lease(image):
        pass


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ("--net --network none/", "shares the host's net namespace"),
        ("--drop-caps /--drop-caps CHOWN --env UNUSED=", "change its mounts"),
        ("exec/exec --no-such-flag", "no-such-flag"),
    ],
)
def test_an_apptainer_that_does_not_isolate_is_refused(registry, tmp_path, monkeypatch, change, words):
    old, new = (part.split() for part in change.split("/"))
    wrapper = f"""#!{sys.executable}
import os, sys
words = "\\0".join(sys.argv).replace("\\0".join({old}) + "\\0", "".join(w + "\\0" * (w[-1] != "=") for w in {new}), 1)
os.execv({shutil.which("apptainer")!r}, words.split("\\0"))
"""
    (write_files(tmp_path, {"apptainer": wrapper}) / "apptainer").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    with pytest.raises(UserError, match=words), apptainer():
        pass


def test_an_apptainer_from_a_module_finds_its_libraries_and_the_sandbox_does_not(registry, tmp_path, monkeypatch):
    wrapper = f'#!/bin/sh\n[ "$LD_LIBRARY_PATH" = /module/lib ] && exec {shutil.which("apptainer")} "$@"\n'
    (write_files(tmp_path, {"apptainer": wrapper}) / "apptainer").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setenv("LD_LIBRARY_PATH", "/module/lib")
    with (
        apptainer(mirror=registry.mirror) as engine,
        engine.images.lease(IMAGE) as digest,
        engine.start(digest, "", False) as box,
    ):
        variables = box.run("env; cat /proc/1/environ", 60).output
    assert b"GREETING" in variables
    assert b"/module/lib" not in variables


# It runs in a network namespace of its own, where the only address besides loopback is that of its own server.
ONLINE = f"""
import socket
import subprocess
from swerm.recipe import Sandboxes
from swerm.sandboxes import open_engine
server = socket.create_server(("", 80))
with open_engine(Sandboxes(kind="apptainer"), 1) as engine:
    with engine.start(engine.images.on_disk("{IMAGE}"), "", True) as box:
        for step in (lambda: None, box.disconnect, box.reconnect):
            step()
            print([box.run(f": </dev/tcp/{{host}}/80", 60).code == 0 for host in ("192.0.2.1", "10.0.2.2")])
"""


def test_a_network_can_be_taken_and_given_back_and_never_leads_to_the_hosts_loopback(engine):
    if network.what_is_missing() or not shutil.which("ip"):
        pytest.skip(network.what_is_missing() or "needs ip")
    alone = ["unshare", "--net", *(["--map-root-user"] if os.getuid() else [])]
    set_up = 'ip link set lo up && ip address add 192.0.2.1 dev lo && exec "$@"'
    done = servers.run(*alone, "sh", "-c", set_up, "sh", sys.executable, "-c", ONLINE)
    assert done.out == "[True, False]\n[False, False]\n[True, False]\n", done.text
