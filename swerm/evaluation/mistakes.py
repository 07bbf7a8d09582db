"""A verifier's worst mistakes, with what a reader needs to judge each: the issue, the patch and the failing tests."""

from collections.abc import Collection
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import polars as pl

from swerm.evaluation.figures import Evaluation
from swerm.prompt.issue import issue_text
from swerm.records import Trajectory
from swerm.store import Store, index
from swerm.store.selection import failing_tests
from swerm.support.masking import mask

OF_EACH_KIND = 5


@dataclass(frozen=True)
class Attempt:
    """A row of the table. A text is None or empty where the table does not have it."""

    instance_id: str
    resolved: bool
    score: float
    policy: str = ""
    trajectory_id: str = ""
    issue: str = ""
    patch: str | None = None
    failing_tests: str = ""
    """One a line."""
    excerpt: str = ""
    """The end of the trajectory."""

    @classmethod
    def of(cls, row: dict[str, Any]) -> Self:
        return cls(**{field.name: row[field.name] for field in fields(cls) if field.name in row})


@dataclass(frozen=True)
class Mistake:
    attempt: Attempt
    passed_over: Attempt | None = None
    """For a wrong pick: the best-scored candidate that was resolved."""


Mistakes = dict[str, list[Mistake]]
"""By the title of their kind."""


def _wrong_picks(evaluation: Evaluation) -> list[Mistake]:
    """The sets in which an unresolved attempt scored at least as high as every resolved one, by the widest gap."""
    picks = evaluation.headline.picks
    if picks is None:
        return []
    rows = evaluation.rows.select("resolved", "score").with_row_index("row").with_columns(set=picks.sets.codes)
    tops = rows.sort("score", "row", descending=[True, False]).unique(["set", "resolved"], keep="first")
    pairs = tops.filter(~pl.col("resolved")).join(tops.filter("resolved"), "set", suffix="_of_rival")
    gap = pl.col("score") - pl.col("score_of_rival")
    worst = pairs.filter(gap >= 0).sort(-gap, "row").head(OF_EACH_KIND)
    return [
        Mistake(*(Attempt.of(evaluation.rows.row(row, named=True)) for row in pair))
        for pair in worst.select("row", "row_of_rival").rows()
    ]


def _most_confident(rows: pl.DataFrame, resolved: bool) -> list[Mistake]:
    """Of one label, those that score beyond the middle of the other label's. That needs no calibration."""
    doubt = pl.col("score") if resolved else -pl.col("score")
    usual_of_other_label = rows.filter(resolved=not resolved).select(doubt.median()).item()
    wrong = rows.lazy().filter(pl.col("resolved") == resolved, doubt <= usual_of_other_label)
    worst = wrong.sort(doubt, maintain_order=True).head(OF_EACH_KIND).collect()
    return [Mistake(Attempt.of(row)) for row in worst.iter_rows(named=True)]


def _stored_evidence(store: Store, ids: Collection[str]) -> dict[str, dict[str, Any]]:
    rows = index.labelled(store).filter(pl.col("id").is_in(list(ids)))
    failing = failing_tests(store, rows)
    evidence = {}
    for trajectory in store.find(Trajectory, "digest", rows["digest"].to_list()):
        found = {"issue": issue_text(trajectory.task), "patch": trajectory.patch}
        if trajectory.id in failing:
            found["failing_tests"] = "\n".join(failing[trajectory.id])
        evidence[trajectory.id] = found
    return evidence


def _masked(attempt: Attempt) -> Attempt:
    """The page is made to be passed on, and a table need not come from masked trajectories."""
    texts = {name: getattr(attempt, name) for name in ("issue", "patch", "failing_tests", "excerpt")}
    masked: dict[str, Any] = {name: mask(str(text)) for name, text in texts.items() if text}
    return replace(attempt, **masked)


def worst_mistakes(evaluation: Evaluation, store: Store | None = None) -> Mistakes:
    """A store adds the evidence of the trajectories that it has, which a table may lack."""
    found = {
        "Wrong picks": _wrong_picks(evaluation),
        "Unresolved, with the highest scores": _most_confident(evaluation.rows, resolved=False),
        "Resolved, with the lowest scores": _most_confident(evaluation.rows, resolved=True),
    }
    pairs = [(mistake.attempt, mistake.passed_over) for mistakes in found.values() for mistake in mistakes]
    ids = {attempt.trajectory_id for pair in pairs for attempt in pair if attempt}
    evidence = _stored_evidence(store, ids) if store else {}

    def for_the_page(attempt: Attempt) -> Attempt:
        return _masked(replace(attempt, **evidence.get(attempt.trajectory_id, {})))

    def with_evidence(mistake: Mistake) -> Mistake:
        passed_over = mistake.passed_over and for_the_page(mistake.passed_over)
        return Mistake(for_the_page(mistake.attempt), passed_over)

    return {title: list(map(with_evidence, mistakes)) for title, mistakes in found.items() if mistakes}
