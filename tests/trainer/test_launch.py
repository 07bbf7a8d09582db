"""The launch itself, with work that needs no torch."""

import os
import shlex
import sys
from functools import partial

import psutil
import pytest

from swerm.errors import Outage, UserError
from swerm.trainer.launch import Job, launch
from tests import servers

LIKE_SRUN = """
import subprocess, sys
nodes = [subprocess.Popen(sys.argv[2:], stdin=subprocess.PIPE, bufsize=0) for _ in range(int(sys.argv[1]))]
line = sys.stdin.buffer.readline()
for node in nodes:
    node.stdin.write(line)
sys.exit(max(node.wait() for node in nodes))
"""


def job(code, folder, nodes=1):
    return Job(partial(exec, code, {}), nodes, 2, True, folder)


@pytest.mark.parametrize(
    "launcher",
    ["env NODE={node}", shlex.join([sys.executable, "-c", LIKE_SRUN, "{nodes}"])],
    ids=["once for each node", "once for all"],
)
def test_every_process_of_every_node_learns_its_place(tmp_path, monkeypatch, launcher):
    monkeypatch.setenv("MASTER_ADDR", "127.0.0.1")
    code = "import os; open('rank-{RANK}-{LOCAL_RANK}-of-{WORLD_SIZE}'.format(**os.environ), 'x').close()"
    launch(job(code, tmp_path, nodes=2), launcher, tmp_path)
    assert sorted(os.listdir(tmp_path)) == [f"rank-{rank}-{rank % 2}-of-4" for rank in range(4)]  # noqa: PTH208


@pytest.mark.parametrize(
    ("failure", "error", "cause"),
    [
        ("import swerm.errors; raise swerm.errors.UserError('Mend this.')", UserError, "Mend this"),
        ("os.kill(os.getpid(), 9)", Outage, "code -9"),
    ],
)
def test_a_process_that_fails_ends_the_others_and_its_cause_is_reported(tmp_path, failure, error, cause):
    code = f"import os, time\nif os.environ['RANK'] == '1': {failure}\ntime.sleep(3600)"
    with pytest.raises(error, match=cause):
        launch(job(code, tmp_path), None, tmp_path)


@pytest.mark.parametrize(("launcher", "error"), [("true", UserError), ("false", Outage)])
def test_a_launcher_that_runs_nothing_is_not_taken_for_success(tmp_path, launcher, error):
    with pytest.raises(error, match="The launcher ended"):
        launch(job("", tmp_path), launcher, tmp_path)


def test_no_process_outlives_a_killed_parent(tmp_path):
    code = "import os, time; open(f'pid-{os.getpid()}', 'x'); time.sleep(3600)"
    program = "import functools, pathlib, sys; from swerm.trainer.launch import Job, launch; here = pathlib.Path(sys.argv[1]); "
    program += "launch(Job(functools.partial(exec, sys.argv[2], {}), 1, 2, True, here), None, here)"
    parent = servers.start(sys.executable, "-c", program, tmp_path, code)
    servers.wait_for(lambda: len(list(tmp_path.glob("pid-*"))) == 2)
    processes = psutil.Process(parent.pid).children(recursive=True)
    parent.kill()
    parent.communicate(timeout=90)  # The output closes only when all that share it have ended.
    assert len(processes) == 3
