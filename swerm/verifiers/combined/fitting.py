"""Fits a combined verifier on labelled attempts, and measures it on those that a fit has not seen."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from swerm.errors import UserError
from swerm.evaluation.held_out import sample_of_tasks
from swerm.evaluation.metrics import Array, auc, best_of_k, ece
from swerm.records import Trajectory
from swerm.support.task_ids import canonical_id
from swerm.verifiers.combined.features import feature_matrix, feature_names
from swerm.verifiers.combined.other_scores import MissingScore, OtherScores
from swerm.verifiers.combined.regression import fit_regression, held_out_chances
from swerm.verifiers.combined.saved import KIND, VERSIONS, FittedTable, Saved

LEAST_TASKS = 10
LEAST_OF_EACH_VERDICT = 10
LEAST_REPOSITORIES = 3
"""With fewer, tasks are held out and not repositories."""
MOST_ROWS_MEASURED = 20_000


@dataclass(frozen=True)
class Examples:
    """The attempts that are fitted on, with one row in each array for each."""

    features: Array
    resolved: Array
    tasks: Array
    repositories: Array
    policies: Array
    left_out: Counter[str]
    """The other attempts, by reason. Those with no verdict still count as rivals at their task."""

    @property
    def holds_out_repositories(self) -> bool:
        """A task of no known repository stands for one of its own."""
        known = self.repositories[self.repositories != self.tasks]
        return len(np.unique(known)) >= LEAST_REPOSITORIES

    @property
    def groups(self) -> Array:
        """What is held out together."""
        return _codes(self.repositories if self.holds_out_repositories else self.tasks)


@dataclass(frozen=True)
class Figures:
    auc_within_policy: float | None
    auc: float | None
    ece: float
    pick: float
    """The share of tasks at which the top score is a resolved attempt's."""
    random_pick: float


def _codes(names: Array) -> Array:
    return np.unique(names, return_inverse=True)[1]


def examples_of(
    tasks: Iterable[Sequence[Trajectory]], verdicts: Mapping[str, bool | None], tables: Sequence[OtherScores] = ()
) -> Examples:
    """`tasks` has each task's attempts, and `verdicts` is by their ids."""
    rows, described = [], []
    left_out: Counter[str] = Counter()
    for attempts in tasks:
        try:
            others = [[table.entry(attempt) for table in tables] for attempt in attempts]
        except MissingScore:
            left_out["at a task that another table does not cover"] += len(attempts)
            continue
        if any(attempt.held_out for attempt in attempts):
            left_out["at a task of the test split"] += len(attempts)
            continue
        if any(entry.trained_on for own in others for entry in own):
            # There the other verifier looks better than it is, and would get too much weight.
            left_out["at a task that another verifier was trained on"] += len(attempts)
            continue
        features = feature_matrix(attempts, [[entry.score for entry in own] for own in others])
        for attempt, row in zip(attempts, features, strict=True):
            if verdicts[attempt.id] is None:
                left_out["with no verdict"] += 1
                continue
            task = canonical_id(attempt.instance_id) or attempt.id
            rows.append(row)
            described.append((verdicts[attempt.id], task, attempt.repo or task, attempt.policy))
    resolved, names, repositories, policies = (np.array([row[at] for row in described]) for at in range(4))
    examples = Examples(np.array(rows), resolved.astype(bool), names, repositories, policies, left_out)
    _require_enough(examples)
    return examples


def _require_enough(examples: Examples) -> None:
    tasks, resolved = len(np.unique(examples.tasks)), int(examples.resolved.sum())
    unresolved = len(examples.resolved) - resolved
    if tasks < LEAST_TASKS or min(resolved, unresolved) < LEAST_OF_EACH_VERDICT:
        left_out = "".join(f" Left out: {count:,} {reason}." for reason, count in examples.left_out.items())
        raise UserError(
            f"A fit needs {LEAST_TASKS} tasks, and {LEAST_OF_EACH_VERDICT} attempts with each verdict. There are "
            f"{tasks:,} tasks, with {resolved:,} resolved and {unresolved:,} unresolved attempts.{left_out} "
            "Label more, or use the built-in verifier, which needs no fit."
        )


def fit(examples: Examples, tables: Sequence[OtherScores] = ()) -> Saved:
    return Saved(
        kind=KIND,
        versions=VERSIONS,
        features=feature_names(len(tables)),
        regression=fit_regression(examples.features, examples.resolved, examples.groups),
        tables=[FittedTable(table.path.name, table.verifier) for table in tables],
        trained_on=np.unique(examples.tasks).tolist(),
    )


def measure(examples: Examples, *, hold_out_policies: bool = False) -> Figures | None:
    """By cross-validation. None where nothing can be held out, as with one policy."""
    sample = np.isin(examples.tasks, list(sample_of_tasks(examples.tasks.tolist(), MOST_ROWS_MEASURED)))
    resolved, tasks, policies = examples.resolved[sample], examples.tasks[sample], _codes(examples.policies[sample])
    chances = held_out_chances(
        examples.features[sample], resolved, examples.groups[sample], policies if hold_out_policies else None
    )
    scored = np.isfinite(chances)
    if not scored.any():
        return None
    chances, resolved = chances[scored], resolved[scored].astype(float)
    tasks, policies = _codes(tasks[scored]), _codes(policies[scored])
    random_pick, pick = best_of_k(tasks, resolved, chances, [1, len(tasks)], np.zeros(len(tasks), int))[0]
    return Figures(
        auc_within_policy=auc(resolved, chances, policies),
        auc=auc(resolved, chances),
        ece=ece(resolved, chances),
        pick=float(pick / (tasks.max() + 1)),
        random_pick=float(random_pick / (tasks.max() + 1)),
    )
