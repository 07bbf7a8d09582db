"""The trial call, which shows that a policy can act before it fills any slot."""

from minisweagent.exceptions import FormatError

from swerm.collectors.rollouts.gateway import Gateway, Supervision
from swerm.collectors.rollouts.gateway.errors import ContextFull, PolicyRefused, RequestRefused
from swerm.collectors.rollouts.gateway.upstreams import upstream_of
from swerm.collectors.rollouts.scaffolds import mini
from swerm.recipe import Collect, Policy

TRIAL_TASK = "The project does not start. Begin by listing its files."
TRIAL_REPLIES = 3


def prove_policy(policy: Policy, limits: Collect, supervision: Supervision) -> None:
    """Asks for one command, as a rollout's first step does, and runs nothing. Raises ModelOutage if none comes."""
    if policy.script:
        return
    in_text = policy.actions == "text"
    # A rollout's limits on steps, time and context do not apply to the trial.
    trial_limits = Collect(retries=limits.retries, request_seconds=limits.request_seconds)
    unlimited = policy.model_copy(update={"context_tokens": None})
    model = mini.Model(Gateway(unlimited, upstream_of(policy), trial_limits, supervision), in_text)
    messages = [{"role": "system", "content": mini.system_prompt(in_text)}, {"role": "user", "content": TRIAL_TASK}]
    for _ in range(TRIAL_REPLIES):
        try:
            model.query(messages)
            return
        except FormatError as complaint:
            messages += complaint.messages
        except PolicyRefused:
            raise
        except ContextFull as error:
            mend = "Lower its max_tokens, or serve the model with a longer window."
            raise PolicyRefused(
                f"policy {policy.name} has no room for a first step. {mend} {error.failure.detail}"
            ) from None
        except RequestRefused as error:
            raise PolicyRefused(f"policy {policy.name} was refused: {error.failure.detail}") from None
    if in_text:
        mend = "Check its max_tokens, and that the model follows instructions."
    else:
        mend = 'Start its server with a tool-call parser, raise its max_tokens, or set actions = "text".'
    raise PolicyRefused(f"policy {policy.name} gave no command in {TRIAL_REPLIES} trial replies. {mend}")
