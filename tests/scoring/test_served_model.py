"""A server is used only if it runs the model that was named."""

import shutil

import pytest
import torch

from swerm import RewardModel
from swerm.errors import UserError
from swerm.verifiers import checked_server
from swerm.verifiers.checked_server import WrongModel
from swerm.verifiers.remote.names import Listed
from tests.factories import pool
from tests.scoring.stand_in import Inference
from tests.scoring.tuned import save_adapter, save_probe
from tests.servers import serving

ATTEMPTS = [found for found, _ in pool(repos=1, tasks=2)]
both_kinds = pytest.mark.parametrize("kind", ["vllm", "sglang"])


def margins(model, server=None, kind="vllm"):
    options = {"endpoint": server.url, "server": kind} if server else {}
    return [score.margin for score in RewardModel.load(model, **options).score(ATTEMPTS)]


@pytest.fixture(scope="module")
def adapter(toy, tmp_path_factory):
    """It changes its base by less than the probe's tolerance."""
    return save_adapter(toy / "dense", tmp_path_factory.mktemp("models") / "judge", strength=0.05)


@both_kinds
def test_of_a_base_and_its_adapter_the_one_that_was_named_answers(toy, adapter, kind):
    with serving(Inference(toy / "dense", adapter)) as server:
        tuned, base = margins(adapter, server, kind), margins(toy / "dense", server, kind)
    assert tuned == pytest.approx(margins(adapter), abs=1e-4)
    assert base == pytest.approx(margins(toy / "dense"), abs=1e-4)
    assert tuned != pytest.approx(base, abs=1e-3)


@both_kinds
def test_a_server_without_the_adapter_is_refused_however_little_that_changes(toy, adapter, kind):
    with serving(Inference(toy / "dense")) as server, pytest.raises(WrongModel, match="with no adapter"):
        margins(adapter, server, kind)
    assert server.calls < 4 * len(ATTEMPTS), "each attempt repeated the probe"


@both_kinds
def test_with_no_probe_the_name_must_match_and_the_doubt_is_said_once(toy, kind, capfd, monkeypatch):
    with serving(Inference(toy / "moe")) as server:
        margins(toy / "moe", server, kind)
        assert capfd.readouterr().err.count("unproved") == 1
        with pytest.raises(WrongModel, match="SWERM_SERVED_MODEL=served"):
            margins(toy / "dense", server, kind)
        monkeypatch.setenv("SWERM_SERVED_MODEL", "served")
        assert margins(toy / "dense", server, kind)
        monkeypatch.setenv("SWERM_SERVED_MODEL", "absent")
        with pytest.raises(UserError, match="absent"):
            margins(toy / "dense", server, kind)


@pytest.mark.parametrize(
    ("served", "is_alike"),
    [
        ("Qwen/Qwen3-4B", True),
        ("/models/qwen3-4b/", True),
        ("Qwen3-4B.gguf", True),
        ("/cache/hub/models--Qwen--Qwen3-4B/snapshots/0123abc", True),
        ("Qwen/Qwen3-4B-Base", False),
        ("/models/Qwen3-4B/checkpoint-20", False),
    ],
)
def test_a_name_is_known_wherever_the_server_keeps_the_model(served, is_alike):
    assert Listed("default", served).is_named_like("Qwen/Qwen3-4B@main") == is_alike


def test_a_probe_outranks_the_name_and_finds_weights_that_change_during_a_run(toy, tmp_path, capfd, monkeypatch):
    save_probe(shutil.copytree(toy / "dense", tmp_path / "renamed"))
    with serving(Inference(toy / "dense")) as server:
        model = RewardModel.load(tmp_path / "renamed", server.url)
        model.score(ATTEMPTS)
        assert server.calls == len(ATTEMPTS) + 4 and not capfd.readouterr().err.count("unproved")
        yes, _ = model.tokenizer.label_ids
        other_weights = server.model.lm_head.register_forward_hook(
            lambda _, __, logits: logits + 2 * (torch.arange(logits.shape[-1]) == yes)
        )
        monkeypatch.setattr(checked_server, "SECONDS_BETWEEN_PROBES", 0)
        with pytest.raises(WrongModel, match=r"2\.0 from that model's"):
            model.score_one(ATTEMPTS[0])
        other_weights.remove()
        assert model.score_one(ATTEMPTS[0])


@pytest.mark.parametrize("masks_first", [False, True])
def test_an_older_vllm_gives_the_same_scores(toy, masks_first):
    with serving(Inference(toy / "dense")) as server:
        server.is_old, server.masks_first = True, masks_first
        assert margins(toy / "dense", server) == pytest.approx(margins(toy / "dense"), abs=1e-4)


@pytest.mark.parametrize(("kind", "flag"), [("vllm", "head_dtype"), ("sglang", "--enable-fp32-lm-head")])
def test_a_coarse_head_is_named_once_with_the_flag_that_mends_it(toy, kind, flag, capfd):
    with serving(Inference(toy / "dense")) as server:
        margins(toy / "dense", server, kind)
        assert flag not in capfd.readouterr().err
        server.head = torch.bfloat16
        margins(toy / "dense", server, kind)
        assert capfd.readouterr().err.count(flag) == 1
