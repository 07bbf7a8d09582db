"""`make bench-gateway`: what the gateway adds to a call and to OpenHands' start, and how busy OpenHands keeps a server.

`ARGS=--quick` runs a small form of each, whose figures mean little.
"""

import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import docker

from benchmarks.common import SWERM, timed, verdict, write_jsonl
from swerm.collectors.rollouts.scaffolds.environments import INSIDE
from swerm.collectors.rollouts.scaffolds.openhands import OpenHands
from swerm.recipe import Policy, Sandboxes
from swerm.sandboxes import open_engine
from tests import projects, testbed
from tests.recipes import write_recipe
from tests.servers import Provider, calling, serving

FINISH = calling("finish", message="Done.")
OPENHANDS = {"scaffold": "openhands"}

# It times calls whose history has 100 turns and 200,000 characters, and sends the median as its last message.
CLIENT = """
import http.client, json, os, statistics, sys, time, urllib.parse

address = urllib.parse.urlsplit(os.environ["OPENAI_BASE_URL"])
connection = http.client.HTTPConnection(address.hostname, address.port)
headers = {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
output = 'def add(a, b):\\n    return "sum", a + b\\n\\n' * 50
turn = [{"role": "assistant", "content": "Next."}, {"role": "user", "content": output}]
history = [{"role": "system", "content": "Agent."}, {"role": "user", "content": "Task."}] + 100 * turn

def seconds_of(messages):
    body = json.dumps({"model": "p", "messages": messages}).encode()
    start = time.perf_counter()
    connection.request("POST", "/v1/chat/completions", body, headers)
    response = connection.getresponse()
    assert response.read() and response.status == 200
    return time.perf_counter() - start

median = statistics.median(seconds_of(history) for _ in range(int(sys.argv[1])))
seconds_of(history + [{"role": "user", "content": str(median)}])
"""


def collect(row, server, policy, samples=1):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        policies = [{"name": "p", "model": "p", "endpoint": f"{server.url}/v1"} | policy]
        sources = [{"name": "s", "tasks": write_jsonl(folder / "tasks.jsonl", [row])}]
        limits = {"samples": samples, "max_steps": 1000}
        timed(SWERM, "collect", write_recipe(folder, sources=sources, policies=policies, collect=limits))


def seconds_of_a_call(row, calls):
    """The median of the same client's calls: straight to the server, and from a container through the gateway."""
    with tempfile.TemporaryDirectory() as folder, serving(Provider(lambda *_: "ls")) as server:
        Path(folder, "client.py").write_text(CLIENT)
        variables = {"OPENAI_BASE_URL": server.url, "OPENAI_API_KEY": "none"}
        timed(sys.executable, Path(folder, "client.py"), calls, env=variables)
        direct = float(server.requests[-1]["messages"][-1]["content"])
        command = f'python "$SWERM_AGENT/client.py" {calls} && touch timed'  # An agent must act to be stored.
        collect(row, server, {"scaffold": "command", "scaffold_folder": folder, "scaffold_command": command})
        return direct, float(server.requests[-1]["messages"][-1]["content"])


def seconds_to_start(row, runs):
    """The median time until OpenHands' first call: from its launch on the host, and from the start of a rollout.

    A rollout starts as soon as the policy's trial call is answered, so its time includes the container's set-up.
    """
    with open_engine(Sandboxes(), 1) as engine:
        (environment,) = OpenHands(Policy(name="p", model="p", **OPENHANDS)).install(engine)
    times = {}

    def trial(model):
        times["start"] = time.perf_counter()
        return "ls"

    def script(model, task, step):
        if step:
            return FINISH
        times["call"] = time.perf_counter()
        return calling("think", thought="Nothing to do.")

    alone, in_a_rollout = [], []
    with serving(Provider(script, trial)) as server:
        for _ in range(runs):
            times["start"] = time.perf_counter()
            run_on_the_host(environment, server)
            alone.append(times["call"] - times["start"])
            collect(row, server, OPENHANDS)
            in_a_rollout.append(times["call"] - times["start"])
    return statistics.median(alone), statistics.median(in_a_rollout)


def run_on_the_host(environment, server):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "task").write_text("Do nothing.")
        variables = {
            "PATH": f"{environment / 'bin'}:{os.defpath}",
            "HOME": folder,
            "TMUX_TMPDIR": folder,
            "LANG": "C.UTF-8",
            "SWERM_GATEWAY": f"{server.url}/v1",
            "SWERM_TOKEN": "none",
            "SWERM_TASK_FILE": "task",
            "SWERM_REPORT_FILE": "report",
        }
        command = [environment / "bin/python", "-I", INSIDE / "run_openhands.py", "tools", "3"]
        subprocess.run(command, cwd=folder, env=variables, check=True, capture_output=True)
        assert json.loads(Path(folder, "report").read_text())["exit_status"] == "finished"


def busy_share(row, agents, reply_seconds, window_seconds):
    """The share of its slots that the server has in use, from when every agent has made its first call."""
    spans, opening, chance = [], [], random.Random(0)
    all_started = threading.Barrier(agents, action=lambda: opening.append(time.perf_counter()))

    def script(model, task, step):
        if step == 0:
            all_started.wait(600)
        start = time.perf_counter()
        seconds_left = opening[0] + window_seconds - start
        seconds = reply_seconds * chance.uniform(0.5, 1.5)
        time.sleep(max(0, min(seconds, seconds_left)))
        spans.append((start, time.perf_counter()))
        if seconds >= seconds_left:
            return FINISH if step else calling("think", thought="Nothing to do.")
        return calling("terminal", command=f"seq {step} 500")

    with serving(Provider(script)) as server:
        collect(row, server, OPENHANDS | {"concurrency": agents}, samples=agents)
    closing = opening[0] + window_seconds
    return sum(max(0, min(end, closing) - start) for start, end in spans) / (agents * window_seconds)


def main():
    quick = "--quick" in sys.argv
    calls, starts, agents, window_seconds = (30, 1, 2, 15) if quick else (200, 3, 16, 40)
    client = docker.from_env()
    testbed.build_base(client)
    row = projects.row(client)
    direct, through = (1000 * seconds for seconds in seconds_of_a_call(row, calls))
    alone, in_a_rollout = seconds_to_start(row, starts)
    busy = busy_share(row, agents, 10, window_seconds)
    call = f"the gateway adds {through - direct:.1f} ms to a call of {direct:.1f} ms with 50,000 tokens (10 ms)"
    start = f"a rollout adds {in_a_rollout - alone:.1f} s to OpenHands' own start of {alone:.1f} s (2 s)"
    server = f"{agents} rollouts of OpenHands keep a server of 10 s a reply {busy:.0%} busy (90%)"
    verdict({call: through - direct < 10, start: in_a_rollout - alone < 2, server: busy >= 0.9})


if __name__ == "__main__":
    main()
