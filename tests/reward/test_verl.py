"""verl's own reward loop, on Ray, in an environment that holds both verl and swerm.

To make one: `python -m venv v && v/bin/pip install verl==0.9.1 cachetools TransferQueue .`, and set SWERM_TEST_VERL to
v/bin/python.
"""

import json
import os
import secrets
import subprocess
from pathlib import Path

import pytest

from benchmarks.common import ROOT
from swerm import RewardModel
from tests import servers
from tests.reward.test_flagged import CHEAT
from tests.reward.test_serve import rollout
from tests.scoring.stand_in import Inference

pytestmark = pytest.mark.slow
OPTIONS = "reward.custom_reward_function.reward_kwargs"
ROLLOUTS = [rollout(resolved=True), rollout("still wrong", finished=False), rollout(resolved=True, patch=CHEAT)]


@pytest.mark.parametrize("over_http", [True, False])
def test_verls_reward_loop_calls_the_adapter_under_the_papers_arguments(toy, over_http):
    python = os.environ.get("SWERM_TEST_VERL") or pytest.skip("needs a Python with verl and swerm in SWERM_TEST_VERL")
    model, port = toy / "dense", servers.free_port()
    lines = (ROOT / "recipes/verl-gspo.args").read_text().splitlines()
    overrides = [line for line in lines if not line.startswith("#")]
    overrides += [f"actor_rollout_ref.model.path={model}", "reward.num_workers=1"]
    # The second setting keeps Ray on loopback.
    environment = os.environ | {"RAY_AUTH_TOKEN": secrets.token_hex(32), "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    with servers.serving(Inference(model)) as model_server:
        if over_http:
            overrides += [f"{OPTIONS}.url=http://127.0.0.1:{port}"]
        else:
            overrides += [f"{OPTIONS}.url=null", f"+{OPTIONS}.model={model}", f"+{OPTIONS}.endpoint={model_server.url}"]
        serve = [python, "-m", "swerm", "serve", "--model", model, "--endpoint", model_server.url, "--port", port]
        with servers.process(serve, port):
            loop = [python, Path(__file__).with_name("verl_loop.py"), *overrides]
            done = subprocess.run(
                loop, input=json.dumps(ROLLOUTS), capture_output=True, text=True, env=environment, timeout=600
            )
    assert done.returncode == 0, done.stderr[-3000:]
    result = json.loads(done.stdout.splitlines()[-1])
    passed, unfinished, cheated = (score.score for score in RewardModel.load(model).score(ROLLOUTS))
    assert result.pop("rewards") == pytest.approx([passed + 1, unfinished - 0.5, cheated], abs=1e-5)
    assert result == {"acc": [1, 0, 0], "engine": "megatron", "longest_row": 131_072}
