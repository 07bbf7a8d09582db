"""The real OpenHands, in containers with no network, against a scripted server."""

import json
import secrets
import tempfile
import time
from collections import Counter

import pytest

from benchmarks.common import write_jsonl
from swerm.collectors.rollouts.scaffolds.openhands import VERSION
from swerm.prompt.issue import issue_text
from swerm.sources import to_task
from swerm.store import Store
from tests import servers
from tests.collectors.test_import import stored
from tests.flows.test_cluster import ray_node
from tests.harbor_tasks import SOLVE, write_task
from tests.projects import row
from tests.recipes import write_recipe
from tests.servers import Provider, calling, failure, replay, serving

FINISH = calling("finish", message="Done.")
FIX = calling("file_editor", command="str_replace", path="/testbed/calc/__init__.py", old_str="a - b", new_str="a + b")


def terminal(command):
    return calling("terminal", command=command)


def collect(swerm, folder, rows, script, models=("p",), policy=None, **limits):
    with serving(Provider(script)) as server:
        common = {"endpoint": f"{server.url}/v1", "scaffold": "openhands", "concurrency": 1} | (policy or {})
        recipe = write_recipe(
            folder,
            sources=[{"name": "s", "tasks": write_jsonl(folder / "tasks.jsonl", rows)}],
            policies=[{"name": model, "model": model} | common for model in models],
            collect={"samples": 1} | limits,
        )
        done = swerm("collect", recipe)
    return done, stored(Store(folder / "store")), server


def actions(trajectory):
    return [(call.name, json.loads(call.arguments)) for turn in trajectory.messages for call in turn.tool_calls]


def actions_of(replies):
    functions = [reply["tool_calls"][0]["function"] for reply in replies]
    return [(function["name"], json.loads(function["arguments"])) for function in functions]


def test_openhands_solves_a_task_with_its_own_editor_and_terminal(client, tmp_path, swerm):
    steps = [
        calling("file_editor", command="view", path="/testbed/calc/__init__.py"),
        FIX,
        terminal("python -c 'import calc, sys; print(calc.add(5, 3), sys.prefix)'"),
        terminal("env | grep -c 'SWERM_TOKEN\\|LOCPATH\\|LD_LIBRARY_PATH'; ls /sys/class/net"),
        terminal("cd $(dirname $(command -v tmux))/../lib/python3.12/site-packages/requests && ls -1 sessions*"),
        FINISH,
    ]
    done, results, server = collect(swerm, tmp_path, [row(client)], lambda model, task, step: steps[step])
    assert done.code == 0, done.text
    ((found, resolved),) = results
    assert resolved and found.finished and (found.scaffold, found.scaffold_version) == ("openhands", VERSION)
    assert actions(found) == actions_of(steps) and found.patch.count("diff --git") == 1
    viewed, _, ran, searched, library = (message.content for message in found.messages if message.role == "tool")
    assert "a - b" in viewed and "8 /opt/" in ran and searched.startswith("0\n") and "eth0" not in searched
    assert library.startswith("sessions.pyc\n")  # The source of a library could hold a task's fix.
    assert issue_text(found.task) == "add() subtracts."
    assert {request["model"] for request in server.requests} == {"p"}


@pytest.mark.slow
def test_openhands_solves_real_tasks_of_two_sources(runnable, tmp_path, swerm):
    rows = [runnable["tobymao__sqlglot-3425"], runnable["oauthlib__oauthlib.1fd52536.combine_file__09vlzwgc"]]
    steps = {
        task.statement.strip()[:40]: [
            calling("file_editor", command="create", path="/tmp/fix.diff", file_text=task.gold_patch),
            terminal("git apply /tmp/fix.diff && git status --short"),
            terminal(f"git log --all --oneline | grep -vc 'Initial commit'; ls {' '.join(task.hidden_files)} /none"),
            FINISH,
        ]
        for task in map(to_task, rows)
    }

    def steps_for(text):
        return next(replies for start, replies in steps.items() if repr(start)[1:20] in text or start in text)

    done, results, _ = collect(swerm, tmp_path, rows, lambda model, task, step: steps_for(task)[step])
    assert done.code == 0 and [resolved for _, resolved in results] == [True, True], done.text
    for found, _ in results:
        assert actions(found) == actions_of(steps_for(found.task))
        hidden = next(task.hidden_files for task in map(to_task, rows) if task.instance_id == found.instance_id)
        searched = found.messages[5].content
        assert searched.startswith("0\n") and searched.count("No such file") == len(hidden) + 1


@pytest.mark.slow
def test_each_fault_lands_in_the_right_state(client, tmp_path, swerm):
    troubles = [failure(429, "slow down"), failure(429, "slow down"), "hang"]
    too_long = failure(400, "This model's maximum context length is 4096 tokens")
    scripts = {
        "flaky": [FIX, FINISH],
        "overflows": [FIX, too_long],
        "endless": [terminal(f"echo {number}") for number in range(9)],
        "killed": [terminal("ls"), terminal("kill -KILL $(grep -l run_openhand[s] /proc/*/cmdline | cut -d/ -f3)")],
        "down": [terminal("ls"), failure(503, "unavailable")],
        "chats": [terminal("ls"), {"role": "assistant", "content": "What now?"}],
    }

    def script(model, task, step):
        if model == "flaky" and troubles:
            trouble = troubles.pop()
            return time.sleep(8) or FINISH if trouble == "hang" else trouble
        if model == "overflows" and "Solve this issue" not in task:  # It asks for a summary, which does not fit either.
            return too_long
        return scripts[model][min(step, len(scripts[model]) - 1)]

    limits = {"max_steps": 5, "retries": 3, "request_seconds": 5}
    done, results, _ = collect(swerm, tmp_path, [row(client)], script, scripts, **limits)
    assert Counter((found.policy, found.exit_status, found.finished, resolved) for found, resolved in results) == {
        ("flaky", "finished", True, True): 1,
        ("overflows", "ContextWindowExceeded", False, True): 1,
        ("endless", "LimitsExceeded", False, False): 1,
        ("chats", "no_action", False, False): 1,
    }, done.text
    endless = next(found for found, _ in results if found.policy == "endless")
    assert len(endless.messages) == 10 and endless.messages[-1].content.startswith("4")
    assert done.code == 1 and "1 x agent: its program" in done.err and "1 x model: 503" in done.err


@pytest.mark.slow
def test_a_condensed_history_loses_no_step(client, tmp_path, swerm):
    steps = [terminal(f"echo {number}") for number in range(12)] + [FIX, FINISH]
    remaining = [*steps[:12], failure(400, "This model's maximum context length is 4096 tokens"), *steps[12:]]
    summaries = []

    def script(model, task, step):
        if "Solve this issue" in task and "<EVENT>" not in task:
            return remaining.pop(0)
        summaries.append(task)
        return {"role": "assistant", "content": "It has counted."}

    done, ((found, resolved),), _ = collect(swerm, tmp_path, [row(client)], script)
    assert resolved and summaries and actions(found) == actions_of(steps), done.text
    assert len(found.messages) == 2 * len(steps) - 1


@pytest.mark.slow
def test_openhands_takes_actions_written_as_text(client, tmp_path, swerm):
    def written(tool, parameter, value):
        content = f"<function={tool}>\n<parameter={parameter}>{value}</parameter>\n</function>"
        return {"role": "assistant", "content": content}

    task = row(client)
    steps = [written("terminal", "command", replay(to_task(task).gold_patch)), written("finish", "message", "Done.")]
    done, ((found, resolved),), server = collect(
        swerm, tmp_path, [task], lambda model, text, step: steps[step], policy={"actions": "text"}
    )
    assert resolved and found.finished and not any("tools" in request for request in server.requests), done.text


@pytest.mark.slow
def test_openhands_runs_on_ray_as_the_user_of_a_harbor_task(client, prefect_server, tmp_path):
    steps = [terminal(f"id -u; {SOLVE}"), FINISH]
    write_task(tmp_path / "tasks/greet", agent={"user": "nobody"}, environment={"workdir": "/tmp"})
    port = servers.free_port()
    environment = prefect_server | {"RAY_AUTH_TOKEN": secrets.token_hex(32), "RAY_TMPDIR": tempfile.mkdtemp()}
    node = ray_node("--head", f"--port={port}", "--include-dashboard=false", environment=environment)
    with serving(Provider(lambda model, task, step: steps[step])) as server:
        recipe = write_recipe(
            tmp_path,
            goal="pass@1",
            sources=[{"name": "s", "tasks": tmp_path / "tasks"}],
            policies=[{"name": "p", "model": "p", "endpoint": f"{server.url}/v1", "scaffold": "openhands"}],
            collect={"samples": 1},
            ray={"address": f"127.0.0.1:{port}"},
        )
        try:
            servers.wait_for(lambda: servers.is_open(port))
            done = servers.run(servers.SWERM, "run", recipe, env=environment)
        finally:
            servers.end(node)
    assert done.code == 0, done.text
    ((found, resolved),) = stored(Store(tmp_path / "store"))
    assert resolved and found.messages[1].content.startswith("65534")
