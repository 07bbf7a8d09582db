import json
import subprocess
import time

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from swerm.publish.secrets import mask_prompt
from swerm.records import Message, ToolCall, Trajectory
from swerm.store import Store
from swerm.support.masking import MASK, mask, may_hold_secret
from tests.factories import trajectory
from tests.masking.samples import HONEST, secrets

SECRETS = secrets(0)


def leaks(text, secret):
    pieces = (secret[start : start + 8] for start in range(max(1, len(secret) - 7)))
    return MASK not in text or any(piece in text for piece in pieces)


@pytest.mark.parametrize("seed", range(10))
def test_everyday_secrets_are_masked_in_text_and_in_the_json_of_a_call(seed):
    pairs = secrets(seed)
    assert len(pairs) >= 120
    for text, secret in pairs:
        for form in (text, f"$ cat .env\nDEBUG=1\n{text}\nPORT=80\n", json.dumps({"command": text})):
            assert not leaks(mask(form), secret), form
            assert may_hold_secret(msgspec.json.encode([form])), form
        json.loads(mask(json.dumps({"command": text})))


def test_only_the_value_goes():
    secret = SECRETS[0][1][3:23]
    for text in ('API_KEY="{}"  # mine', "postgres://app:{}@db/app", "/x?token={}&page=2", "f(password='{}')"):
        assert mask(text.format(secret)) == text.format(MASK)


def test_secrets_are_masked_and_counted_wherever_they_stand():
    for text, secret in SECRETS:
        call = ToolCall("bash", json.dumps({"command": f"cat <<E\n{text}"}))
        sealed = trajectory(task=text, patch=f"+{text}", messages=(Message("assistant", text, text, (call,)),))
        assert sealed.masked == 5 and not leaks(repr(sealed), secret), text


def test_a_patch_that_adds_secrets_still_applies(tmp_path):
    for number, (text, secret) in enumerate(SECRETS):
        lines = [*text.split("\n"), "last"]
        added = "".join(f"+{line}\n" for line in lines)
        patch = mask(f"--- /dev/null\n+++ b/{number}\n@@ -0,0 +1,{len(lines)} @@\n{added}")
        subprocess.run(["git", "apply", "--whitespace=nowarn"], input=patch.encode(), cwd=tmp_path, check=True)
        written = (tmp_path / str(number)).read_text()
        assert written.endswith("\nlast\n") and not leaks(written, secret), text


def test_a_tools_name_does_not_make_a_prompt_hold_a_secret():
    arguments = '{"at": "aB3dE6gH9jK2mN5pQ8sT1vW4yZ7bC0ea"}'
    rendered = f"<rm:call>press_key {arguments}</rm:call>"
    assert mask(arguments) == arguments and mask(rendered) != rendered == mask_prompt(rendered)


@pytest.mark.parametrize("text", HONEST)
def test_code_hashes_and_placeholders_stay(text):
    assert mask(text) == text


@given(st.lists(st.sampled_from([*(text for text, _ in SECRETS), *HONEST, *"\n\n\n =:\"'\\@", MASK]), max_size=8))
def test_masking_twice_changes_nothing(pieces):
    once = mask("".join(pieces))
    assert mask(once) == once


@pytest.mark.parametrize(
    "unit",
    [
        *["-eyJ", "eyJ.eyJ", "a", "password=a(", "sk-a", "://a:", "\\", "mysql ", "Aab.", "key A1b", '"', "echo "],
        *["-----BEGIN PRIVATE KEY-----\n", "-----END PRIVATE KEY-----\n", "ab\x1b[31m"],
    ],
)
def test_time_is_linear_in_the_text(unit):
    def seconds(size):
        text = f"{SECRETS[0][0]} token={unit * (size // len(unit))}"
        start = time.process_time()
        assert MASK in mask(text)
        return time.process_time() - start

    # Sixteen times the text would take 256 times as long, if the time were quadratic.
    assert seconds(160_000) < 60 * seconds(10_000) + 0.2


def test_hardly_a_real_patch_is_altered_and_no_runnable_one(data):
    def patches(path, field):
        lines = subprocess.check_output(["zstd", "-dcf", path]).splitlines()
        return [json.loads(line)[field] or "" for line in lines]

    gold = [patch for path in data.glob("tasks/rows/*.zst") for patch in patches(path, "patch")]
    runnable = patches(data / "tasks/runnable/predictions.jsonl", "model_patch")
    assert (len(gold), len(runnable)) == (881, 178) and all(mask(patch) == patch for patch in gold + runnable)
    predicted = patches(data / "tasks/predictions.jsonl.zst", "model_patch")
    assert sum(mask(patch) != patch for patch in predicted) < len(predicted) / 1000


@pytest.mark.slow
def test_few_real_trajectories_are_masked(data, swerm, tmp_path):
    assert swerm("import", data / "trajectories/runs", "--store", tmp_path / "store").code == 0
    store = Store(tmp_path / "store")
    found = list(store.find(Trajectory, "id", store.columns(Trajectory, "id")["id"]))
    patches = [each.patch for each in found if each.patch]
    assert len(found) == 2783 and sum(each.masked > 0 for each in found) < 20
    assert sum(MASK in patch for patch in patches) < len(patches) / 1000
