"""Runs every data stage of a recipe in a forked child, which is killed at a chosen moment.

A moment is the n-th time that the child opens, renames or removes a file, starts a process or sends a request, so
kills land between and inside the writes of each stage. Run as a program, since a test's process has threads.
"""

import json
import os
import random
import signal
import sys
from pathlib import Path

import swerm.collectors.rollouts.scheduler  # Imported once, before any fork.
import swerm.publish.push  # noqa: F401
from swerm.collectors import tasks
from swerm.recipe import load_recipe
from swerm.stages import build, collect, imports, label, publish
from swerm.store import Store

EVENTS = {"open", "os.rename", "os.remove", "os.mkdir", "subprocess.Popen", "socket.connect", "http.client.send"}
STAGES = {
    "import": imports.import_all,
    "collect": lambda recipe: collect.collect(recipe, tasks.select_tasks(recipe)),
    "label": lambda recipe: label.label(recipe, tasks.select_tasks(recipe)),
    "compact": lambda recipe: Store(recipe.store).compact(2),
    "build": build.build,
    "push": lambda recipe: publish.push(Path(recipe.mix.out), recipe.publish.repo_id, True),
}


def attempt(recipe, stage, moment):
    """Returns how many moments passed, or None if the child was killed."""
    reader, writer = os.pipe()
    if (child := os.fork()) == 0:
        os.setsid()
        os.dup2(2, 1)
        passed = [0]

        def count(event, arguments):
            if event in EVENTS and not str(arguments[0]).endswith((".py", ".pyc")):
                passed[0] += 1
                if passed[0] == moment:
                    os.killpg(0, signal.SIGKILL)

        sys.addaudithook(count)
        STAGES[stage](load_recipe(recipe))
        os.write(writer, str(passed[0]).encode())
        os._exit(0)
    os.close(writer)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status in (0, -signal.SIGKILL), status
    return None if status else int(os.read(reader, 99))


if __name__ == "__main__":
    calm, troubled, kills = sys.argv[1], sys.argv[2], int(sys.argv[3])
    chance, killed = random.Random(0), {}
    for stage in STAGES:
        moments = attempt(calm, stage, 0)
        # Long stages are killed early in what is left of them, so that each kill finds work under way.
        span = max(3, moments if stage in ("import", "build", "push") else 2 * moments // (kills + 1))
        killed[stage] = sum(attempt(troubled, stage, chance.randint(1, span)) is None for _ in range(kills))
        attempt(troubled, stage, 0)
    print(json.dumps(killed))
