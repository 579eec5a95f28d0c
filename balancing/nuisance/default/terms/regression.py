"""Cross-fitted least squares on selected terms, for each action and pooled over actions."""

from concurrent.futures import Executor
from dataclasses import dataclass

import numpy as np

from balancing._arrays import Floats, Integers
from balancing._formulas import solve_ridge
from balancing.nuisance.default.batch import Batch, TrainingSet
from balancing.nuisance.default.terms.basis import Basis, Term
from balancing.nuisance.default.terms.selection import centre_rows, select_terms
from balancing.nuisance.default.tuning import MODEL_TUNING as TUNING

RIDGE = 1e-4  # relative to each term's sum of squares
INTERCEPT_RIDGE = 3.0  # pseudo-rows that shrink a rare action's intercept


@dataclass(frozen=True, eq=False)
class TermFeatures:
    """Terms, limited to twice their training range, since products extrapolate without bound."""

    basis: Basis
    terms: list[Term]
    lower: Floats
    upper: Floats

    def transform(self, columns: Floats) -> Floats:
        values = self.basis.evaluate_terms(self.terms, columns)
        return values.clip(self.lower, self.upper, out=values)

    def select(self, mask: np.ndarray) -> TermFeatures:
        terms = [self.terms[i] for i in np.flatnonzero(mask)]
        return TermFeatures(self.basis, terms, self.lower[mask], self.upper[mask])


def fit_term_features(
    basis: Basis, terms: list[Term], columns: Floats
) -> tuple[TermFeatures, Floats]:
    """Return the features, and their values on `columns`."""
    values = basis.evaluate_terms(terms, columns)
    low, high = values.min(axis=1, keepdims=True), values.max(axis=1, keepdims=True)
    return TermFeatures(basis, terms, low - (high - low) / 2, high + (high - low) / 2), values


def subsample_indices(row_count: int, limit: int) -> Integers:
    """Return a fixed pseudo-random subset: every nth row could alias a period of the log."""
    return np.sort(np.random.default_rng(0).permutation(row_count)[:limit])


@dataclass(frozen=True, eq=False)
class TermRegression:
    features: TermFeatures  # the union of the folds' terms
    coefficients: Floats  # (folds, terms)
    intercepts: Floats  # (folds, groups)

    def predict(self, batch: Batch) -> Floats:
        """Return the prediction for the first group."""
        coefficients = self.coefficients[batch.fold]
        values = self.features.select(coefficients != 0).transform(batch.columns)
        return coefficients[coefficients != 0] @ values + self.intercepts[batch.fold, 0]


def fit_term_regression(
    columns: Floats,
    targets: Floats,
    groups: Integers,
    training: TrainingSet,
    folds: Integers,
    selection_rows: int,
) -> TermRegression:
    """Fit `targets` with an intercept for each of `groups`, once without each fold."""
    subset = subsample_indices(len(targets), selection_rows)
    basis, fold_indices = Basis.from_columns(columns[:, subset]), range(training.fold_count)

    def select(indices: Integers) -> list[Term]:
        subset_groups = groups[indices] if groups.any() else None
        return select_terms(basis, columns.take(indices, 1), targets[indices], groups=subset_groups)

    if len(training.actions) >= TUNING.large_row_count:
        selections = [select(subset)] * training.fold_count
    else:
        selections = [select(subset[folds[subset] != fold]) for fold in fold_indices]
    terms = sorted(set().union(*selections))
    features, values = fit_term_features(basis, terms, columns)
    coefficients = np.zeros((training.fold_count, len(terms)), np.float32)
    intercepts = np.zeros((training.fold_count, training.action_count), np.float32)
    for fold, selection in enumerate(selections):
        if not (rows := np.flatnonzero(folds != fold)).size:
            continue
        selected = [terms.index(term) for term in selection]
        design = values[np.ix_(selected, rows)].astype(float)
        centred = centre_rows(design.copy(), groups[rows])
        normals = centred @ centred.T
        penalties = RIDGE * normals.diagonal() + 1e-9
        coefficients[fold, selected] = slopes = solve_ridge(
            normals, centred @ targets[rows], penalties
        )
        residuals = targets[rows] - slopes @ design
        sums, sizes = (
            np.bincount(groups[rows], weights, training.action_count)
            for weights in (residuals - residuals.mean(), None)
        )
        intercepts[fold] = residuals.mean() + sums / (sizes + INTERCEPT_RIDGE)
    return TermRegression(features, coefficients, intercepts)


@dataclass(frozen=True, eq=False)
class PooledTermLearner:
    """One function of the contexts for all actions, plus an intercept for each."""

    regression: TermRegression

    def predict(self, batch: Batch) -> Floats:
        intercepts = self.regression.intercepts[batch.fold]
        return self.regression.predict(batch)[:, None] + (intercepts - intercepts[0])


def fit_pooled_terms(training: TrainingSet, targets: Floats) -> PooledTermLearner:
    return PooledTermLearner(
        fit_term_regression(
            training.columns,
            targets,
            training.actions,
            training,
            training.folds,
            TUNING.max_selection_rows,
        )
    )


def fit_action_terms(
    training: TrainingSet, rewards: Floats, pool: Executor
) -> dict[int, TermRegression]:
    """Fit a function of the contexts for each action that has enough rows."""
    counts = training.action_counts
    ranked = np.argsort(-counts, kind="stable")[: TUNING.max_term_actions].tolist()
    actions = [action for action in ranked if counts[action] >= TUNING.min_action_rows]
    row_limit = TUNING.action_selection_rows // max(len(actions), 1)
    row_limit = int(np.clip(row_limit, *TUNING.action_selection_range))

    def fit_action(action: int) -> TermRegression:
        rows = np.flatnonzero(training.actions == action)
        columns, groups = training.columns.take(rows, 1), np.zeros(len(rows), int)
        folds = training.folds[rows]
        return fit_term_regression(columns, rewards[rows], groups, training, folds, row_limit)

    return dict(zip(actions, pool.map(fit_action, actions), strict=True))
