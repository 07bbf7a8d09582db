"""A reward or a score comes from checked input, or is an error."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch

from swerm import RewardModel
from swerm.errors import UserError
from swerm.reward import hybrid_reward
from swerm.reward.rewarder import Rewarder
from swerm.reward.rollouts import patch_in_answer
from swerm.reward.trl import reward_function
from tests import testbed
from tests.factories import diff

MESSAGES = [{"role": "user", "content": "fix the bug"}, {"role": "assistant", "content": "done"}]
TRUE = [True, 1, 1.0, "true", np.True_, np.int64(1), np.float32(1), torch.tensor(True), torch.tensor([1.0])]
FALSE = [False, 0, 0.0, "false", "False", "0", np.False_, np.float64(0), torch.tensor(0), np.array([False])]
MISSING = [None, float("nan"), np.float32("nan"), torch.tensor(torch.nan), pd.NA]
NONSENSE = [-1, 2, 0.5, "", "maybe", [False], {"resolved": False}, torch.tensor([0, 1]), float("inf")]
DRAFT, FINAL, OTHER = (
    diff({}, {"a.py": "draft\n"}),
    diff({}, {"a.py": "</think>\n<think>\n"}),
    diff({}, {"b.py": "b\n"}),
)


@pytest.fixture(scope="module")
def model(toy):
    return RewardModel.load(toy / "dense")


def test_a_verdict_is_true_false_or_unknown_in_any_library():
    values = [*TRUE, *FALSE, *MISSING]
    rewards = reward_function(mode="tests")(["p"] * len(values), ["c"] * len(values), resolved=values)
    assert rewards == [1.0] * len(TRUE) + [0.0] * len(FALSE) + [None] * len(MISSING)


@pytest.mark.parametrize("value", NONSENSE, ids=repr)
def test_any_other_value_is_an_error(value):
    with pytest.raises(UserError, match="`resolved` is"):
        Rewarder(mode="tests")({"resolved": value})
    with pytest.raises(ValueError, match="`finished` is"):
        hybrid_reward(0.5, resolved=False, finished=value)


def test_the_formula_checks_its_input_too():
    assert {hybrid_reward(np.float32(0.25), resolved=value, finished=True) for value in FALSE} == {0.25}
    assert {hybrid_reward(torch.tensor(0.25), resolved=False, finished=value) for value in FALSE} == {-0.25}
    for value in MISSING:
        with pytest.raises(ValueError, match="no verdict"):
            hybrid_reward(0.25, resolved=value, finished=True)
    for score in ("0.5", -0.1, 1.5, *MISSING):
        with pytest.raises(ValueError, match="probability"):
            hybrid_reward(score, resolved=True, finished=True)


def test_an_unknown_ending_costs_nothing_however_it_is_written(toy):
    rewarder, rollout = Rewarder(toy / "dense"), {"messages": MESSAGES, "resolved": False, "num_turns": 2}
    absent = rewarder(rollout)
    assert absent["score"] == absent["model_score"]
    assert all(rewarder(rollout | {"finished": value}) == absent for value in MISSING)


@pytest.mark.parametrize("name", ["finshed", "Finished", "model_patch", "diff", "instanceid"])
def test_a_mistyped_field_of_a_rollout_is_an_error(name):
    reward = reward_function(mode="tests")
    for given in ({name: ["x"]}, {"environments": [SimpleNamespace(**{name: "x"})]}):
        with pytest.raises(UserError, match=f"has `{name}`"):
            reward(["p"], ["c"], resolved=[True], **given)
    with pytest.raises(UserError, match=f"has `{name}`"):
        Rewarder(mode="tests")({"resolved": True, name: "x"})
    others = {name: ["x"] for name in ("path", "finish_reason", "finished_at", "instance", "test_patch")}
    assert reward(["p"], ["c"], resolved=[True], **others) == [1.0]


def test_a_column_of_another_length_is_an_error():
    with pytest.raises(UserError, match="one value for each"):
        reward_function(mode="tests")(["p"], ["c"], resolved=[False, True])


@pytest.mark.parametrize(
    ("attempt", "cause"),
    [
        ({"messages": MESSAGES, "diff": "+x"}, "not read: diff"),
        ({"mesages": MESSAGES, "patch": "+x"}, "needs `messages`"),
        ({"messages": "fix the bug"}, "needs `messages`"),
        ({"messages": []}, "no task and no step"),
        ({"messages": [{"from": "human", "value": "fix"}]}, "Message 1"),
        ({"messages": [MESSAGES[0], {"role": "agent", "content": "x"}]}, "Message 2"),
        ({"messages": [MESSAGES[0], {"role": "assistant", "text": "x"}]}, "Message 2"),
        ({"messages": [MESSAGES[0], {"type": "ai", "content": "x"}]}, "Message 2"),
        ({"messages": [MESSAGES[0], {"role": "tool", "content": {"stdout": "x"}}]}, "Message 2"),
        ({"messages": MESSAGES, "patch": b"+x"}, "not text"),
        ("messages", "One item is a str"),
    ],
)
def test_an_attempt_that_would_be_misread_is_an_error(model, attempt, cause):
    with pytest.raises(UserError, match=cause):
        model.score([attempt])


def test_a_missing_patch_is_one_thing_however_it_is_written(model):
    attempts = [{"messages": np.array(MESSAGES), "patch": value, "instance_id": value} for value in MISSING]
    assert len(set(model.score([{"messages": MESSAGES}, *attempts]))) == 1


@pytest.mark.parametrize(
    ("completion", "patch"),
    [
        (FINAL, FINAL),
        (f"<think>\n{DRAFT}</think>\n{FINAL}", FINAL),
        (f"The prompt opened the block.\n{DRAFT}No.</think>{FINAL}", FINAL),
        (f"<think>a</think>\n<think>\n{DRAFT} </think>\n{FINAL}", FINAL),
        (f"The prompt opened the block.\n{DRAFT}So:\n- no.</think>\n{FINAL}", FINAL),
        (f"{DRAFT}{OTHER}No, rather:\n{FINAL}", FINAL),
        (f"{DRAFT}No, rather:\n````diff\n{FINAL}````", FINAL),
        (f"```diff\n{DRAFT}```\nNo, rather:\n```diff\n{FINAL}", FINAL),
        (f"[THINK]\n{DRAFT}[/THINK]{FINAL}", FINAL),
        (f"analysis\n{DRAFT}assistantfinal{FINAL}", FINAL),
        (f"<think>\n{DRAFT}and then the tokens ran out", ""),
        (f"First:\n```diff\n{DRAFT}```\nNo, rather:\n```diff\n{FINAL}```\nand\n```\n{OTHER}```", FINAL + OTHER),
    ],
)
def test_the_final_answer_is_the_patch(completion, patch):
    assert patch_in_answer([{"role": "assistant", "content": completion}]).strip() == patch.strip()


def test_a_draft_in_the_reasoning_is_not_graded(example, store):
    row = testbed.jsonl(example / "tasks.jsonl")[0]
    reward = reward_function(mode="tests", tasks=str(example / "tasks.jsonl"), store=store.location, sandbox="local")
    completions = [
        f"<think>\n{row['patch']}</think>\nI give up.",
        f"<think>\n{row['patch'].replace('+    ', '+    1 / 0; ')}</think>\n{row['patch']}",
        [{"role": "assistant", "content": "look"}, {"role": "tool", "content": row["patch"]}],
    ]
    assert reward(["p"] * 3, completions, instance_id=[row["instance_id"]] * 3) == [0.0, 1.0, 0.0]


def test_thinking_that_the_prompt_opened_and_that_never_ends_has_no_patch():
    prompt = {"role": "user", "content": "<|im_start|>assistant\n<think>\n"}
    assert patch_in_answer([prompt, {"role": "assistant", "content": DRAFT}]) == ""
    assert patch_in_answer([prompt, {"role": "assistant", "content": f"{DRAFT}</think>{OTHER}"}]) == OTHER


def test_a_tasks_gold_patch_is_not_rewarded_as_the_rollouts(example, store):
    row = testbed.jsonl(example / "tasks.jsonl")[0]
    reward = reward_function(mode="tests", tasks=str(example / "tasks.jsonl"), store=store.location, sandbox="local")
    columns = {name: [value] * 2 for name, value in row.items()}
    with pytest.raises(UserError, match="gold patch"):
        reward(["p"] * 2, ["I give up.", "So do I."], **columns)
    assert reward(["p"] * 2, ["a", "b"], **columns | {"patch": [row["patch"], ""]}) == [1.0, 0.0]
    assert reward(["p"] * 2, ["a", "b"], **columns) == [1.0, 1.0]


def test_rows_that_pandas_read_score_as_they_were_written(model, tmp_path):
    calls = [{"function": {"name": "bash", "arguments": "{}"}}] * 2
    messages = [
        {"role": "user", "content": [{"type": "text", "text": "fix the bug"}]},
        {"role": "assistant", "content": [{"type": "text", "text": "done"}], "tool_calls": calls},
    ]
    attempts = [{"messages": messages, "patch": "+x"}]
    pd.DataFrame(attempts).to_parquet(tmp_path / "rows.parquet")
    assert model.score(pd.read_parquet(tmp_path / "rows.parquet").to_dict("records")) == model.score(attempts)


def test_a_byte_that_was_not_text_does_not_stop_scoring(model):
    broken, replaced = model.score([{"messages": MESSAGES, "patch": patch} for patch in ("+\udcff", "+?")])
    assert broken == replaced
