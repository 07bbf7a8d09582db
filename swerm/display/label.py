"""What labelling did."""

from swerm.collectors.rollouts.plan import Tally
from swerm.display.console import say, warn

SHOWN_ERRORS = 20


def describe_resolved(resolved: int, suspect: int) -> str:
    flagged = f" ({suspect:,} flagged as cheating, and left out of data sets)" if suspect else ""
    return f"{resolved:,} resolved{flagged}"


def describe_labels(tally: Tally) -> str:
    suspect = tally.outcomes["suspect"]
    resolved = describe_resolved(tally.outcomes["resolved"] + suspect, suspect)
    return f"{resolved}, {tally.outcomes['unresolved']:,} unresolved"


def show_errors(tally: Tally) -> None:
    for failure, count in tally.errors.most_common(SHOWN_ERRORS):
        warn(f"  {count:,} x {failure}")


def show_label(tally: Tally) -> None:
    if tally.withdrawn:
        warn(f"Withdrew {tally.withdrawn:,} of our labels, because their tasks are unusable.")
    if tally.outcomes:
        say(f"Label: {describe_labels(tally)}.")
    else:
        say("Label: nothing to do; every known patch has its verdict.")
    show_errors(tally)
