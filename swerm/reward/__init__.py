"""The paper's hybrid reward. `swerm.reward.trl` and `swerm.reward.verl` adapt it to those trainers."""

from swerm.verifiers.attempts import BadAttempt, known, truth


def hybrid_reward(score: float, *, resolved: bool | None, finished: bool | None) -> float:
    """The score, plus 1 if the tests pass, or else less 0.5 if the agent is known to have stopped without submitting.

    Raises ValueError where `resolved` is not known, or where a value is not what its name says.
    """
    probability = known(score)
    if not isinstance(probability, int | float) or not 0 <= probability <= 1:
        raise BadAttempt(f"The score must be a probability from 0 to 1, not {score!r}.")
    is_resolved = truth(resolved, "resolved")
    is_finished = truth(finished, "finished")
    if is_resolved is None:
        raise BadAttempt(
            f"`resolved` is {resolved!r}, and no verdict is not a negative: test the patch again, or drop the rollout."
        )
    if is_resolved:
        return probability + 1.0
    return probability - 0.5 if is_finished is False else float(probability)
