"""The combined verifier: a calibrated logistic regression over agreement, features of the steps, and other scores."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import msgspec

from swerm.errors import UserError
from swerm.evaluation.held_out import scores_of
from swerm.records import Trajectory, fingerprint
from swerm.support.task_ids import canonical_id
from swerm.verifiers.combined.features import feature_matrix
from swerm.verifiers.combined.other_scores import OtherScores
from swerm.verifiers.combined.saved import Saved, read_saved
from swerm.verifiers.verifier import Options, Score, Verifier


def load(model: str, options: Options) -> "Combined | None":
    """A combined verifier is one file, where a language model is a folder, or has a server."""
    if options.endpoint or not Path(model).is_file():
        return None
    options.refuse_all_but("with_scores", "concurrency", verifier="a combined verifier")
    saved = read_saved(Path(model))
    if len(options.with_scores) != len(saved.tables):
        names = ", ".join(table.name for table in saved.tables) or "none"
        raise UserError(
            f"{model} was fitted with these other score tables: {names}. "
            "Give --with-scores once for each, with that verifier's scores of these attempts."
        )
    tables = [OtherScores(path) for path in options.with_scores]
    for table, fitted in zip(tables, saved.tables, strict=True):
        table.warn_unless_from(fitted.verifier)
    return Combined(saved, tables)


@dataclass
class Combined(Verifier):
    saved: Saved
    tables: Sequence[OtherScores] = ()
    compares_attempts = True

    @cached_property
    def fingerprint(self) -> str:
        return fingerprint(msgspec.json.encode(self.saved), *(table.fingerprint for table in self.tables))

    @cached_property
    def _trained_on(self) -> frozenset[str]:
        return frozenset(self.saved.trained_on)

    def score(self, attempts: Sequence[Trajectory]) -> list[Score]:
        others = [[table.entry(attempt) for table in self.tables] for attempt in attempts]
        features = feature_matrix(attempts, [[entry.score for entry in own] for own in others])
        regression = self.saved.regression
        scores = []
        for attempt, own, margin in zip(attempts, others, regression.margins(features).tolist(), strict=True):
            both = scores_of(margin, regression.calibration)
            seen = canonical_id(attempt.instance_id) in self._trained_on or any(entry.trained_on for entry in own)
            scores.append(Score(both["score"], both["raw_score"], margin, trained_on=seen, calibrated=True))
        return scores
