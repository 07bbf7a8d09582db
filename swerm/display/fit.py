"""What a combined verifier was fitted on, and how it does on what it has not seen."""

from swerm.display.console import say, table
from swerm.stages.fit import Fitted


def show_fitted(done: Fitted) -> None:
    say(f"Fit: {done.attempts:,} labelled attempts at {done.tasks:,} tasks. The verifier is in {done.out}.")
    for reason, count in done.left_out.most_common():
        say(f"Left out: {count:,} {reason}.")
    groups = "repositories" if done.holds_out_repositories else "tasks"
    measured = {groups: done.held_out, f"{groups} and policies": done.policies_held_out}
    rows = [
        (name, figures.auc_within_policy, figures.auc, figures.ece, figures.pick, figures.random_pick)
        for name, figures in measured.items()
        if figures
    ]
    table(["Held out", "AUC within a policy", "AUC", "ECE", "Its pick resolves", "A random pick"], rows)
