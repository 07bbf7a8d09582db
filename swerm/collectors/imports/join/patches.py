"""Finds the attempts whose patch came from a predictions file, but may belong to another attempt."""

from collections import defaultdict

from swerm.collectors.imports.ledger import Ledger
from swerm.collectors.imports.read.attempts import Attempt


def with_doubtful_prediction(attempts: list[Attempt], ledger: Ledger) -> set[str]:
    """A predictions file has one patch for a task. With several attempts at the task, its author is unknown.

    An attempt that has a patch of its own can be the author too, so it counts among them.
    """
    possible_authors = defaultdict(set)
    for attempt in attempts:
        possible_authors[attempt.predictions_file, attempt.row.instance_id].add(attempt.row.id)
    doubtful = set()
    for attempt in attempts:
        file = attempt.predictions_file
        if attempt.took_prediction and len(possible_authors[file, attempt.row.instance_id]) > 1:
            doubtful.add(attempt.row.id)
            ledger.warn(f"{file}: a task in it has several attempts, so none of them takes its patch")
    return doubtful
