"""Agents that run inside the sandbox. The agent here is a small command, which starts quickly."""

import json
import shlex
import shutil
import signal
import socket
import sys
import time
from collections import Counter
from functools import partial
from pathlib import Path

import psutil
import pytest

from benchmarks.common import write_jsonl
from swerm.collectors.rollouts.scaffolds import command, identity_of, mini, openhands, scaffold_of
from swerm.collectors.rollouts.scaffolds.environments import INSIDE, Contents, environment
from swerm.collectors.rollouts.scaffolds.sandboxed import Ending, Program
from swerm.errors import UserError
from swerm.recipe import Policy, load_recipe
from swerm.store import Store
from tests import servers
from tests.collectors.test_import import stored
from tests.factories import write_files
from tests.projects import row
from tests.recipes import example_script, local_recipe, write_recipe
from tests.servers import SWERM, Provider, failure, serving

AGENT = Path(__file__).with_name("agent")
COMMAND = {"scaffold": "toy", "scaffold_folder": AGENT, "scaffold_command": 'python -B "$SWERM_AGENT/agent.py"'}
DONE = {"role": "assistant", "content": "Done."}
ONE = {"instance_ids": ["*mean*"]}
KEY = "a-key-with-no-known-prefix"


def fixing(model, task, step):
    return DONE if step else example_script("good", task, step)


def outcomes(folder):
    return Counter((found.policy, found.exit_status, resolved) for found, resolved in stored(Store(folder / "store")))


def docker_recipe(folder, task, server, policy=None):
    own = {"name": "p", "model": "p", "endpoint": f"{server.url}/v1"} | COMMAND | (policy or {})
    sources = [{"name": "s", "tasks": write_jsonl(folder / "tasks.jsonl", [task])}]
    return write_recipe(folder, sources=sources, policies=[own], collect={"samples": 1})


def test_each_ending_of_a_command_lands_in_the_right_state(example, provider, tmp_path, swerm):
    long_reply = DONE | {"content": 'It\'s "done": $(true) \\ \0 \u00e9 ' * 9000}
    second_steps = {
        "good": long_reply,
        "endless": "true",
        "overflows": failure(400, "This model's maximum context length is 4096 tokens"),
        "killed": "kill -KILL $PPID",
        "relay-killed": "kill -KILL 0",
        "down": failure(503, "unavailable"),
    }

    def script(model, task, step):
        if model == "idle":
            return DONE
        return second_steps[model] if step else fixing(model, task, step)

    provider.script = script
    limits = {"samples": 1, "max_steps": 3, "retries": 1}
    recipe = local_recipe(tmp_path, example, provider, [*second_steps, "idle"], ONE, COMMAND, collect=limits)
    done = swerm("collect", recipe)
    assert outcomes(tmp_path) == {
        ("good", "finished", True): 1,
        ("endless", "LimitsExceeded", True): 1,
        ("overflows", "ContextWindowExceeded", True): 1,
    }, done.text
    for error in ("ended with exit code 137", "its program was killed", "model: 503", "before its first command"):
        assert error in done.err
    good = next(found for found, _ in stored(Store(tmp_path / "store")) if found.policy == "good")
    assert (good.scaffold, good.finished, good.messages[-1].content) == ("toy", True, long_reply["content"])
    assert {request["temperature"] for request in provider.requests} == {1.0} and done.code == 1


def test_an_agent_that_did_not_have_its_chance_is_no_negative(example, provider, tmp_path, swerm):
    picture = {"role": "user", "content": [{"type": "image_url", "image_url": {"url": f"{provider.url}/a.png"}}]}
    refused = f"import agent; agent.post({{'messages': [{picture}]}})"
    second_steps = {
        "blank": {"role": "assistant", "content": ""},
        "killed-after-overflow": failure(400, "This model's maximum context length is 4096 tokens"),
        "refused": f'cd "$SWERM_AGENT" && python -B -c {shlex.quote(refused)}; sleep 600',
        "impatient": DONE,
    }

    def script(model, task, step):
        if step and model == "impatient":
            time.sleep(5)
        return second_steps[model] if step else "true"

    provider.script = script
    policies = [COMMAND | {"name": model, "model": model, "endpoint": f"{provider.url}/v1"} for model in second_steps]
    policies[1]["scaffold_command"] += " || kill -KILL $$"
    policies[3]["scaffold_command"] = f"PATIENCE=4 GIVES_UP=1 {COMMAND['scaffold_command']}"
    limits = {"samples": 1, "max_seconds": 15}
    done = swerm("collect", local_recipe(tmp_path, example, provider, source=ONE, policies=policies, collect=limits))
    assert outcomes(tmp_path) == {("blank", "finished", None): 1, ("impatient", "finished", None): 1}, done.text
    for cause in ("sent it blank", "exit code 137", "refused its last request", "did not wait"):
        assert cause in done.err


@pytest.mark.parametrize(("edit", "stored_as"), [("sed -i s,//,/, mean.py", {("p", "finished", True): 1}), (":", {})])
def test_an_agent_of_one_call_has_acted_if_it_changed_a_file(example, provider, tmp_path, swerm, edit, stored_as):
    call = "import agent; agent.post({'messages': 2 * [{'role': 'user', 'content': 'Fix it.'}]})"
    once = {"scaffold_command": f'PYTHONPATH="$SWERM_AGENT" python -B -c {shlex.quote(call)} && {edit}'}
    provider.script = lambda model, task, step: DONE
    swerm("collect", local_recipe(tmp_path, example, provider, ["p"], ONE, COMMAND | once))
    assert outcomes(tmp_path) == stored_as


def test_a_scaffold_on_the_host_need_not_catch_the_gateways_limits(example, provider, tmp_path, swerm, monkeypatch):
    def run(self, task, workspace, gateway):
        history = [{"role": "system", "content": "Agent."}, {"role": "user", "content": task.statement}]
        while True:
            history = [*history, gateway.complete({"messages": history}).message, {"role": "user", "content": "Go on."}]

    monkeypatch.setattr(mini.MiniSweAgent, "run", run)
    too_long = failure(400, "This model's maximum context length is 4096 tokens")
    provider.script = lambda model, task, step: too_long if step and model == "overflows" else "ls"
    limits = {"samples": 1, "max_steps": 2}
    swerm("collect", local_recipe(tmp_path, example, provider, ["endless", "overflows"], ONE, collect=limits))
    assert set(outcomes(tmp_path)) == {
        ("endless", "LimitsExceeded", False),
        ("overflows", "ContextWindowExceeded", False),
    }


def test_an_agent_gets_a_home_and_a_way_past_the_images_proxy(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "nonexistent"))
    monkeypatch.setenv("no_proxy", "mirror")
    (tmp_path / "scratch").mkdir()
    for pipe in ("wake-host", "wake-relay"):
        (tmp_path / pipe).touch()
    done = servers.run(sys.executable, INSIDE / "relay.py", tmp_path, "bash", "-c", "echo ~ $no_proxy $NO_PROXY")
    assert done.out.split() == [str(tmp_path / "scratch"), "mirror,127.0.0.1", "mirror,127.0.0.1"]


def test_the_time_limit_ends_an_agent_in_the_middle_of_a_command(example, provider, tmp_path, swerm):
    provider.script = lambda model, task, step: "sleep 600" if step else fixing(model, task, step)
    limits = {"samples": 1, "max_seconds": 4}
    swerm("collect", local_recipe(tmp_path, example, provider, ["p"], ONE, COMMAND, collect=limits))
    assert outcomes(tmp_path) == {("p", "TimeExceeded", True): 1}


def test_a_call_that_the_agent_gave_up_on_and_sent_again_is_made_once(example, provider, tmp_path, swerm):
    provider.script = lambda model, task, step: time.sleep(0 if step else 2.5) or fixing(model, task, step)
    impatient = COMMAND | {"scaffold_command": f"PATIENCE=1 {COMMAND['scaffold_command']}"}
    swerm("collect", local_recipe(tmp_path, example, provider, ["p"], ONE, impatient))
    ((found, resolved),) = stored(Store(tmp_path / "store"))
    assert resolved and len(provider.requests) == 2 and len(found.messages) == 3


def test_the_way_to_the_gateway_needs_the_rollouts_token_and_ends_with_it(example, provider, tmp_path, swerm):
    call = "import agent; print(agent.post({'messages': [{'role': 'user', 'content': 'Hi'}]}, token='other')[0])"
    steps = ['echo "$OPENAI_BASE_URL"', f'cd "$SWERM_AGENT" && python -B -c {shlex.quote(call)}', DONE]
    provider.script = lambda model, task, step: steps[step]
    swerm("collect", local_recipe(tmp_path, example, provider, ["p"], ONE, COMMAND))
    ((found, _),) = stored(Store(tmp_path / "store"))
    address, status = (message.content.strip() for message in found.messages if message.role == "tool")
    assert status == "401" and len(provider.requests) == 3
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", int(address.rpartition(":")[2].removesuffix("/v1"))))


def test_a_search_of_the_sandbox_finds_no_key_hidden_test_or_later_commit(client, tmp_path, swerm, monkeypatch):
    monkeypatch.setenv("THE_KEY", KEY)
    places = "/.swerm /testbed /tmp /root /etc /proc/[0-9]*/environ /proc/[0-9]*/cmdline"
    steps = [
        f"grep -rlsa -D skip -e '{KEY[:-1]}[x]' -e 'same(calc.ad[d]' {places}",
        f"grep -rlsa -D skip 'def test_doubl[e]' {places}",
        "git log --all --reflog --format=%s; git log --all -p | grep -c 'a + b'",
        'touch "$SWERM_AGENT/new" "$SWERM_RUN" 2>&1 | grep -c Read-only; tail -n +2 /proc/net/route',
        DONE,
    ]
    later_commit = "sed -i 's/a - b/a + b/' calc/__init__.py && git -c user.name=a -c user.email=a@b commit -qam Fix"
    task = row(client, then=f"cd /testbed && {later_commit} && git branch later && git reset -q --hard HEAD~")
    with serving(Provider(lambda model, text, step: steps[step])) as server:
        done = swerm("collect", docker_recipe(tmp_path, task, server, {"api_key_env": "THE_KEY"}))
    assert done.code == 0 and server.requests[0]["key"] == f"Bearer {KEY}", done.text
    ((found, _),) = stored(Store(tmp_path / "store"))
    secrets, visible_test, history, mounts = (message.content for message in found.messages if message.role == "tool")
    assert "/testbed/tests/test_calc.py" in visible_test
    assert (secrets, history, mounts) == ("", "Initial commit\n0\n", "2\n")


@pytest.mark.parametrize(("logged", "result"), [("Done.", ("finished", False)), ("Fixed it.", ("unknown", None))])
def test_an_ending_is_believed_only_if_the_record_confirms_the_log(
    example, provider, tmp_path, swerm, monkeypatch, logged, result
):
    monkeypatch.setattr(command, "Program", partial(Program, own_endings={"finished": Ending(finished=True)}.get))
    report = json.dumps({"exit_status": "finished", "replies": [logged]})
    provider.script = lambda model, task, step: DONE if step else f"echo '{report}' >$SWERM_REPORT_FILE"
    swerm("collect", local_recipe(tmp_path, example, provider, ["p"], ONE, COMMAND))
    assert outcomes(tmp_path) == {("p", *result): 1}


@pytest.mark.parametrize("engine", ["local", "docker"])
def test_ctrl_c_leaves_nothing_behind(engine, example, provider, tmp_path, request):
    running = tmp_path / "agent.py"  # Its path tells this agent's processes from all others.
    marked = {"scaffold_command": f"{COMMAND['scaffold_command']} {running}"}
    provider.script = lambda model, task, step: "sleep 600" if step else "true"
    if engine == "local":
        recipe = local_recipe(tmp_path, example, provider, ["p"], ONE, COMMAND | marked)
    else:
        client = request.getfixturevalue("client")
        recipe = docker_recipe(tmp_path, row(client), provider, marked)
    (tmp_path / "temporary").mkdir()
    child = servers.start(SWERM, "collect", recipe, env={"TMPDIR": str(tmp_path / "temporary")})

    def processes():
        return [found for found in psutil.process_iter(["cmdline"]) if str(running) in str(found.info["cmdline"])]

    servers.wait_for(lambda: len(provider.requests) == 2 or child.poll() is not None)
    assert processes(), child.communicate()
    child.send_signal(signal.SIGINT)
    _, err = child.communicate(timeout=60)
    servers.wait_for(lambda: not processes(), 10)
    assert "Traceback" not in err and not list((tmp_path / "temporary").glob("swerm-*")) and not outcomes(tmp_path)
    if engine == "docker":
        owners = [box["Labels"].get("swerm.owner", "") for box in client.api.containers(all=True)]
        assert not [owner for owner in owners if owner.endswith(f":{child.pid}")]


def test_the_scaffold_and_its_version_identify_a_policy(tmp_path):
    def identity(**keys):
        return identity_of(Policy(name="p", model="m", **keys))

    folder = shutil.copytree(AGENT, tmp_path / "agent")
    own = {"scaffold": "toy", "scaffold_folder": str(folder), "scaffold_command": "run"}
    assert identity() == "eeafd6317dd85300cf8df3860f5262e7"  # As in release 0.1.0.
    assert identity(scaffold="openhands") == identity(scaffold="openhands", scaffold_version=openhands.VERSION)
    assert identity(**own) == identity(**own | {"scaffold_folder": str(AGENT)})
    identities = [
        identity(),
        identity(scaffold="openhands"),
        identity(scaffold="openhands", scaffold_version="1.0.0"),
        identity(**own),
        identity(**own | {"scaffold_command": "run --fast"}),
    ]
    (folder / "prompt.txt").write_text("Be quick.")
    assert len({*identities, identity(**own)}) == 6


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"scaffold": "open-hands"}, "there is no scaffold open-hands"),
        ({"scaffold": "openhands", "scaffold_version": "1.0 --index-url x"}, "must be a release"),
        ({"scaffold": "openhands", "scaffold_command": "run"}, "takes no `scaffold_command`"),
        ({"scaffold_folder": AGENT}, "takes no `scaffold_folder`"),
        ({"scaffold": "swe-agent"}, "it has no `scaffold_folder`"),
        ({"scaffold": "swe-agent", "scaffold_folder": AGENT}, "no checkout of SWE-agent"),
        (COMMAND | {"scaffold_folder": "."}, "Give the agent a folder of its own"),
        (COMMAND | {"scaffold_folder": "leaky"}, "the value of SOME_API_KEY is in its scaffold's .env"),
        (COMMAND | {"scaffold_folder": "cloned"}, "the value of SOME_API_KEY is in its scaffold's .git/config"),
        (COMMAND | {"scaffold_version": "0123456789ab"}, "is to run version 0123456789ab"),
    ],
)
def test_a_scaffold_that_cannot_run_safely_is_refused_before_any_call(
    example, provider, tmp_path, swerm, monkeypatch, keys, cause
):
    monkeypatch.setenv("SOME_API_KEY", KEY)
    for folder, file in (("leaky", ".env"), ("cloned", ".git/config")):
        if keys.get("scaffold_folder") == folder:
            write_files(tmp_path / folder, {file: f"KEY={KEY}"})
    done = swerm("collect", local_recipe(tmp_path, example, provider, ["p"], ONE, keys))
    assert done.code == 1 and cause in done.err and KEY not in done.text and not provider.trials


def test_a_cache_whose_path_has_a_colon_is_refused_before_any_download(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "a:b"))
    with pytest.raises(UserError, match="has a colon"):
        environment(Contents("relay"))


def test_doctor_checks_the_scaffold(example, provider, toy, tmp_path, swerm):
    def findings(keys):
        mix = {"tokenizer": toy / "moe"}
        return swerm("doctor", local_recipe(tmp_path, example, provider, ["served"], None, keys, mix=mix)).out

    assert "ok      the scaffold of served" in findings(COMMAND)
    assert "FAILED  the scaffold of served" in findings(COMMAND | {"scaffold_version": "other"})


def test_the_papers_recipe_names_scaffolds_that_exist_and_can_be_estimated_without_them(example, tmp_path, swerm):
    policies = load_recipe(Path(__file__).parents[2] / "recipes/paper.toml").policies
    assert {policy.scaffold for policy in policies} == {"openhands", "swe-agent"}
    with pytest.raises(UserError, match="checkout of"):
        scaffold_of(policies[-1])
    given = [policy.model_dump(exclude_none=True) for policy in policies]
    sources = [{"name": "s", "tasks": example / "tasks.jsonl"}]
    done = swerm("collect", write_recipe(tmp_path, sources=sources, policies=given), "--dry-run")
    assert done.code == 0 and "cannot run until its scaffold is in" in done.err and "$" in done.out
