"""Run by the Python that has verl: its reward loop, under the overrides on the command line, rewards some rollouts.

The rollouts come as JSON on standard input. The last line that is printed has the rewards.
"""

import json
import sys

import numpy as np
import ray
import torch
from hydra import compose, initialize_config_module
from omegaconf import OmegaConf
from verl import DataProto
from verl.experimental.reward_loop import RewardLoopManager
from verl.utils.config import validate_config

with initialize_config_module("verl.trainer.config", version_base=None):
    config = compose("ppo_trainer", sys.argv[1:])
OmegaConf.resolve(config)
validate_config(config, use_reference_policy=False, use_critic=False)

rollouts = json.load(sys.stdin)
tokens = torch.ones(len(rollouts), 4, dtype=torch.long)
batch = DataProto.from_dict(
    tensors={"prompts": tokens, "responses": tokens, "attention_mask": tokens.repeat(1, 2)},
    non_tensors={
        "data_source": np.array(["tasks"] * len(rollouts), dtype=object),
        "reward_model": np.array([{"ground_truth": ""} for _ in rollouts]),
        # verl's agent loop passes `AgentLoopOutput.extra_fields` on under this name.
        "tool_extra_fields": np.array(rollouts),
    },
)
ray.init("local", num_cpus=1, include_dashboard=False, object_store_memory=100_000_000, _node_ip_address="127.0.0.1")
try:
    rewarded = RewardLoopManager(config).compute_rm_score(batch)
finally:
    ray.shutdown()

actor, rollout = config.actor_rollout_ref.actor, config.actor_rollout_ref.rollout
tokens_a_gpu = min(actor.ppo_max_token_len_per_gpu, rollout.log_prob_max_token_len_per_gpu)
result = {
    "rewards": rewarded.batch["rm_scores"].sum(-1).tolist(),
    "acc": rewarded.non_tensor_batch["acc"].tolist(),
    "engine": actor.strategy,
    "longest_row": tokens_a_gpu * actor.megatron.context_parallel_size,
}
print(json.dumps(result))
