"""A calibrated logistic regression, and its predictions for rows that it was not fitted on."""

from dataclasses import dataclass, replace

import numpy as np

from swerm.evaluation.held_out import fit_calibration
from swerm.evaluation.metrics import Array, sigmoid
from swerm.model import UNCALIBRATED
from swerm.verifiers.combined.features import column_means

FOLDS = 5
PENALTY = 20.0
"""On the squared weights of standardised features. It keeps a fit on a few dozen tasks from chasing noise."""
MOST_DEVIATIONS = 4.0
"""A feature counts for no more than this many standard deviations, so that no odd attempt gets an extreme score."""
_NEWTON_STEPS = 50


@dataclass(frozen=True)
class Regression:
    means: list[float]
    scales: list[float]
    weights: list[float]
    offset: float
    calibration: tuple[float, float] = UNCALIBRATED

    def standardised(self, features: Array) -> Array:
        """A feature that is not known counts as its mean."""
        deviations = np.nan_to_num((features - self.means) / self.scales)
        return np.asarray(deviations.clip(-MOST_DEVIATIONS, MOST_DEVIATIONS))

    def margins(self, features: Array) -> Array:
        # Rounding makes equal rows tie, wherever they stand in the matrix.
        return np.asarray((self.standardised(features) @ self.weights + self.offset).round(9))

    def chances(self, features: Array) -> Array:
        slope, offset = self.calibration
        return sigmoid(slope * self.margins(features) + offset)


def _fit_uncalibrated(features: Array, resolved: Array) -> Regression:
    means = np.nan_to_num(column_means(features))
    deviations = np.sqrt(np.nan_to_num(column_means((features - means) ** 2)))
    scales = np.where(deviations > 1e-6, deviations, 1.0)
    unfitted = Regression(means.tolist(), scales.tolist(), [], 0.0)
    inputs = np.column_stack([unfitted.standardised(features), np.ones(len(features))])
    # The offset's slight penalty keeps it finite in a fold that has one verdict only.
    penalty = np.diag([*[PENALTY] * features.shape[1], 0.1])
    weights = np.zeros(inputs.shape[1])
    for _ in range(_NEWTON_STEPS):
        chances = sigmoid(inputs @ weights)
        gradient = inputs.T @ (chances - resolved) + penalty @ weights
        curvature = (inputs.T * chances * (1 - chances)) @ inputs + penalty
        step = np.linalg.solve(curvature, gradient)
        weights -= step
        if np.abs(step).max() < 1e-8:
            break
    return replace(unfitted, weights=weights[:-1].tolist(), offset=float(weights[-1]))


def folds_of(groups: Array) -> Array:
    """A fold for each row. A group stays whole, and the largest groups are dealt first, each to the smallest fold."""
    _, codes, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    fold_of_group, fold_sizes = np.zeros(len(sizes), int), np.zeros(FOLDS, int)
    for group in np.argsort(-sizes, kind="stable"):
        fold_of_group[group] = fold_sizes.argmin()
        fold_sizes[fold_of_group[group]] += sizes[group]
    return np.asarray(fold_of_group[codes])


def fit_regression(features: Array, resolved: Array, groups: Array) -> Regression:
    """The calibration is fitted on margins of groups that the weights had not seen, so it needs two groups or more."""
    folds, margins = folds_of(groups), np.zeros(len(features))
    for fold in np.unique(folds):
        inside = folds == fold
        margins[inside] = _fit_uncalibrated(features[~inside], resolved[~inside]).margins(features[inside])
    return replace(_fit_uncalibrated(features, resolved), calibration=fit_calibration(margins, resolved))


def held_out_chances(features: Array, resolved: Array, groups: Array, policies: Array | None = None) -> Array:
    """Each row's score from a whole fit, calibration included, that saw neither its group nor, if given, its policy.

    It is NaN where too little is left to fit on.
    """
    folds, chances = folds_of(groups), np.full(len(features), np.nan)
    policy_folds = np.zeros(len(features), int) if policies is None else folds_of(policies)
    for fold, policy_fold in np.unique(np.column_stack([folds, policy_folds]), axis=0):
        tested = (folds == fold) & (policy_folds == policy_fold)
        fitted = folds != fold
        if policies is not None:
            fitted &= policy_folds != policy_fold
        if len(np.unique(groups[fitted])) > 1:
            regression = fit_regression(features[fitted], resolved[fitted], groups[fitted])
            chances[tested] = regression.chances(features[tested])
    return chances
