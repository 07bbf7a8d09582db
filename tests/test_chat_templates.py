"""Chat templates give transformers' text, and the answer is read outside any think block."""

import json
import re
import shutil
from collections import Counter
from datetime import datetime
from importlib.util import find_spec
from pathlib import Path

import pytest
from transformers import AutoTokenizer
from transformers.utils import chat_template_utils

from swerm import RewardModel
from swerm.errors import UserError
from swerm.prompt.tokens import CHATML, Tokenizer
from swerm.prompt.tokens.chat import TemplateRefused
from swerm.prompt.tokens.dialect import TODAY
from swerm.records import Message, Trajectory
from tests.factories import fill, hashes, pool

SHIPPED = Path(find_spec("trl").origin).with_name("chat_templates")
FORMAT1 = Path(__file__).with_name("format1")
ATTEMPT = Trajectory("Fix <b>café</b> & 'tea'", (Message("assistant", "{{ x }} </think>", "hm"),), "+ a\n\n")
OPEN_BLOCK = re.compile(r"<think>(?!.*</think>)|<\|channel>thought(?!.*<channel\|>)|analysis|\[THINK\]", re.DOTALL)
TURNS = "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"


@pytest.fixture
def with_template(tmp_path):
    """The released toy model, under a template's text or the name of one that TRL ships."""
    folder = shutil.copytree(FORMAT1 / "model", tmp_path / "model")
    config = folder / "tokenizer_config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"bos_token": "<|endoftext|>"}))

    def change(template):
        source = template if "{" in template else (SHIPPED / f"{template}.jinja").read_text("utf-8")
        (folder / "chat_template.jinja").write_text(source, "utf-8")
        return str(folder)

    return change


def set_clock(monkeypatch, day):
    monkeypatch.setattr(chat_template_utils, "datetime", type("Clock", (), {"now": lambda: day}))


def test_every_template_of_trl_gives_transformers_text_or_is_refused(with_template, monkeypatch):
    set_clock(monkeypatch, TODAY)
    theirs = AutoTokenizer.from_pretrained(folder := with_template(CHATML))
    chat = Tokenizer(folder).renderer.render(ATTEMPT)
    outcomes = Counter()
    for path in sorted(SHIPPED.glob("*.jinja")):
        options = {"chat_template": path.read_text("utf-8"), "tokenize": False, "enable_thinking": False}
        try:
            expected = theirs.apply_chat_template(chat, add_generation_prompt=True, **options)
        except Exception:
            expected = None
        if expected is None or "Does this work solve the task?" not in expected:
            with pytest.raises(TemplateRefused) as refusal:
                Tokenizer(with_template(path.stem))
            assert refusal.value.reason
            outcomes["transformers fails" if expected is None else "drops the message"] += 1
            continue
        text = Tokenizer(with_template(path.stem)).text(chat)
        assert text.startswith(expected), path.stem
        assert not OPEN_BLOCK.search(text.rpartition("Answer YES or NO.")[2]), path.stem
        finished = theirs.apply_chat_template([*chat, {"role": "assistant", "content": "YES"}], **options)
        if text == expected:
            outcomes["the generation prompt"] += 1
        elif finished.startswith(text + "YES"):
            outcomes["as far as a finished turn's answer"] += 1
        else:
            assert text.removeprefix(expected).strip() == "</think>", path.stem
            outcomes["think block closed"] += 1
    print(outcomes)
    assert len(outcomes) == 5 and outcomes.total() > 100


@pytest.mark.parametrize(
    ("template", "ending"),
    [
        ("qwen3", "assistant\n<think>\n\n</think>\n\n"),
        ("qwen3_thinking_2507", "assistant\n<think>\n\n</think>\n\n"),
        ("qwen3_instruct_2507", "<|im_start|>assistant\n"),
        ("deepseek_r1_distill", "<think>\n\n</think>\n\n"),
        ("gptoss", "assistant<|channel|>final<|message|>"),
        (TURNS + "{% if add_generation_prompt %}[THINK]{% endif %}", "[THINK][/THINK]"),
    ],
)
def test_the_answer_is_read_after_the_thinking(with_template, template, ending):
    tokenizer = Tokenizer(with_template(template))
    assert tokenizer.text(tokenizer.renderer.render(ATTEMPT)).endswith(ending)


@pytest.mark.parametrize(
    ("template", "reason"),
    [
        (TURNS + "{% if add_generation_prompt %}<|begin_reasoning|>{% endif %}", "shows no way to stop"),
        ("{% for m in messages %}", "Unexpected end of template"),
        (TURNS + "{{ 1 // 0 }}", "by zero"),
        ("gemma", "System role not supported"),
    ],
)
def test_a_template_that_cannot_serve_is_refused_with_the_reason(with_template, template, reason):
    with pytest.raises(UserError, match=reason):
        Tokenizer(with_template(template))


def test_a_template_that_prints_the_date_gives_one_text_on_every_day(with_template):
    tokenizer = Tokenizer(with_template("{{ strftime_now('%F') }}" + CHATML))
    assert tokenizer.text(tokenizer.renderer.render(ATTEMPT)).startswith("2024-07-26")
    assert datetime.now().date() != TODAY.date()


def test_special_tokens_are_also_read_from_their_own_file(with_template):
    folder = with_template("{{ unk_token }}" + CHATML)
    Path(folder, "special_tokens_map.json").write_text('{"unk_token": {"content": "<|im_end|>"}}')
    ours = Tokenizer(folder)
    chat = ours.renderer.render(ATTEMPT)
    expected = AutoTokenizer.from_pretrained(folder).apply_chat_template(
        chat, add_generation_prompt=True, tokenize=False
    )
    assert ours.text(chat) == expected and expected.startswith("<|im_end|>")


@pytest.mark.parametrize(("template", "same"), [("qwen3_instruct_2507", True), ("llama3_2", True), ("qwen3", False)])
def test_the_fingerprint_changes_only_with_the_text(with_template, template, same):
    now, first = Tokenizer(with_template(template)), Tokenizer(with_template(template), chat_format=1)
    chat = now.renderer.render(ATTEMPT)
    assert (now.text(chat) == first.text(chat)) == (now.fingerprint == first.fingerprint) == same


def test_a_released_model_with_a_thinking_template_is_read_where_it_was_trained(with_template):
    model = RewardModel.load(with_template("qwen3_thinking_2507"))
    assert model.verifier.tokenizer.text(model.verifier.tokenizer.renderer.render(ATTEMPT)).endswith(
        "assistant\n<think>\n"
    )


def test_a_released_manifest_with_a_thinking_template_gives_its_bytes_and_trains(
    with_template, store, tmp_path, swerm, monkeypatch
):
    folder = with_template("qwen3_thinking_2507")
    common = ["--store", fill(store, pool()).location, "--tokenizer", folder]
    with monkeypatch.context() as released:
        released.setattr(Tokenizer.__init__, "__defaults__", (1, 1))
        assert (
            swerm(
                "build",
                *common,
                "--max-tokens",
                330,
                "--too-long",
                "shorten",
                "--renderer",
                1,
                "--out",
                tmp_path / "old",
            ).code
            == 0
        )
    done = swerm("build", *common, "--manifest", tmp_path / "old/default/manifest.json", "--out", tmp_path / "again")
    assert done.code == 0, done.err
    assert hashes(tmp_path / "again/default") == hashes(tmp_path / "old/default")
    assert swerm("build", *common, "--out", tmp_path / "new").code == 0
    for data, ending in (("old", "<think>\n"), ("new", "</think>\n\n")):
        out = tmp_path / f"from-{data}"
        done = swerm(
            "train", "--data", tmp_path / data, "--model", folder, "--out", out, "--batch-size", 2, "--max-steps", 1
        )
        assert done.code == 0, done.err
        tokenizer = RewardModel.load(out).verifier.tokenizer
        assert tokenizer.text(tokenizer.renderer.render(ATTEMPT)).endswith(ending)
