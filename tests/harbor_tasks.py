"""Small tasks in Harbor's form."""

import json

from swerm.sources import load_tasks
from tests import testbed
from tests.factories import write_files
from tests.recipes import toml

SOLVE = "echo hello >greeting"
CHECK = "grep -qx hello greeting"


def script_for(check):
    return f"#!/bin/bash\nif {check}; then echo 1; else echo 0; fi >/logs/verifier/reward.txt\n"


def write_task(folder, check=CHECK, solve=SOLVE, files=None, image=testbed.BASE, **tables):
    """A file that is None is left out. `tables` go into task.toml."""
    environment = ({"docker_image": image, "workdir": "/app"} if image else {}) | tables.pop("environment", {})
    tables = {"version": "1.0", "environment": environment, **tables}
    texts = {
        "task.toml": "".join(f"{name} = {toml(value)}\n" for name, value in tables.items()),
        "instruction.md": f"Write hello to the file greeting. ({folder.name})\n",
        "tests/test.sh": script_for(check),
        "solution/solve.sh": f"#!/bin/bash\n{solve}\n",
    } | (files or {})
    return write_files(folder, {name: text for name, text in texts.items() if text is not None})


def harbor_task(folder, **options):
    found = load_tasks(str(write_task(folder, **options)))
    assert not found.refused
    return found.tasks[folder.name]


def scripted_policy(folder, name, commands):
    """A policy that runs, on each task, the commands given for its id."""
    script = {task: [[f"```mswea_bash_command\n{line}\n```" for line in lines]] for task, lines in commands.items()}
    write_files(folder, {f"{name}.json": json.dumps(script)})
    return {"name": name, "script": folder / f"{name}.json", "concurrency": 2}
