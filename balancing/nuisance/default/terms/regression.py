"""Cross-fitted least squares on selected terms, for each action and pooled over actions."""

from concurrent.futures import Executor
from dataclasses import dataclass

import numpy as np

from balancing._arrays import Floats, Integers
from balancing._formulas import solve_ridge
from balancing.data.encoded_block import take_rows
from balancing.nuisance.default.batch import Batch, TrainingSet
from balancing.nuisance.default.terms.basis import Basis, Term
from balancing.nuisance.default.terms.selection import Selection, centre_rows, select_terms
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
    """Return a pseudo-random subset, in which a further row replaces at most one other."""
    if row_count <= limit:
        return np.arange(row_count)
    return np.sort(np.random.default_rng(0).random(row_count).argpartition(limit)[:limit])


@dataclass(frozen=True, eq=False)
class TermRegression:
    """A regression on terms, which can apply to some groups only, and on one covariate."""

    features: TermFeatures  # the union of the folds' terms, without their factors of the group
    memberships: Floats  # (terms, groups): 1 where the term applies
    coefficients: Floats  # (folds, terms)
    intercepts: Floats  # (folds, groups)
    covariate_slopes: Floats  # by fold

    def predict(self, columns: Floats, fold: int) -> Floats:
        """Return the (n, groups) predictions, without the covariate's part."""
        is_used = self.coefficients[fold] != 0
        slopes = (self.coefficients[fold, :, None] * self.memberships)[is_used]
        return self.features.select(is_used).transform(columns).T @ slopes + self.intercepts[fold]


def fit_term_regression(
    columns: Floats,
    targets: Floats,
    groups: Integers,
    indicators: Floats,
    folds: Integers,
    clusters: Integers | None,
    covariates: Floats,
    selection_rows: int,
) -> TermRegression:
    """Fit `targets` once without each fold, on terms and that fold's row of `covariates`.

    Each of `groups` has an intercept, and the rows of the (m, groups) `indicators` can be factors.
    The covariates are dropped if terms alone fit better.
    """
    inputs = np.vstack([columns, indicators[:, groups]])
    basis = Basis.from_columns(inputs[:, subsample_indices(len(targets), selection_rows)])
    # The searches read the other folds' rows from either end, so a large log needs only two.
    order, fold_count = (
        np.lexsort((np.random.default_rng(0).random(len(folds)), folds)),
        len(covariates),
    )
    orders = [order[::-1] if fold < fold_count // 2 else order for fold in range(fold_count)]
    subsets = [rows[folds[rows] != fold][:selection_rows] for fold, rows in enumerate(orders)]

    def select(fold: int, covariate: Floats) -> Selection:
        rows = subsets[fold]
        row_groups = groups[rows] if groups.any() else None
        return select_terms(
            basis,
            inputs.take(rows, 1),
            targets[rows],
            row_groups,
            covariate[rows],
            take_rows(clusters, rows),
        )

    first = select(0, covariates[0])
    if covariates.any() and (own := select(0, 0 * covariates[0])).criterion < first.criterion:
        first, covariates = own, 0 * covariates
    selections = [first.terms]
    for fold in range(1, fold_count):
        is_repeated = np.array_equal(subsets[fold], subsets[fold - 1])
        selections.append(selections[-1] if is_repeated else select(fold, covariates[fold]).terms)
    terms = sorted(set().union(*selections))
    context_parts, group_parts = (
        [tuple(f for f in term if (f.column < len(columns)) == is_context) for term in terms]
        for is_context in (True, False)
    )
    features, values = fit_term_features(basis, context_parts, columns)
    group_inputs = np.pad(indicators, ((len(columns), 0), (0, 0)))
    memberships = basis.evaluate_terms(group_parts, group_inputs)
    values *= memberships[:, groups]
    coefficients = np.zeros((fold_count, len(terms) + 1), np.float32)
    intercepts = np.zeros((fold_count, indicators.shape[1]), np.float32)
    for fold, selection in enumerate(selections):
        if not (rows := np.flatnonzero(folds != fold)).size:
            continue
        selected = [terms.index(term) for term in selection]
        design = np.vstack([values[np.ix_(selected, rows)], covariates[fold, rows]], dtype=float)
        centred = centre_rows(design.copy(), groups[rows])
        normals = centred @ centred.T
        slopes = solve_ridge(normals, centred @ targets[rows], RIDGE * normals.diagonal() + 1e-9)
        coefficients[fold, [*selected, -1]] = slopes
        residuals = targets[rows] - slopes @ design
        sums, sizes = (
            np.bincount(groups[rows], weights, intercepts.shape[1])
            for weights in (residuals - residuals.mean(), None)
        )
        intercepts[fold] = residuals.mean() + sums / (sizes + INTERCEPT_RIDGE)
    return TermRegression(
        features, memberships, coefficients[:, :-1], intercepts, coefficients[:, -1]
    )


@dataclass(frozen=True, eq=False)
class TermLearner:
    """One regression for all actions, or an action's own model.

    Such a model regresses on the first and on terms of its own, so where the action was not
    logged it follows the other actions.
    """

    pooled: TermRegression
    by_action: dict[int, TermRegression]

    def predict(self, batch: Batch) -> Floats:
        predictions = self.pooled.predict(batch.columns, batch.fold)
        for action, model in self.by_action.items():
            predictions[:, action] *= model.covariate_slopes[batch.fold]
            predictions[:, action] += model.predict(batch.columns, batch.fold)[:, 0]
        return predictions


def fit_term_learner(training: TrainingSet, rewards: Floats, pool: Executor) -> TermLearner:
    """Fit the pooled regression, and then a model for each action that has enough rows."""
    counts, folds = training.action_counts, range(training.fold_count)
    ranked = np.argsort(-counts, kind="stable")[: TUNING.max_modelled_actions].tolist()
    actions = [action for action in ranked if counts[action] >= TUNING.min_action_rows]
    # With more than two actions, the searches by action are quicker than one with indicators.
    indicators = np.eye(int(len(counts) == 2), len(counts), dtype=np.float32)
    pooled = fit_term_regression(
        training.columns,
        rewards,
        training.actions,
        indicators,
        training.folds,
        training.clusters,
        np.zeros((len(folds), len(rewards)), np.float32),
        TUNING.max_selection_rows,
    )

    def fit_action(action: int) -> TermRegression:
        rows = np.flatnonzero(training.actions == action)
        columns = training.columns.take(rows, 1)
        return fit_term_regression(
            columns,
            rewards[rows],
            np.zeros(len(rows), int),
            np.empty((0, 1), np.float32),
            training.folds[rows],
            take_rows(training.clusters, rows),
            np.array([pooled.predict(columns, fold)[:, action] for fold in folds]),
            TUNING.stacking_rows // len(actions),
        )

    return TermLearner(pooled, dict(zip(actions, pool.map(fit_action, actions), strict=True)))
