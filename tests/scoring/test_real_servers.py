"""Scoring through real vLLM and SGLang.

SWERM_TEST_VLLM and SWERM_TEST_SGLANG each hold the command that starts one, up to the model's path: `vllm serve`, or
`python -m sglang.launch_server --model-path`. The test adds that path and its own flags.
"""

import json
import os
import shlex
import shutil
from contextlib import contextmanager

import httpx2
import pytest
import torch
from safetensors.torch import load_file, save_file

from swerm import RewardModel
from swerm.support.hub import local_folder
from swerm.verifiers import probes
from swerm.verifiers.checked_server import WrongModel
from swerm.verifiers.remote.connection import Connection
from tests import servers
from tests.factories import SMOL, pool
from tests.scoring.stand_in import Inference
from tests.scoring.tuned import save_adapter, save_probe

pytestmark = pytest.mark.slow
ATTEMPTS = [found for found, _ in pool(repos=1, tasks=2, attempts=4)]
FEW = ATTEMPTS[:2]
FP32_HEAD = {"vllm": ["--hf-overrides", '{"head_dtype":"float32"}'], "sglang": ["--enable-fp32-lm-head"]}


def command_of(kind):
    variable = f"SWERM_TEST_{kind.upper()}"
    return shlex.split(os.environ.get(variable) or pytest.skip(f"needs the command that starts {kind} in {variable}"))


@pytest.fixture(params=["vllm", "sglang"])
def kind(request):
    return request.param


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """A real model in fp32, adapters for it, and other weights in a folder of the same name. Each has a probe."""
    if not any(os.environ.get(f"SWERM_TEST_{kind.upper()}") for kind in FP32_HEAD):
        command_of("vllm")
    folder = tmp_path_factory.mktemp("models")
    base = shutil.copytree(local_folder(SMOL, ["*.json", "*.txt", "*.safetensors"]), folder / "base")
    config = json.loads((base / "config.json").read_text())
    (base / "config.json").write_text(json.dumps(config | {"torch_dtype": "float32"}))
    save_adapter(base, folder / "judge", strength=0.02)
    other = shutil.copytree(base, folder / "other/base")
    weights = load_file(other / "model.safetensors")
    weights["model.norm.weight"] *= 2
    save_file(weights, other / "model.safetensors", {"format": "pt"})
    save_probe(base)
    save_probe(other)
    yield folder
    shutil.rmtree(folder)


@contextmanager
def started(kind, model, *flags):
    port = servers.free_port()
    url = f"http://127.0.0.1:{port}"
    command = [*command_of(kind), model, "--host", "127.0.0.1", "--port", port, *flags]
    with (model.parent / f"{kind}.log").open("w") as log:
        child = servers.start(*command, stdout=log, stderr=log)

    def is_ready():
        assert child.poll() is None, (model.parent / f"{kind}.log").read_text()[-3000:]
        return servers.is_open(port) and httpx2.get(f"{url}/v1/models", timeout=600).is_success

    try:
        servers.wait_for(is_ready, 600)
        yield url
    finally:
        servers.end(child)


def margins(model, url=None, kind="vllm"):
    return [score.margin for score in RewardModel.load(model, url, server=kind).score(FEW)]


def logprobs_in(reply):
    if "meta_info" in reply:
        listed = {token: value for value, token, _ in reply["meta_info"]["output_token_ids_logprobs"][0]}
        return listed | {"read": reply["meta_info"]["prompt_tokens"]}
    return reply["choices"][0]["logprobs"]["top_logprobs"][0] | {"read": reply["usage"]["prompt_tokens"]}


@contextmanager
def held_against_the_stand_in(folder, monkeypatch, is_old=False):
    """Each request is also put to the stand-in, which must list the same tokens with the same values.

    An older vLLM ignores `logprob_token_ids`, so it is imitated by not sending that.
    """
    stand_in, send = Inference(folder), Connection.request
    stand_in.model.to(torch.float32)

    def request(self, path, body=None):
        if body and is_old:
            body = {name: value for name, value in body.items() if name != "logprob_token_ids"}
        reply = send(self, path, body)
        if body:
            _, imitated = stand_in.answer("POST", path, {}, json.dumps(body | {"model": "served"}))
            assert logprobs_in(imitated) == pytest.approx(logprobs_in(reply), abs=1e-3)
        return reply

    with monkeypatch.context() as patched:
        patched.setattr(Connection, "request", request)
        yield
    assert stand_in.calls >= len(FEW)


def test_it_gives_the_local_scores_and_is_refused_with_other_weights_or_no_adapter(kind, models, monkeypatch, capfd):
    local = margins(models / "base")
    with started(kind, models / "base", "--dtype", "float32") as url:
        for is_old in (False, True) if kind == "vllm" else (False,):
            with held_against_the_stand_in(models / "base", monkeypatch, is_old):
                assert margins(models / "base", url, kind) == pytest.approx(local, abs=1e-3)
        for wrong in ("other/base", "judge"):
            with pytest.raises(WrongModel):
                margins(models / wrong, url, kind)
    assert "16 bits" not in capfd.readouterr().err


def test_vllm_gives_the_local_scores_of_an_adapter(models):
    adapter = ["--enable-lora", "--lora-modules", f"tuned={models / 'judge'}"]
    with started("vllm", models / "base", "--dtype", "float32", *adapter) as url:
        tuned, base = margins(models / "judge", url), margins(models / "base", url)
    assert tuned == pytest.approx(margins(models / "judge"), abs=1e-3)
    assert base == pytest.approx(margins(models / "base"), abs=1e-3)
    assert tuned != pytest.approx(base, abs=1e-2)


@pytest.mark.parametrize("has_fp32_head", [False, True])
def test_bf16_passes_the_probe_and_the_flag_mends_its_ties(kind, has_fp32_head, models, capfd):
    flags = FP32_HEAD[kind] if has_fp32_head else []
    with started(kind, models / "base", "--dtype", "bfloat16", *flags) as url:
        served = RewardModel.load(models / "base", url, server=kind)
        distinct = len({round(score.margin, 4) for score in served.score(ATTEMPTS)})
        tokenizer, verifier = served.tokenizer, served.verifier
        found = [verifier.scorer.margin(chat, tokenizer.ids(chat)) for chat in probes.prompts(tokenizer)]
    assert (FP32_HEAD[kind][0] in capfd.readouterr().err) != has_fp32_head
    distance = probes.distance(verifier.info.probe_margins, found)
    print(f"{kind} {flags}: {distance:.3f} from the probe, and {distinct} distinct margins of {len(ATTEMPTS)}")
    assert distance < probes.TOLERANCE / 4
