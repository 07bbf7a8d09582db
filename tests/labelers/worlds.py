"""Tasks whose tests are lines of bash, in the local sandbox, where a run takes a small part of a second."""

import subprocess
from contextlib import contextmanager

from swerm.recipe import Sandboxes
from swerm.sandboxes.local import LocalEngine
from swerm.sources import to_task
from tests.factories import diff, write_files

CODE = {"code.sh": "fixed=0\n"}
_RUNNER = """
. ./code.sh; . "$SWERM_IO/world"
check() { if (($2)); then echo "PASSED $1"; else echo "FAILED $1"; fi; }
"""


class World:
    """An engine whose sandboxes find variables in a file: `online`, `run` (counted from 1), and what `draw` gives."""

    def __init__(self, draw=dict, engine=None):
        self.engine, self.draw, self.networks = engine or LocalEngine(Sandboxes(kind="local")), draw, []

    def __getattr__(self, name):
        return getattr(self.engine, name)

    @property
    def runs(self):
        return len(self.networks)

    @contextmanager
    def start(self, digest, workdir, network, **options):
        self.networks.append(network)
        values = {"online": network, "run": self.runs} | self.draw()
        with self.engine.start(digest, workdir, False, **options) as box:
            box.put({"world": "".join(f"{name}={int(value)}\n" for name, value in values.items()).encode()})
            yield box


def commit(folder, files):
    write_files(folder, files)
    script = "git init -q; git add -A; git -c user.name=t -c user.email=t@localhost commit -qm change"
    subprocess.run(script, shell=True, check=True, cwd=folder)
    return folder


def code(text):
    """A patch that makes this the project's code."""
    return diff(CODE, {"code.sh": f"{text}\n"})


def shell_row(folder, script, fail_to_pass=("fix",), pass_to_pass=("old",), install=None):
    """`check NAME EXPRESSION` is one test of the script. The gold patch sets `fixed` to 1."""
    return {
        "instance_id": "owner__shell-1",
        "patch": code("fixed=1"),
        "FAIL_TO_PASS": list(fail_to_pass),
        "PASS_TO_PASS": list(pass_to_pass),
        "docker_image": str(commit(folder / "repository", CODE)),
        "install_config": {"test_cmd": _RUNNER + script, "install": install},
    }


def shell_task(folder, script, **options):
    return to_task(shell_row(folder, script, **options))
