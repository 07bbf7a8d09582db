"""The paper's hybrid reward. `swerm.reward.trl` and `swerm.reward.verl` adapt it to those trainers."""


def hybrid_reward(score: float, *, resolved: bool, finished: bool) -> float:
    """The score, plus 1 if the tests pass, or else less 0.5 if the agent stopped without submitting."""
    if not 0 <= score <= 1:
        raise ValueError(f"the score must be a probability from 0 to 1, not {score}")
    if resolved is None:
        raise ValueError(
            "`resolved` is None, and no verdict is not a negative: test the patch again, or drop the rollout"
        )
    return score + 1 if resolved else score if finished else score - 0.5
