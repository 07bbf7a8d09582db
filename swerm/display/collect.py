"""What a collection did, or would do."""

from swerm.collectors.rollouts.plan import Tally
from swerm.display.console import say, table, warn
from swerm.display.label import SHOWN_ERRORS, describe_labels, show_errors, show_label
from swerm.stages.collect import Collected, Estimate


def show_estimate(estimate: Estimate) -> None:
    rows = []
    for policy in estimate.policies:
        cost = "no price" if policy.dollars is None else f"${policy.dollars:,.2f}"
        origin = "its stored rollouts" if policy.is_measured else "an assumption"
        rows.append((policy.policy, policy.rollouts, policy.tokens, cost, origin))
    rollouts = sum(policy.rollouts for policy in estimate.policies)
    say(f"{rollouts:,} rollouts are left, on {estimate.tasks:,} tasks in {estimate.images:,} images.")
    table(["Policy", "Rollouts", "Tokens", "Cost, with no cache discount", "Estimated from"], rows)


def _show_rollouts(tally: Tally) -> None:
    say(
        f"Collect: {tally.rollouts:,} rollouts; {describe_labels(tally)}; "
        f"{tally.tokens:,} tokens, ${tally.cost:,.2f}; {tally.masked} secrets masked."
    )
    for reason, count in tally.not_run.most_common(SHOWN_ERRORS):
        warn(f"  {count:,} not run: {reason}")
    show_errors(tally)


def show_collect(done: Collected) -> None:
    if done.rollouts is None:
        say("Collect: nothing to do; every rollout is stored.")
    else:
        _show_rollouts(done.rollouts)
    if done.late_labels is not None:
        show_label(done.late_labels)
