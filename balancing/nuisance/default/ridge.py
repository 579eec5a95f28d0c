"""Cross-fitted ridge regression on dense or sparse features."""

from dataclasses import dataclass

import numpy as np
from sklearn.linear_model import ridge_regression

from balancing._arrays import Floats, Integers, Matrix, stack_columns, to_dense
from balancing._formulas import add_ridge
from balancing.nuisance.default.batch import Batch, TrainingSet
from balancing.nuisance.default.tuning import MODEL_TUNING as TUNING

MAX_DIRECT_SIZE = 600  # of the normal equations; larger ones use conjugate gradients


def crossfit_ridge(features: Matrix, targets: Floats, folds: Integers, fold_count: int) -> Floats:
    """Return (folds, features, targets) coefficients, at each target's best held-out penalty."""
    width, target_count = features.shape[1], targets.shape[1]
    column_count = len(TUNING.ridge_penalties) * target_count
    coefficients, losses = np.zeros((fold_count, width, column_count)), np.zeros(column_count)
    solve = _solve_directly if min(features.shape) <= MAX_DIRECT_SIZE else _solve_iteratively
    targets = targets.astype(float)
    repeated = np.tile(targets, len(TUNING.ridge_penalties))
    for fold in range(fold_count):
        train, test = np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)
        if train.size:
            coefficients[fold] = solve(features[train], targets[train])
        losses += ((features[test] @ coefficients[fold] - repeated[test]) ** 2).sum(axis=0)
    best = losses.reshape(-1, target_count).argmin(axis=0) * target_count + np.arange(target_count)
    return coefficients[:, :, best]


def _solve_directly(features: Matrix, targets: Floats) -> Floats:
    """Return a column for each penalty and target, from the smaller of the two Gram matrices.

    With many actions, scikit-learn's validation of each call would cost ten times the solve.
    """
    is_wide = features.shape[1] > features.shape[0]
    gram = to_dense(features @ features.T if is_wide else features.T @ features)
    normals = add_ridge(gram, np.array(TUNING.ridge_penalties)[:, None])
    solutions = np.hstack([*np.linalg.solve(normals, targets if is_wide else features.T @ targets)])
    return features.T @ solutions if is_wide else solutions


def _solve_iteratively(features: Matrix, targets: Floats) -> Floats:
    penalties = np.repeat(TUNING.ridge_penalties, targets.shape[1])
    repeated = np.tile(targets, len(TUNING.ridge_penalties))
    return ridge_regression(features, repeated, penalties, solver="sparse_cg", check_input=False).T


def predict_held_out(features: Matrix, coefficients: Floats, folds: Integers) -> Floats:
    """Apply each row's own fold of `coefficients`."""
    predictions = np.empty((len(folds), coefficients.shape[2]))
    for fold, matrix in enumerate(coefficients):
        indices = np.flatnonzero(folds == fold)
        predictions[indices] = features[indices] @ matrix
    return predictions


@dataclass(frozen=True, eq=False)
class RidgeLearner:
    """Coefficients shared by all actions, plus each action's deviation from them."""

    coefficients: Floats  # (folds, features, K)
    intercepts: Floats  # (folds, K)

    def compute_loss(self, training: TrainingSet, targets: Floats) -> float:
        """Return the held-out mean squared error."""
        squared_error = 0.0
        for action in np.flatnonzero(training.action_counts):
            rows = np.flatnonzero(training.actions == action)
            fits = (
                training.features[rows] @ self.coefficients[:, :, action].T
                + self.intercepts[:, action]
            )
            squared_error += np.sum(
                (fits[np.arange(len(rows)), training.folds[rows]] - targets[rows]) ** 2
            )
        return float(squared_error / len(targets))

    def predict(self, batch: Batch) -> Floats:
        return batch.features @ self.coefficients[batch.fold] + self.intercepts[batch.fold]


def fit_ridge_learner(training: TrainingSet, targets: Floats) -> RidgeLearner:
    features, actions, folds = training.features, training.actions, training.folds
    width, fold_count = features.shape[1], training.fold_count
    frequent = np.argsort(-training.action_counts, kind="stable")[: TUNING.max_modelled_actions]
    design = stack_columns([features, (actions[:, None] == frequent).astype(float)])
    pooled = crossfit_ridge(design, targets[:, None], folds, fold_count)
    residuals = targets[:, None] - predict_held_out(design, pooled, folds)
    coefficients = np.zeros((fold_count, width + 1, training.action_count), np.float32)
    coefficients[:, :width] = pooled[:, :width]
    coefficients[:, width, frequent] = pooled[:, width:, 0]
    for action in np.flatnonzero(training.action_counts >= TUNING.min_action_rows):
        indices = np.flatnonzero(actions == action)
        design = stack_columns([features[indices], np.ones((len(indices), 1))])
        deviations = crossfit_ridge(design, residuals[indices], folds[indices], fold_count)
        coefficients[:, :, action] += deviations[:, :, 0]
    return RidgeLearner(coefficients[:, :width], coefficients[:, width])
