"""Turns a patch's verdict into its trajectory's label."""

from typing import Literal

from swerm.errors import Failure
from swerm.labelers import keys
from swerm.labelers.grader import Grader
from swerm.records import Incident, Label, State, Task, Verdict
from swerm.store.labels import may_stand

Outcome = State | Literal["suspect"] | Failure
"""A trajectory's label, or why it has none. A `suspect` one is resolved, but flagged as a cheat."""


def save_label(
    grader: Grader, task: Task, trajectory_id: str, verdict: Verdict, cut_short: str, revision: int = 0
) -> Outcome:
    if verdict.state == "error":
        grader.store.add([Incident(trajectory_id, "label", verdict.reason, verdict.failure.is_final)])
        return verdict.failure
    conditions = keys.conditions(grader.inputs_hash(task), grader.engine.platform, verdict.image_digest)
    resolved = verdict.state == "resolved"
    grader.store.add([Label(trajectory_id, resolved, keys.VERSION, verdict.key, conditions, revision, verdict.suspect)])
    if not may_stand(resolved, not cut_short):
        return Failure("patch", f"it fails, but is no negative: {cut_short}")
    return "suspect" if verdict.suspect else verdict.state
