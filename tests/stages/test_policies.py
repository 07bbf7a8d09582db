"""A slot is filled only by a policy that had its chance."""

import json
import time
from collections import Counter

import pytest

from benchmarks.common import write_jsonl
from swerm.collectors.rollouts.gateway import Gateway, Supervision
from swerm.collectors.rollouts.gateway.upstreams import upstream_of
from swerm.collectors.sealing import seal
from swerm.errors import Failure
from swerm.labelers.grader import Grader
from swerm.recipe import Collect, Policy
from swerm.records import Label, Message, Trajectory, Verdict
from swerm.store import Store
from tests.collectors.test_import import stored
from tests.projects import row
from tests.recipes import example_script, local_recipe, write_recipe
from tests.servers import SUBMIT, Provider, failure, serving

TWO = {"instance_ids": ["*mean*", "*clamp*"]}
UNPARSED = {"role": "assistant", "content": '<tool_call>{"name": "bash", "arguments": {"command": "ls"}}</tool_call>'}


TOO_LONG = failure(400, "Input length (9000 tokens) exceeds the maximum allowed length (8186 tokens).")
BROKEN = {
    "no parser": (UNPARSED, 3, "tool-call parser"),
    "max_tokens": (failure(400, "Requested token count exceeds the model's maximum context length"), 1, "max_tokens"),
    "no tools": (failure(400, '"auto" tool choice requires --enable-auto-tool-choice'), 1, "enable-auto-tool-choice"),
    "no credit": (failure(400, "Your credit balance is too low to access the API."), 1, "credit balance"),
    "no quota": (failure(429, "You exceeded your current quota, please check your plan."), 1, "quota"),
}


def outcomes(folder):
    return Counter((found.exit_status, resolved) for found, resolved in stored(Store(folder / "store")))


@pytest.mark.parametrize(("reply", "calls", "cause"), BROKEN.values(), ids=BROKEN)
def test_a_policy_that_cannot_act_fills_no_slot_until_it_is_mended(
    example, provider, tmp_path, swerm, reply, calls, cause
):
    recipe = local_recipe(tmp_path, example, provider, ["good"], TWO, collect={"samples": 1, "give_up_after": 1})
    provider.trial = lambda model: reply
    done = swerm("collect", recipe)
    assert (done.code, len(provider.trials), provider.requests) == (1, calls, []) and cause in done.err
    assert not outcomes(tmp_path)
    provider.trial = lambda model: "ls"
    assert swerm("collect", recipe).code == 0
    assert outcomes(tmp_path) == {("Submitted", True): 2} and len(provider.trials) == calls + 1


def test_doctor_makes_the_trial_call(example, provider, toy, tmp_path, swerm):
    provider.trial = lambda model: UNPARSED
    done = swerm("doctor", local_recipe(tmp_path, example, provider, ["served"], mix={"tokenizer": toy / "moe"}))
    assert done.code == 1 and "FAILED  a trial call of served" in done.out


@pytest.mark.parametrize("reply", [UNPARSED, BROKEN["no tools"][0]], ids=["no parser", "no tools"])
def test_a_server_that_breaks_in_mid_rollout_gives_no_negative(example, provider, tmp_path, swerm, reply):
    def script(model, task, step):
        provider.trial = lambda model: reply
        return reply if step else "ls"

    provider.script = script
    done = swerm("collect", local_recipe(tmp_path, example, provider, ["good"], TWO, {"concurrency": 1}))
    assert done.code == 1 and "Stopping policy good" in done.err and not outcomes(tmp_path)
    assert len(provider.requests) == (4 if reply is UNPARSED else 2)


def test_an_overflow_is_the_agents_limit_only_after_its_first_step(example, provider, tmp_path, swerm):
    provider.script = lambda model, task, step: TOO_LONG if step or "mean()" in task else "ls"
    done = swerm("collect", local_recipe(tmp_path, example, provider, ["good"], TWO))
    assert done.code == 1 and "before its first command" in done.err
    assert outcomes(tmp_path) == {("ContextWindowExceeded", False): 1} and len(provider.requests) == 3


def test_an_outage_takes_neither_the_agents_time_nor_its_turn(example, provider, tmp_path, swerm):
    aborted = {"choices": [{"index": 0, "message": {"role": "assistant", "content": ""}, "finish_reason": "abort"}]}
    troubles = [(200, aborted)] * 3 + [failure(503, "busy")]

    def script(model, task, step):
        if troubles:
            time.sleep(1.5)
            return troubles.pop()
        return example_script(model, task, step)

    provider.script = script
    limits = {"samples": 1, "max_seconds": 5}
    swerm("collect", local_recipe(tmp_path, example, provider, ["good"], {"instance_ids": ["*mean*"]}, collect=limits))
    assert outcomes(tmp_path) == {("Submitted", True): 1}


def reply_of(content, finish_reason):
    message = {"role": "assistant", "content": content}
    return 200, {"choices": [{"index": 0, "message": message, "finish_reason": finish_reason}]}


@pytest.mark.parametrize(
    ("content", "finish_reason", "resolved"),
    [("", "stop", None), ("I will", "content_filter", None), ("", "length", False), ("Half: \ud83d", "stop", False)],
    ids=["blank", "filtered", "all reasoning", "broken text"],
)
def test_replies_with_no_command_give_a_negative_only_if_they_are_the_policys_own(
    example, provider, tmp_path, swerm, content, finish_reason, resolved
):
    provider.script = lambda model, task, step: reply_of(content, finish_reason) if step else "ls"
    done = swerm("collect", local_recipe(tmp_path, example, provider, ["good"], TWO))
    assert outcomes(tmp_path) == {("RepeatedFormatError", resolved): 2}
    assert done.code == 0 and f"{2 if resolved is False else 0} unresolved" in done.out


def test_the_room_for_a_reply_shrinks_before_a_rollout_overflows(example, provider, tmp_path, swerm):
    def script(model, task, step):
        room = 100 if "clamp" in task else 9000
        return TOO_LONG if step and provider.requests[-1]["max_tokens"] > room else example_script(model, task, step)

    provider.script = script
    swerm("collect", local_recipe(tmp_path, example, provider, ["good"], TWO, {"max_tokens": 32000, "concurrency": 1}))
    assert outcomes(tmp_path) == {("Submitted", True): 1, ("ContextWindowExceeded", True): 1}
    assert {request["max_tokens"] for request in provider.requests} == {32000, 16000, 8000, 4000, 2000}


def test_a_quota_for_one_minute_is_waited_out(example, provider, tmp_path, swerm):
    troubles = [failure(429, "You exceeded your current quota, please check your plan. Please retry in 18.3s.")]
    provider.script = lambda *asked: troubles.pop() if troubles else example_script(*asked)
    assert swerm("collect", local_recipe(tmp_path, example, provider, ["good"], TWO)).code == 0
    assert outcomes(tmp_path) == {("Submitted", True): 2}


@pytest.mark.parametrize("script", ["{", '["ls"]', '{"t": ["ls"]}'])
def test_a_script_of_the_wrong_form_is_refused(example, tmp_path, swerm, script):
    (tmp_path / "agent.json").write_text(script)
    sources = [{"name": "own", "tasks": example / "tasks.jsonl"}]
    done = swerm("collect", write_recipe(tmp_path, sources=sources, policies=[{"name": "p", "script": "agent.json"}]))
    assert done.code == 1 and "is not of the form" in done.err


def test_doctor_names_an_endpoint_that_is_no_address(example, provider, toy, tmp_path, swerm):
    provider.url = "http://127.0.0.1:port"
    done = swerm("doctor", local_recipe(tmp_path, example, provider, ["served"], mix={"tokenizer": toy / "moe"}))
    assert done.code == 1 and "FAILED  the endpoint of served" in done.out


def test_files_that_look_like_output_go_into_the_patch_only_if_the_fix_needs_them(client, tmp_path, swerm):
    output = "mkdir gen_terms; for n in $(seq 50); do echo 1 >gen_terms/$n; done; echo 1 >sign.log"
    fixes = {
        "plain": "a + b",
        "wrong": "a * b",
        "needs": 'a + b * len(__import__("glob").glob("gen_*\\/*")) \\/ 50 * int(open("sign.log").read())',
    }
    own = row(client, files={".gitignore": "gen_*\n*.log\n"})

    def script(model, task, step):
        return SUBMIT if step else f"{output}; sed -i 's/a - b/{fixes[model]}/' calc/__init__.py"

    with serving(Provider(script)) as server:
        sources = [{"name": "own", "tasks": write_jsonl(tmp_path / "tasks.jsonl", [own])}]
        policies = [{"name": name, "model": name, "endpoint": f"{server.url}/v1"} for name in fixes]
        swerm("collect", write_recipe(tmp_path, sources=sources, policies=policies, collect={"samples": 1}))
    results = {
        found.policy: (resolved, found.patch.count("diff --git"), found.left_out)
        for found, resolved in stored(Store(tmp_path / "store"))
    }
    left_out = ("gen_terms/", "sign.log")
    assert results == {"plain": (True, 1, left_out), "wrong": (False, 1, left_out), "needs": (True, 52, ())}


def test_rollouts_that_were_stored_without_a_label_get_one_from_the_next_collection(
    example, provider, tmp_path, swerm, monkeypatch
):
    recipe = local_recipe(tmp_path, example, provider, ["good"], TWO)
    with monkeypatch.context() as outage:
        outage.setattr(Grader, "grade", lambda *_: Verdict.error(Failure("engine", "it restarted")))
        assert swerm("collect", recipe).code == 1
    assert outcomes(tmp_path) == {("Submitted", None): 2}
    assert swerm("collect", recipe).code == 0
    assert outcomes(tmp_path) == {("Submitted", True): 2} and len(provider.requests) == 4


def test_discarded_rollouts_are_made_again_even_if_they_come_out_the_same(example, provider, tmp_path, swerm):
    recipe, discard = local_recipe(tmp_path, example, provider, source=TWO), ["discard", "--store", tmp_path / "store"]
    swerm("collect", recipe)
    assert "those of bad, good" in swerm(*discard, "--policy", "other").err
    for _ in range(2):
        assert "2 rollouts of bad" in swerm(*discard, "--policy", "bad").out
        assert outcomes(tmp_path) == {("Submitted", True): 2}
        assert "2 rollouts" in swerm("collect", recipe).out
        assert outcomes(tmp_path) == {("Submitted", True): 2, ("Submitted", False): 2}


def test_stored_rollouts_that_never_ran_a_command_are_made_again(example, provider, store, tmp_path, swerm):
    slot = f"example__mean-1/{Policy(name='good', model='good').fingerprint}/"
    rambling = (Message("assistant", "Hello."), Message("user", "No tool calls found."))
    acted = (Message("assistant", "ls"), Message("tool", "<returncode>0</returncode>"), *rambling)
    ends = [("ContextWindowExceeded", ()), ("RepeatedFormatError", rambling), ("RepeatedFormatError", acted)]
    for sample, (status, messages) in enumerate(ends):
        known = {"instance_id": "example__mean-1", "policy": "good", "exit_status": status, "slot": f"{slot}{sample}"}
        rollout = seal(Trajectory("task", messages, "", **known), known["slot"])
        store.add([rollout])
        store.add([Label(rollout.id, False, 1)])
    recipe = local_recipe(tmp_path, example, provider, ["good"], {"instance_ids": ["*mean*"]}, collect={"samples": 3})
    swerm("collect", recipe)
    assert outcomes(tmp_path) == {("Submitted", True): 2, ("RepeatedFormatError", False): 1}


def test_the_agent_gets_the_install_step_that_the_tests_need(client, tmp_path, swerm):
    moved = {
        "calc/__init__.py": "from built import READY\n\n\ndef add(a, b):\n    return a - b\n\n\ndouble = (2).__mul__\n"
    }
    gold = {name: text.replace("a - b", "a + b") for name, text in moved.items()}
    install = "echo 'READY = 1' >$(python -c 'import site; print(site.getsitepackages()[0])')/built.py; echo 1 >stamp"
    own = row(client, files=moved, gold=gold, config={"install": install})
    steps = ["python -c 'import calc; print(calc.add(5, 3))'", "sed -i 's/a - b/a + b/' calc/__init__.py", SUBMIT]
    with serving(Provider(lambda model, task, step: steps[step])) as server:
        sources = [{"name": "own", "tasks": write_jsonl(tmp_path / "tasks.jsonl", [own])}]
        policies = [{"name": "p", "model": "p", "endpoint": f"{server.url}/v1"}]
        swerm("collect", write_recipe(tmp_path, sources=sources, policies=policies, collect={"samples": 1}))
    ((found, resolved),) = stored(Store(tmp_path / "store"))
    assert resolved and "<output>\n2\n" in found.messages[1].content and "stamp" not in found.patch


def test_cached_tokens_are_charged_at_their_own_price(monkeypatch):
    class Anthropic:
        def answer(self, method, path, headers, body):
            request = json.loads(body)
            assert "cache_control" in json.dumps(request["messages"])
            assert request["top_p"] == 0.9 and "temperature" not in request  # Claude refuses the two together.
            usage = {"input_tokens": 10, "output_tokens": 100}
            usage |= {"cache_read_input_tokens": 50_000, "cache_creation_input_tokens": 1000}
            content = [{"type": "tool_use", "id": "1", "name": "bash", "input": {"command": "ls"}}]
            return 200, {"id": "r", "model": "m", "content": content, "stop_reason": "tool_use", "usage": usage}

    own = Policy(name="p", model="anthropic/claude-sonnet-4-19990101", usd_per_million=(3, 15), top_p=0.9)
    with serving(Anthropic()) as server:
        monkeypatch.setenv("ANTHROPIC_API_BASE", server.url)
        monkeypatch.setenv("ANTHROPIC_API_KEY", "none")
        gateway = Gateway(own, upstream_of(own), Collect(retries=0), Supervision())
        gateway.complete({"messages": [{"role": "user", "content": "Go."}]})
    assert gateway.cost == pytest.approx((10 * 3 + 50_000 * 0.30 + 1000 * 3.75 + 100 * 15) / 1e6)
    assert gateway.prompt_tokens == 51_010
