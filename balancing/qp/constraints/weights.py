"""Bounds on the weights and on their norm."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from balancing._arrays import Floats
from balancing.qp.canonical import CanonicalForm, Dual
from balancing.qp.constraints.base import ProblemData
from balancing.qp.constraints.inequality import Inequality

ROUNDING_TOLERANCE = 1e-12


@dataclass(frozen=True, repr=False)
class _WeightInequality(Inequality):
    """An inequality whose g is minimised by uniform weights, where it equals sign/n."""

    bounds_rows = True
    value: float
    relative: bool = False
    sign: ClassVar[int] = 1

    def compute_bound(self, row_count: int) -> float:
        return self.sign * self.value / (row_count if self.relative else 1)

    def compute_value(self, bound: float, row_count: int) -> float:
        return self.sign * bound * (row_count if self.relative else 1)

    def _validate_bound(self, row_count: int) -> float:
        """Return the bound, or raise `InfeasibleError` if uniform weights violate it."""
        bound = self.compute_bound(row_count)
        if bound * row_count < self.sign - ROUNDING_TOLERANCE:
            raise self._build_infeasible_error(self.sign / row_count, row_count)
        return bound

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.value}{', relative=True' if self.relative else ''})"


class _BoxConstraint(_WeightInequality):
    """sign·w ≤ bound, elementwise."""

    is_streamable = True

    def _compute_canonical_multiplier(self, dual: Dual, problem: ProblemData) -> float:
        problem = problem.with_ridge(dual.ridge)
        form, blocks = problem.canonical_form, problem.split_blocks()
        scores = np.concatenate([block.compute_dual_scores(form, dual) for block in blocks])
        weights = form.recover_weights(scores, problem.penalty)
        multipliers = self.sign * (scores - form.recover_scores(weights, problem.penalty))
        return 2 * form.lam * float(multipliers.clip(0).sum())


class MaxWeight(_BoxConstraint):
    """An upper bound on every weight.

    Parameters
    ----------
    value : float
        w ≤ value.
    relative : bool, default=False
        If true, w ≤ value/n for a group of n rows.
    """

    is_storable = True

    def evaluate_function(self, w: Any, problem: ProblemData) -> Any:
        return w

    def canonicalise(self, form: CanonicalForm) -> CanonicalForm:
        return replace(form, upper=min(form.upper, self._validate_bound(form.row_count)))


class MinWeight(_BoxConstraint):
    """A lower bound on every weight.

    Parameters
    ----------
    value : float
        w ≥ value.
    relative : bool, default=False
        If true, w ≥ value/n for a group of n rows.
    """

    is_storable = True
    sign = -1

    def evaluate_function(self, w: Any, problem: ProblemData) -> Any:
        return -w

    def is_active(self, weights: Floats, problem: ProblemData) -> bool:
        if self.value == 0 and problem.canonical_form.entropy:
            return False  # the optimal weights are positive, however small
        return super().is_active(weights, problem)

    def canonicalise(self, form: CanonicalForm) -> CanonicalForm:
        return replace(form, lower=max(form.lower, -self._validate_bound(form.row_count)))


class NormBall(_WeightInequality):
    """An upper bound on the squared norm of the weights (Eq. 7). It allows lam = 0.

    Parameters
    ----------
    value : float
        Σw² ≤ value.
    relative : bool, default=False
        If true, Σw² ≤ value/n for a group of n rows.
    """

    is_storable = True

    def evaluate_function(self, w: Any, problem: ProblemData) -> Any:
        if isinstance(w, np.ndarray):
            return w @ w
        import cvxpy as cp

        return cp.sum_squares(w * problem.shape[0]) / problem.shape[0] ** 2  # entries of order 1

    def canonicalise(self, form: CanonicalForm) -> CanonicalForm:
        bound = min(form.max_squared_norm, self._validate_bound(form.row_count))
        return super().canonicalise(form) if form.entropy else replace(form, max_squared_norm=bound)

    def _compute_canonical_multiplier(self, dual: Dual, problem: ProblemData) -> float:
        return dual.ridge


class MinEffectiveSize(NormBall):
    """A lower bound on the effective sample size.

    Parameters
    ----------
    value : float
        1/Σw² ≥ value.
    relative : bool, default=False
        If true, 1/Σw² ≥ value·n for a group of n rows.
    """

    def compute_bound(self, row_count: int) -> float:
        return 1 / max(self.value * (row_count if self.relative else 1), ROUNDING_TOLERANCE)

    def compute_value(self, bound: float, row_count: int) -> float:
        return 1 / (bound * (row_count if self.relative else 1))
