"""Term selection: rounds of screening all products by BLAS, then exact stepwise regression."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from balancing._arrays import Floats, Integers
from balancing.nuisance.default.terms.basis import Basis, Factor, Shape, Term, multiply_term
from balancing.nuisance.default.terms.stepwise import run_stepwise
from balancing.nuisance.default.tuning import MODEL_TUNING as TUNING

HINGES = Shape.HINGE_ABOVE, Shape.HINGE_BELOW


class Selection(NamedTuple):
    terms: list[Term]
    criterion: float  # the deviance plus the terms' thresholds: lower is better


def select_terms(
    basis: Basis,
    columns: Floats,
    target: Floats,
    groups: Integers | None = None,
    covariate: Floats | None = None,
    clusters: Integers | None = None,
    min_support: int = TUNING.min_term_rows,
) -> Selection:
    """Select the terms that predict `target`.

    Parameters
    ----------
    basis : Basis
    columns : float32 ndarray of shape (d, n)
    target : ndarray of shape (n,)
    groups : ndarray of int, optional
        Each group has its own intercept.
    covariate : ndarray of shape (n,), optional
        A regressor that is always in the model.
    clusters : ndarray of shape (n,), optional
        Rows with one id are one observation in a term's support and its t-statistic, which is then
        also robust to heteroskedasticity. That selects fewer terms, so it is not the default.
    min_support : int
        The minimum number of observations on which a term is nonzero.
    """
    row_count = len(target)
    if row_count < 2 * min_support:
        return Selection([], 0.0)
    covariate = np.zeros(row_count) if covariate is None else covariate
    fixed = centre_rows(np.array([covariate], np.float32), groups)
    fixed /= np.linalg.norm(fixed) + 1e-6
    target = centre_rows(np.array([target], np.float32), groups)[0]
    target -= (fixed @ target) @ fixed
    if (scale := target.std()) < 1e-6:
        return Selection([], -np.inf)
    residuals = target = target / scale
    screen = _build_screen(basis, columns, target)
    sum_clusters = _build_cluster_sum(clusters)
    terms: list[Term] = []
    variance_ratios: list[float] = []
    max_size = min(TUNING.max_terms, row_count // 5)
    for _ in range(TUNING.max_selection_rounds if screen.factors else 0):
        candidates = terms + sorted(_propose_terms(screen, terms, residuals) - {(), *terms})
        values = basis.evaluate_terms(candidates, columns, screen.cache)
        has_support = np.count_nonzero(sum_clusters(values), axis=1) >= min_support
        candidates = [term for term, keep in zip(candidates, has_support, strict=True) if keep]
        values = centre_rows(values[has_support], groups)
        values -= (values @ fixed.T) * fixed
        values /= np.sqrt(np.vecdot(values, values))[:, None] + 1e-6
        # A selected term keeps its ratio, since the residuals on its rows are now overfitted.
        ratios = np.ones(len(candidates))
        if clusters is not None:
            new_ratios = _compute_variance_ratios(values[len(terms) :], residuals, sum_clusters)
            ratios = np.append(variance_ratios, new_ratios)
        thresholds = ratios * [_get_threshold(basis, term) for term in candidates]
        design = np.vstack([values, target])
        is_selected, coefficients = run_stepwise(
            design @ design.T, row_count, thresholds, range(len(terms)), max_size
        )
        terms, previous = (
            [candidates[i] for i in np.flatnonzero(is_selected)],
            residuals @ residuals,
        )
        variance_ratios = ratios[is_selected].tolist()
        residuals = target - coefficients.astype(np.float32) @ values[is_selected]
        if row_count * (1 - residuals @ residuals / previous) < TUNING.min_round_gain:
            break
    deviance = row_count * np.log(scale**2 * float(residuals @ residuals) + 1e-30)
    return Selection(terms, deviance + sum(_get_threshold(basis, term) for term in terms))


def centre_rows(values: Floats, groups: Integers | None) -> Floats:
    if groups is None:
        values -= values.mean(axis=1, keepdims=True)
        return values
    inverse_sizes = (1 / np.bincount(groups)[groups]).astype(np.float32)
    averaging = sparse.csc_array((inverse_sizes, groups, np.arange(len(groups) + 1)))
    values -= (averaging @ values.T).T.take(groups, axis=1)
    return values


def _get_threshold(basis: Basis, term: Term) -> float:
    """Return about twice the log of the number of such terms: the risk inflation criterion."""
    knot_count = sum(map(basis.has_free_knot, term))
    return TUNING.term_thresholds[len(term) - 1] + TUNING.knot_threshold * knot_count


def _build_cluster_sum(clusters: Integers | None) -> Callable[[Floats], Floats]:
    """Return a function that sums the columns of a (terms, n) matrix by cluster."""
    if clusters is None:
        return lambda values: values
    codes, ones = np.unique(clusters, return_inverse=True)[1], np.ones(len(clusters), np.float32)
    indicators = sparse.csr_array((ones, codes, np.arange(len(codes) + 1)))
    return lambda values: values @ indicators


def _compute_variance_ratios(
    values: Floats, residuals: Floats, sum_clusters: Callable[[Floats], Floats]
) -> Floats:
    """Return each coefficient's HC3 variance over its homoskedastic variance, at least 1.

    Without this, one cluster or a few outliers in a region of high variance would select a term.
    """
    coefficients, leverages = values @ residuals, values * values
    scores = residuals - coefficients[:, None] * values
    scores *= values
    scores = sum_clusters(scores)
    scores /= 1.001 - sum_clusters(leverages)
    variances = np.maximum((residuals @ residuals - coefficients**2) / len(residuals), 1e-9)
    return (np.vecdot(scores, scores) / variances).clip(1)


@dataclass(frozen=True, eq=False)
class _Screen:
    """Every coarse factor on the training rows, grouped by input column."""

    basis: Basis
    columns: Floats
    factors: list[Factor]
    starts: Integers  # of each input column's factors
    centred: Floats
    squared: Floats
    cache: dict[Factor, Floats]
    product_norms: dict[Term, Floats]  # by parent term: the squared norm of each product


def _build_screen(basis: Basis, columns: Floats, target: Floats) -> _Screen:
    indices = np.arange(len(columns))
    if len(columns) > TUNING.screened_count:
        # A column that acts only in a product is correlated with the target in absolute value.
        scores = np.zeros(len(columns))
        for left in (columns.copy(), np.abs(columns)):
            centre_rows(left, None)
            for right in (target, np.abs(target) - np.abs(target).mean()):
                scores += (left @ right) ** 2 / (np.vecdot(left, left) * right.var() + 1e-6)
        indices = np.sort(np.argsort(-scores, kind="stable")[: TUNING.screened_count])
    factors = [factor for j in indices.tolist() for factor in basis.list_factors(j)]
    starts = np.flatnonzero(np.diff([factor.column for factor in factors], prepend=-1))
    cache: dict[Factor, Floats] = {}
    centred = centre_rows(basis.evaluate_terms([(f,) for f in factors], columns, cache), None)
    return _Screen(basis, columns, factors, starts, centred, centred * centred, cache, {})


def _propose_terms(screen: _Screen, terms: list[Term], residuals: Floats) -> set[Term]:
    """Return the products most correlated with `residuals`, and the variants of `terms`."""
    basis, factors, starts = screen.basis, screen.factors, screen.starts
    main_effects: set[Term] = {(factors[start],) for start in starts}
    parent_set = {(), *(term for term in main_effects if term[0].shape == Shape.LINEAR)}
    parent_set |= {term for term in terms if len(term) < len(TUNING.term_thresholds) - 1}
    parent_set |= {term[:i] + term[i + 1 :] for term in terms for i in range(len(term))}
    parents = sorted(parent_set)
    values = basis.evaluate_terms(parents, screen.columns, screen.cache)
    centre_rows(values[1:], None)
    new = [i for i, parent in enumerate(parents) if parent not in screen.product_norms]
    for i, norms in zip(new, values[new] ** 2 @ screen.squared.T, strict=True):
        screen.product_norms[parents[i]] = norms + 1e-3
    scores = ((values * residuals) @ screen.centred.T) ** 2
    scores /= [screen.product_norms[parent] for parent in parents]
    best, ends = np.maximum.reduceat(scores, starts, axis=1), np.append(starts[1:], len(factors))
    order = np.argsort(-best, axis=None, kind="stable")[: TUNING.screened_count]
    proposals = main_effects
    for i, j in (divmod(index, len(starts)) for index in order.tolist()):
        if best[i, j] < TUNING.min_screening_score * float(residuals @ residuals) / len(residuals):
            break
        for index in (starts[j], starts[j] + scores[i, starts[j] : ends[j]].argmax()):
            proposals |= {parents[i], (factors[index],), multiply_term(parents[i], factors[index])}
    used_columns = {factor.column for term in terms for factor in term}
    proposals |= {(f,) for f in factors if f.column in used_columns and f.shape in HINGES}
    return proposals.union(*map(basis.generate_neighbours, terms))
