"""What grading did."""

from swerm.display.console import say, warn
from swerm.display.label import SHOWN_ERRORS, describe_resolved
from swerm.stages.grade import Graded


def show_grade(graded: Graded) -> None:
    for (name, reason), _ in graded.errors.most_common(SHOWN_ERRORS):
        warn(f"No verdict for {name or 'a row'}: {reason}")
    states, work = graded.states, graded.work
    resolved = describe_resolved(states["resolved"], graded.suspect)
    say(f"{resolved}, {states['unresolved']:,} unresolved, {states['error']:,} errors. See {graded.verdicts_file}.")
    say(
        f"Ran the controls of {work['controls']} tasks and tested {work['tested']} patches; "
        f"{work['repeated']} repeated another patch, and {work['stored']} were already stored."
    )
