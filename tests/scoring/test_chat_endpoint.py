"""Scoring through an OpenAI-compatible chat endpoint."""

import math
import os
import shutil

import httpx2
import pytest

from swerm import RewardModel
from swerm.errors import UserError
from swerm.records import Message
from tests import servers
from tests.factories import SMOL, pool, trajectory, write_files
from tests.scoring.stand_in import ChatEndpoint

ATTEMPTS = [found for found, _ in pool(repos=1, tasks=1, attempts=4)]
LONG = trajectory(messages=(Message("tool", "looking around " * 20),) * 100)


@pytest.fixture
def server(toy):
    with servers.serving(ChatEndpoint(toy / "dense")) as stand_in:
        yield stand_in


def load(model, server, **options):
    return RewardModel.load(model, server.url, server="chat", **options)


@pytest.mark.parametrize("template", [None, "{{ task }}{% for m in messages %} {{ m.content }}{% endfor %}"])
def test_its_scores_equal_local_ones(toy, server, tmp_path, template):
    options = {"template": write_files(tmp_path, {"t": template}) / "t"} if template else {}
    expected = [score.margin for score in RewardModel.load(toy / "dense", **options).score(ATTEMPTS)]
    found = [score.margin for score in load(toy / "dense", server, **options).score(ATTEMPTS)]
    assert found == pytest.approx(expected, abs=1e-4) and len(set(expected)) > 1


def test_a_served_name_is_enough_and_then_every_spelling_counts(server):
    server.first_tokens = [("Yes", math.log(0.4)), ("YES", math.log(0.2)), (" no", math.log(0.2)), ("Not", -2.0)]
    server.root, server.most_listed = "/v1beta/openai", 5
    (score,) = RewardModel.load("served", server.url + server.root, server="chat").score(ATTEMPTS[:1])
    assert score.score == pytest.approx(0.75) and not score.calibrated


def test_a_name_that_is_no_folder_and_not_served_is_refused(server, monkeypatch):
    with pytest.raises(UserError, match=r"modle does not exist.*lists: served"):
        load("modle", server)
    server.listing = None
    monkeypatch.setenv("SWERM_SERVED_MODEL", "unlisted")
    load("unlisted", server).score(ATTEMPTS[:1])
    assert server.requests[0]["model"] == "unlisted"


@pytest.mark.parametrize(
    ("first_tokens", "message"),
    [
        ([("YES", -0.1), ("Maybe", -3.0)], "did not list both"),
        ([("YES", 0.0), ("NO", -9999.0)], "did not list both"),
        ([("YES", 0.0), ("NO", 0.0)], "not a model's log-prob"),
        ([("<think>", 0.0), ("YES", -30.0), ("NO", -31.0)], "thinks before it answers"),
    ],
)
def test_a_reply_that_does_not_weigh_both_labels_is_no_score(toy, server, first_tokens, message):
    server.first_tokens, server.most_listed = first_tokens, 20
    with pytest.raises(UserError, match=message):
        load(toy / "dense", server).score(ATTEMPTS[:1])


@pytest.mark.parametrize("by_name", [False, True])
def test_a_long_prompt_is_shortened_to_a_stated_window_and_never_cut_unseen(toy, server, by_name):
    model = "served" if by_name else toy / "dense"
    server.first_tokens, server.cuts_at = [("YES", -1.0), ("NO", -2.0)], 600
    with pytest.raises(UserError, match="read only 600 tokens"):
        load(model, server).score([LONG])
    server.listing["meta"] = {"n_ctx": 600}
    (score,) = load(model, server).score([LONG])
    assert score.shortened and score.num_tokens < 600


def test_a_template_that_begins_the_answer_is_refused(toy, server, tmp_path):
    write_files(tmp_path, {"t": '{% set answer_prefix = "<judgement>" %}{{ task }}'})
    with pytest.raises(UserError, match="answer_prefix"):
        load(toy / "dense", server, template=tmp_path / "t")


@pytest.mark.slow
def test_llama_cpp_gives_the_scores_of_the_same_model_run_here():
    gguf, program = os.environ.get("SWERM_TEST_GGUF"), shutil.which("llama-server")
    if not (gguf and program):
        pytest.skip(f"needs llama-server, and {SMOL} as an unquantised GGUF file in SWERM_TEST_GGUF")
    port = servers.free_port()
    url = f"http://127.0.0.1:{port}"
    with servers.process([program, "-m", gguf, "--port", port, "-c", 1024, "-np", 1, "-t", 1], port, {}):
        servers.wait_for(lambda: httpx2.get(f"{url}/health").is_success, 120)
        *served, long = RewardModel.load(SMOL, url, server="chat").score([*ATTEMPTS, LONG])
    local = RewardModel.load(SMOL).score(ATTEMPTS)
    # The local model runs in bf16 where the processor has it.
    assert [score.margin for score in served] == pytest.approx([score.margin for score in local], abs=0.25)
    assert long.shortened
