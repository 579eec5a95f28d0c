"""One-versus-rest logistic regression of the logged action on selected terms."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from balancing._arrays import Floats, Integers
from balancing._formulas import fit_logit, solve_ridge
from balancing.nuisance.default.batch import Batch, TrainingSet
from balancing.nuisance.default.terms.basis import Basis
from balancing.nuisance.default.terms.regression import (
    TermFeatures,
    fit_term_features,
    subsample_indices,
)
from balancing.nuisance.default.terms.selection import select_terms
from balancing.nuisance.default.tuning import MODEL_TUNING as TUNING


@dataclass(frozen=True, eq=False)
class TermLogistic:
    """The probability of one action, where it and another action are available."""

    action: int
    features: TermFeatures
    coefficients: Floats  # (folds, terms)
    intercepts: Floats

    def predict(self, batch: Batch) -> Floats:
        values = self.features.transform(batch.columns)
        return expit(self.coefficients[batch.fold] @ values + self.intercepts[batch.fold])

    def predict_held_out(self, columns: Floats, folds: Integers) -> Floats:
        logits = self.coefficients @ self.features.transform(columns) + self.intercepts[:, None]
        return expit(logits[folds, np.arange(len(folds))])


def fit_term_logistic(training: TrainingSet, action: int) -> TermLogistic:
    """Select terms on all folds by least squares, and cross-fit their logistic coefficients."""
    rows = np.arange(len(training.actions))
    if (available := training.available) is not None:
        has_choice = available[:, action] & (available.sum(axis=1) > 1)
        rows = rows[has_choice] if has_choice.any() else rows  # otherwise no prediction is used
    rows = rows[subsample_indices(len(rows), TUNING.stacking_rows)]
    columns = training.columns.take(rows, 1)
    is_logged, fold_count = training.actions[rows] == action, training.fold_count
    share = (is_logged.sum() + 0.5) / (len(rows) + 1)
    subset = subsample_indices(len(rows), TUNING.max_selection_rows)
    basis = Basis.from_columns(columns[:, subset])
    terms = select_terms(
        basis,
        columns.take(subset, 1),
        is_logged[subset].astype(float),
        clusters=training.units[rows[subset]],  # an action's variance depends on its rate
        min_support=int(TUNING.min_term_rows / min(share, 1 - share)),
    ).terms
    features, values = fit_term_features(basis, terms, columns)
    if not terms:
        intercepts = np.full(fold_count, np.log(share / (1 - share)))
        return TermLogistic(action, features, np.empty((fold_count, 0)), intercepts)
    means, scales = values.mean(axis=1, dtype=float), values.std(axis=1, dtype=float)
    fits = _crossfit_logistic(
        (values.T - means) / scales, is_logged, training.folds[rows], fold_count
    )
    coefficients = fits[:, 1:] / scales
    return TermLogistic(action, features, coefficients, fits[:, 0] - coefficients @ means)


def _crossfit_logistic(
    design: Floats, labels: np.ndarray, folds: Integers, fold_count: int
) -> Floats:
    """Return each fold's intercept and slopes: one Newton step from the fit on all rows."""
    fit, design = fit_logit(design, labels), np.insert(design, 0, 1, axis=1)
    probabilities = expit(design @ fit)
    weighted = design.T * (probabilities * (1 - probabilities))
    hessian, fits = weighted @ design, []
    for is_held_out in folds == np.arange(fold_count)[:, None]:
        gradient = (labels - probabilities)[is_held_out] @ design[is_held_out]
        fits.append(
            fit
            - solve_ridge(hessian - weighted[:, is_held_out] @ design[is_held_out], gradient, 1.0)
        )
    return np.array(fits)
