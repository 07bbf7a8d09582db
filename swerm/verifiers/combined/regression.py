"""A calibrated logistic regression, and its predictions for rows that it was not fitted on."""

from dataclasses import dataclass, replace

import numpy as np

from swerm.evaluation.held_out import fit_calibration
from swerm.evaluation.metrics import Array, sigmoid
from swerm.model import UNCALIBRATED
from swerm.verifiers.combined.features import column_means

FOLDS = 5
PENALTIES = (10.0, 50.0, 250.0, 1250.0)
"""On the squared weights of standardised features. A fit takes the one that predicts unseen groups best."""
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


def _fit_weights(inputs: Array, resolved: Array, penalty: float) -> tuple[Array, float]:
    """The weights and the offset, by Newton's method."""
    inputs = np.column_stack([inputs, np.ones(len(inputs))])
    # The offset's slight penalty keeps it finite in a fold that has one verdict only.
    penalties = np.diag([*[penalty] * (inputs.shape[1] - 1), 0.1])
    weights = np.zeros(inputs.shape[1])
    for _ in range(_NEWTON_STEPS):
        chances = sigmoid(inputs @ weights)
        gradient = inputs.T @ (chances - resolved) + penalties @ weights
        curvature = (inputs.T * (chances * (1 - chances))) @ inputs + penalties
        step = np.linalg.solve(curvature, gradient)
        weights -= step
        if np.abs(step).max() < 1e-4:
            break
    return weights[:-1], float(weights[-1])


def folds_of(groups: Array) -> Array:
    """A fold for each row. A group stays whole, and the largest groups are dealt first, each to the smallest fold."""
    _, codes, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    fold_of_group, fold_sizes = np.zeros(len(sizes), int), np.zeros(FOLDS, int)
    for group in np.argsort(-sizes, kind="stable"):
        fold_of_group[group] = fold_sizes.argmin()
        fold_sizes[fold_of_group[group]] += sizes[group]
    return np.asarray(fold_of_group[codes])


def _unseen_margins(inputs: Array, resolved: Array, folds: Array, penalty: float) -> Array:
    """Each row's margin under weights from the other folds.

    Their offsets are left out. An easy fold leaves hard ones to fit on, so those would point the wrong way.
    """
    margins = np.zeros(len(inputs))
    for fold in np.unique(folds):
        inside = folds == fold
        weights, _ = _fit_weights(inputs[~inside], resolved[~inside], penalty)
        margins[inside] = inputs[inside] @ weights
    return margins


def _log_loss(margins: Array, resolved: Array) -> float:
    slope, offset = fit_calibration(margins, resolved)
    return float(np.logaddexp(0, np.where(resolved, -1, 1) * (slope * margins + offset)).mean())


def fit_regression(features: Array, resolved: Array, groups: Array) -> Regression:
    """The penalty and the calibration come from groups that the weights had not seen, so it needs two or more."""
    means = np.nan_to_num(column_means(features))
    deviations = np.sqrt(np.nan_to_num(column_means((features - means) ** 2)))
    scales = np.where(deviations > 1e-6, deviations, 1.0)
    unfitted = Regression(means.tolist(), scales.tolist(), weights=[], offset=0.0)
    inputs, folds = unfitted.standardised(features), folds_of(groups)

    margins = {penalty: _unseen_margins(inputs, resolved, folds, penalty) for penalty in PENALTIES}
    penalty = min(PENALTIES, key=lambda penalty: _log_loss(margins[penalty], resolved))
    weights, offset = _fit_weights(inputs, resolved, penalty)
    calibration = fit_calibration(margins[penalty] + offset, resolved)
    return replace(unfitted, weights=weights.tolist(), offset=offset, calibration=calibration)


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
