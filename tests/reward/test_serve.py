"""`swerm serve`, and the adapters that use it."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx2
import numpy as np
import pytest
from jsonschema import validate

from swerm import RewardModel
from swerm.errors import Outage, UserError
from swerm.reward import verl
from swerm.reward.rewarder import Rewarder
from swerm.reward.serving.app import Service
from swerm.reward.serving.listening import listen, url_of, web_server
from swerm.reward.trl import reward_function
from swerm.verifiers.verifier import Score, Verifier
from tests import servers, testbed
from tests.reward.test_flagged import CHEAT, HONEST
from tests.scoring.stand_in import Inference


def rollout(said="done", **fields):
    messages = [{"role": "user", "content": "fix the bug"}, {"role": "assistant", "content": said}]
    return {"messages": messages, "patch": HONEST, "resolved": False} | fields


class Scripted(Verifier):
    """Does what an attempt's last message says."""

    needs_steps = True

    def __init__(self):
        self.seen, self.turns = [], threading.Semaphore(0)

    def score(self, attempts):
        said = attempts[0].messages[-1].content
        self.seen.append(said)
        if said == "wait":
            assert self.turns.acquire(timeout=60)
        if said == "outage":
            raise Outage("model", "it is down")
        if said == "bug":
            raise KeyError("oops")
        return [Score(0.25, 0.25)]


@contextmanager
def running(model, rewards, key=""):
    server = web_server(Service(model, rewards, threads=2, most_bytes=300_000, key=key))
    with listen("127.0.0.1", 0, key) as listener:
        thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
        with httpx2.Client(base_url=url_of(listener), timeout=60) as client:
            thread.start()
            try:
                yield client
            finally:
                server.should_exit = True
        thread.join()


@pytest.fixture
def verifier():
    return Scripted()


@pytest.fixture
def client(verifier):
    model = RewardModel(verifier)
    with running(model, Rewarder(model)) as opened:
        yield opened


def post(client, route, items):
    reply = client.post(
        f"/v1/{route}", content=json.dumps({"items": items}), headers={"Content-Type": "application/json"}
    )
    return reply.raise_for_status().json()["results"]


def kinds(results):
    return [result["error"]["kind"] if "error" in result else result["score"] for result in results]


def test_the_command_gives_a_served_models_scores_and_tests_patches(toy, example, tmp_path):
    row, port = testbed.jsonl(example / "tasks.jsonl")[0], servers.free_port()
    fixed = rollout(instance_id=row["instance_id"], patch=row["patch"], resolved=None)
    items = [fixed, rollout("still wrong", finished=False)]
    local = [score.score for score in RewardModel.load(toy / "dense").score(items)]
    with servers.serving(Inference(toy / "dense")) as model_server:
        command = [servers.SWERM, "serve", "--model", toy / "dense", "--endpoint", model_server.url, "--port", port]
        command += ["--tasks", example / "tasks.jsonl", "--sandbox", "local", "--store", tmp_path / "store"]
        with (
            servers.process(command, port) as child,
            httpx2.Client(base_url=f"http://localhost:{port}", timeout=120) as client,
        ):
            assert client.get("/health").json()["routes"] == ["/v1/score", "/v1/reward"]
            assert kinds(post(client, "score", items)) == pytest.approx(local, abs=1e-5)
            assert kinds(post(client, "reward", items)) == pytest.approx([local[0] + 1, local[1] - 0.5], abs=1e-5)
    assert child.returncode == 0


def test_what_will_fail_fails_before_it_serves(toy, swerm):
    assert "needs a key. Set SWERM_SERVE_KEY" in swerm("serve", "--host", "0.0.0.0", "--port", 0).err
    assert "no RL reward" in swerm("serve", "--tasks", "tasks.jsonl", "--port", 0).err
    with servers.serving(Inference(toy / "moe")) as other:
        assert "Cannot listen" in swerm("serve", "--port", other.url.rpartition(":")[2]).err
        assert "does not run" in swerm("serve", "--model", toy / "dense", "--endpoint", other.url, "--port", 0).err


@pytest.mark.parametrize("route", ["score", "reward"])
def test_each_item_has_its_own_result_in_the_published_schema(client, route):
    items = [
        rollout(),
        7,
        {"patch": "", "resolved": True},
        rollout("outage"),
        rollout("bug"),
        rollout(messages=[{"role": "\ud83d"}]),
    ]
    results = post(client, route, [*items, rollout("half a character: \ud83d", finished=float("nan"))])
    assert kinds(results) == [0.25, "refused", "refused", "outage", "bug", "refused", 0.25]
    assert post(client, route, []) == []
    published = client.get("/openapi.json").json()
    described = published["paths"][f"/v1/{route}"]["post"]
    validate({"items": [rollout()]}, described["requestBody"]["content"]["application/json"]["schema"])
    reply_schema = described["responses"]["200"]["content"]["application/json"]["schema"]
    validate({"results": results}, reply_schema | {"components": published["components"]})


def test_bad_and_oversized_requests_are_refused_and_harm_no_other(client, verifier):
    bodies = [
        (b"{", 400),
        (b"\xff\xfe\xfd", 400),
        (b"[" * 100_000, 400),
        (b'{"item": []}', 400),
        (json.dumps({"items": [{}] * 1025}), 400),
        (b" " * 5_000_000, 413),
        (iter([b" " * 100_000] * 50), 413),
    ]
    with ThreadPoolExecutor() as pool:
        other = pool.submit(post, client, "score", [rollout("wait")])
        servers.wait_for(lambda: verifier.seen)
        for body, status in bodies:
            reply = client.post("/v1/score", content=body, headers={"Content-Type": "application/json"})
            assert (reply.status_code, reply.json()["error"]["kind"]) == (status, "refused")
        verifier.turns.release()
        assert kinds(other.result()) == [0.25]


def test_slow_rewards_hold_up_neither_scores_nor_health_and_a_large_batch_takes_turns(client, verifier):
    with ThreadPoolExecutor() as pool:
        large = pool.submit(post, client, "reward", [rollout("wait")] * 200)
        servers.wait_for(lambda: len(verifier.seen) == 2)
        assert client.get("/health").is_success and kinds(post(client, "score", [rollout()])) == [0.25]
        small = pool.submit(post, client, "reward", [rollout("small")])
        servers.wait_for(lambda: verifier.turns.release() or small.done())
        assert not large.done()
        verifier.turns.release(200)
        assert kinds(large.result()) == [0.25] * 200


def test_a_batch_whose_client_has_left_is_dropped(verifier):
    with running(RewardModel(verifier), None) as client:
        with pytest.raises(httpx2.ReadTimeout):
            client.post("/v1/score", json={"items": [rollout("wait")] * 200}, timeout=httpx2.Timeout(60, read=0.5))
        client.get("/health")
        verifier.turns.release(200)
    assert len(verifier.seen) < 200


def test_a_key_is_asked_of_all_but_health(monkeypatch):
    with running(RewardModel.load(), Rewarder(mode="tests"), key="secret") as client:
        assert client.get("/health").is_success
        for route in ("score", "reward"):
            assert client.post(f"/v1/{route}", json={"items": []}).status_code == 401
        monkeypatch.setenv("SWERM_SERVE_KEY", "wrong")
        with pytest.raises(UserError, match=r"401.*SWERM_SERVE_KEY"):
            reward_function(url=str(client.base_url))(["p"], ["c"], resolved=[True])
        monkeypatch.setenv("SWERM_SERVE_KEY", "secret\n")
        assert reward_function(url=str(client.base_url))(["p"], ["c"], resolved=[True]) == [1.0]


def test_with_no_key_what_a_web_page_can_send_is_refused(client):
    def status(host):
        return client.post("/v1/reward", json={"items": []}, headers={"Host": host}).status_code

    assert set(map(status, ["page.example", "a{b.page.example:8400", "localhost.page.example", "[::"])) == {403}
    assert set(map(status, ["localhost", "LOCALHOST:8400", "127.0.0.1:8400", "[::1]", "[::1]:8400"])) == {200}
    assert client.post("/v1/reward", content='{"items": []}', headers={"Content-Type": "text/plain"}).status_code == 415


def test_agreement_gives_scores_and_no_rewards():
    attempts = [{"instance_id": "a", "patch": patch} for patch in (HONEST, HONEST, CHEAT)]
    with running(RewardModel.load(), None) as client:
        *scores, no_task = kinds(post(client, "score", [*attempts, {"patch": HONEST}]))
        assert scores == [score.score for score in RewardModel.load().score(attempts)] and no_task == "refused"
        with pytest.raises(UserError, match="no RL reward"):
            reward_function(url=str(client.base_url))(["p"], ["c"], resolved=[True])


def test_the_adapters_give_over_http_what_they_give_in_process(client, verifier):
    url, logged = str(client.base_url), {}
    batch = {
        "prompts": ["a", "b", "c", "d", "e"],
        "completions": ["done", "done", "done", "outage", "done"],
        "patch": [HONEST, CHEAT, HONEST, HONEST, HONEST],
        "resolved": np.array([1, 1, 0, 1, np.nan]),
        "finished": [np.True_, True, False, True, True],
    }
    assert reward_function(url=url)(**batch, log_metric=logged.__setitem__) == [1.25, 0.25, -0.25, None, None]
    assert reward_function(RewardModel(verifier))(**batch) == [1.25, 0.25, -0.25, None, None]
    assert logged == {"swerm/outages": 0.4, "swerm/flagged": 0.2}

    def call(**fields):
        return verl.compute_score("source", "text", None, rollout(**fields) | {"tools": object()}, url=url)

    assert call(resolved=True) == {"score": 1.25, "acc": 1.0, "model_score": 0.25}
    with pytest.raises(UserError, match="finshed"):
        call(finshed=False)
    with pytest.raises(UserError, match="`resolved` is -1"):
        call(resolved=-1)
    with pytest.raises(UserError, match="Give mode to `swerm serve`"):
        reward_function(url=url, mode="tests")
