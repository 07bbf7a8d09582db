import pytest
from datasets import Dataset
from trl import GRPOConfig, GRPOTrainer

from swerm import RewardModel
from swerm.errors import Outage, UserError
from swerm.records import Verdict
from swerm.reward import hybrid_reward, verl
from swerm.reward.trl import reward_function
from swerm.store import Store
from tests import testbed
from tests.factories import diff, fill, pool

MESSAGES = [{"role": "user", "content": "fix the bug"}, {"role": "assistant", "content": "done"}]


def test_the_papers_reward():
    cases = [(True, True), (True, False), (False, True), (False, False)]
    assert [hybrid_reward(0.25, resolved=r, finished=f) for r, f in cases] == [1.25, 1.25, 0.25, -0.25]
    with pytest.raises(ValueError, match="no verdict"):
        hybrid_reward(0.25, resolved=None, finished=True)


def test_verls_call_in_each_mode(toy):
    def call(info, **options):
        return verl.compute_score(
            data_source="d", solution_str="s", ground_truth=None, extra_info=info, reward_router_address=None, **options
        )

    info, model = (
        {"messages": MESSAGES, "patch": "+x", "resolved": False, "finished": False, "num_turns": 2},
        str(toy / "moe"),
    )
    score = RewardModel.load(model).score([info])[0].score
    assert call(info, model=model) == {"score": score - 0.5, "acc": 0.0, "model_score": score}
    assert call(info, model=model, mode="model")["score"] == score
    assert call(info | {"resolved": True}, mode="tests") == {"score": 1.0, "acc": 1.0}
    with pytest.raises(Outage):
        call(info | {"resolved": None}, mode="tests")
    with pytest.raises(UserError, match="extra_fields"):
        call({}, mode="tests")


def test_in_trl_an_outage_is_no_reward_and_is_said(capfd):
    reward = reward_function(mode="tests")
    assert reward(["p", "p"], ["c", "c"], resolved=[True, None]) == [1.0, None]
    assert "gets no reward" in capfd.readouterr().err
    with pytest.raises(Outage):
        reward(["p"], ["c"], resolved=[None])


def test_gspo_in_trl_trains_on_a_swerm_model_and_real_tests(toy, example, store, tmp_path, swerm):
    fill(store, pool())
    swerm("build", "--store", store.location, "--tokenizer", toy / "moe", "--out", tmp_path / "data")
    assert (
        swerm(
            "train",
            "--data",
            tmp_path / "data",
            "--model",
            toy / "moe",
            "--out",
            tmp_path / "rm",
            "--max-steps",
            2,
            "--batch-size",
            4,
        ).code
        == 0
    )
    row = testbed.jsonl(example / "tasks.jsonl")[0]
    hybrid = reward_function(tmp_path / "rm", tasks=str(example / "tasks.jsonl"), store=store.location, sandbox="local")
    rewards = []

    def reward(completion_ids, **given):
        """A toy cannot write a diff, so its first token chooses between the fix and a harmless patch."""
        patches = [row["patch"] if ids[0] % 2 else diff({}, {"notes": "x\n"}) for ids in completion_ids]
        rewards.extend(zip(patches, values := hybrid(patch=patches, **given), strict=True))
        return values

    gspo = {
        "importance_sampling_level": "sequence",
        "loss_type": "grpo",
        "beta": 0.0,
        "epsilon": 3e-4,
        "epsilon_high": 4e-4,
    }
    sizes = {
        "per_device_train_batch_size": 2,
        "steps_per_generation": 4,
        "num_generations": 4,
        "max_completion_length": 4,
        "max_steps": 8,
    }
    trainer = GRPOTrainer(
        model=str(toy / "dense"),
        reward_funcs=reward,
        args=GRPOConfig(
            tmp_path / "rl", use_cpu=True, bf16=False, learning_rate=1e-3, save_strategy="no", **gspo, **sizes
        ),
        train_dataset=Dataset.from_list([{"prompt": MESSAGES[:1], "instance_id": row["instance_id"]}] * 4),
    )
    before = trainer.model.lm_head.weight.detach().clone()
    trainer.train()
    assert not trainer.model.lm_head.weight.equal(before)
    assert {(patch == row["patch"], int(value)) for patch, value in rewards} == {(True, 1), (False, 0)}
    assert set(Store(store.location).columns(Verdict, "state")["state"]) == {"resolved", "unresolved"}
