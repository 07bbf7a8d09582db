"""Where a store stands."""

from collections.abc import Sequence
from typing import Any

from swerm.display.console import say, table
from swerm.stages.status import Status

MOST_ROWS = 20

_COUNTS = ["Trajectories", "Resolved", "Unresolved", "Unlabelled", "Rate", "Cost"]
_HEADERS = {
    "by_policy": ["Policy", *_COUNTS],
    "by_source": ["Source", *_COUNTS],
    "flags": ["Flag", "Trajectories", "Resolved"],
    "rollouts_left": ["Policy", "Rollouts left"],
    "disagreements": ["Our verdict differs for", "Task", "Policy", "Published", "Ours"],
    "unusable_tasks": ["Unusable task", "Reason"],
    "errors": ["Error", "Count"],
}


def _show_table(header: list[str], rows: Sequence[Sequence[object]]) -> None:
    if rows:
        say("")
        table(header, rows[:MOST_ROWS])
    if len(rows) > MOST_ROWS:
        say(f" and {len(rows) - MOST_ROWS:,} more; see --json")


def _show_lengths(lengths: dict[str, Any]) -> None:
    rows = [[name, *spread.values()] for name, spread in lengths["spread"].items()]
    _show_table(["Length in tokens", "Shortest", "10%", "Median", "90%", "99%", "Longest"], rows)
    too_long = [f"{count:,} over {int(window):,}" for window, count in lengths["longer_than"].items() if count]
    if too_long:
        say(f" {'; '.join(too_long)}.")
    if lengths["estimated"]:
        say(f" {lengths['estimated']:,} lengths are estimated from the text's size, until a build counts them.")
    if lengths["unknown"]:
        say(f" {lengths['unknown']:,} lengths are not known until a build counts them.")


def show_status(figures: Status) -> None:
    say(
        "{trajectories:,} trajectories of {tasks:,} tasks: {resolved:,} resolved, {unresolved:,} unresolved, "
        "{unlabelled:,} unlabelled; {labelled_here:,} labelled here.\nCost ${cost:,.2f}; {secrets_masked:,} secrets "
        "masked; {read_git_history:,} looked for other commits in git.".format(**figures)
    )
    if figures["flagged_passes"]:
        say(f"{figures['flagged_passes']:,} of the resolved are flagged as cheats, and left out of data sets.")
    _show_lengths(figures["lengths"])
    for name, header in _HEADERS.items():
        entries = figures.get(name, [])
        if isinstance(entries, dict):
            _show_table(header, list(entries.items()))
        else:
            _show_table(header, [list(entry.values()) for entry in entries])
