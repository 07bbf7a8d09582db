"""Another verifier's table of scores, as an input of the combined verifier."""

import logging
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from swerm.errors import UserError
from swerm.evaluation.tables import read_scores
from swerm.records import Trajectory, fingerprint
from swerm.support.task_ids import canonical_id

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Entry:
    score: float
    trained_on: bool


class MissingScore(UserError):
    pass


def _keys(task: str, trajectory_id: str | None, policy: str | None, patch: str | None) -> list[str]:
    """The ways to know an attempt, surest first. Other programs' tables and callers' mappings lack our ids."""
    task = canonical_id(task)
    keys = []
    if trajectory_id:
        keys.append(fingerprint("id", task, trajectory_id))
    if patch is not None and policy:
        keys.append(fingerprint("policy and patch", task, policy, patch))
    if patch is not None:
        keys.append(fingerprint("patch", task, patch))
    if policy:
        keys.append(fingerprint("policy", task, policy))
    return keys


class OtherScores:
    def __init__(self, path: Path) -> None:
        self.path = path
        rows, _ = read_scores(path, labelled=False)
        self.verifier: str = rows["verifier"][0] if "verifier" in rows.columns else ""
        self.fingerprint = fingerprint(rows.drop("resolved", strict=False).write_ndjson())
        self._entries: dict[str, set[Entry]] = defaultdict(set)
        for row in rows.iter_rows(named=True):
            patch = row.get("patch")
            # A policy alone must not stand for an attempt of which the table knows more.
            keys = _keys(row["instance_id"], row.get("trajectory_id"), row.get("policy"), patch)
            if patch is not None and row.get("policy"):
                keys.pop()
            for key in keys:
                self._entries[key].add(Entry(row["score"], bool(row.get("trained_on"))))

    def warn_unless_from(self, verifier: str) -> None:
        """It is no error, since the same model has another fingerprint at another endpoint."""
        if verifier and self.verifier and self.verifier != verifier:
            logger.warning(
                f"{self.path} is from another model, endpoint or setting than the table that stood in its place in "
                "the fit. The combined scores hold only if it is the same model."
            )

    def entry(self, attempt: Trajectory) -> Entry:
        for key in _keys(attempt.instance_id, attempt.id, attempt.policy, attempt.patch):
            entries = self._entries.get(key, ())
            if len(entries) == 1:
                return next(iter(entries))
        raise MissingScore(
            f"{self.path} has no score, or several, for an attempt at {attempt.instance_id}. Rows are found by "
            "instance_id with trajectory_id, patch or policy. Score the same attempts with that verifier."
        )
