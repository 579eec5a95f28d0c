"""The base class of constraints g(w) ≤ bound, whose bound is a function of one parameter."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from balancing._arrays import Floats
from balancing._validation import validate_number
from balancing.errors import InfeasibleError, format_names
from balancing.qp.canonical import Dual
from balancing.qp.constraints.base import Constraint, FeasibilityOracle, Price, ProblemData

ACTIVE_TOLERANCE = 1e-6  # the relative slack below which a constraint is active
PHASE_ONE_TOLERANCE = 1e-7  # the accuracy of the oracle's minimum


class Inequality(Constraint):
    """g(w) ≤ bound, for a convex g and a bound that is computed from `value`."""

    value: float
    is_relaxable = True

    def __post_init__(self) -> None:
        validate_number(f"The value of {type(self).__name__}", self.value, minimum=0)

    def evaluate_function(self, w: Any, problem: ProblemData) -> Any:
        """Return g(w), for an array or a cvxpy expression."""
        raise NotImplementedError

    def compute_bound(self, row_count: int) -> float:
        """Return the right-hand side for a group of `row_count` rows."""
        return self.value

    def compute_value(self, bound: float, row_count: int) -> float:
        """Return the `value` whose right-hand side is `bound`."""
        return bound

    def state(self, w: Any, problem: ProblemData) -> list[Any]:
        return [self.evaluate_function(w, problem) <= self.compute_bound(problem.shape[0])]

    def _compute_slack(self, weights: Floats, problem: ProblemData) -> float:
        maximum = float(np.max(self.evaluate_function(weights, problem)))
        return self.compute_bound(len(weights)) - maximum

    def compute_violation(self, weights: Floats, problem: ProblemData) -> float:
        return max(0.0, -self._compute_slack(weights, problem))

    def is_active(self, weights: Floats, problem: ProblemData) -> bool:
        """Return whether the constraint holds with equality at `weights`."""
        scale = abs(self.compute_bound(len(weights))) or 1 / len(weights)
        return bool(self._compute_slack(weights, problem) <= ACTIVE_TOLERANCE * scale)

    def compute_price(self, weights: Floats, dual: Dual, problem: ProblemData) -> Price:
        multiplier, row_count = self.compute_multiplier(dual, problem), len(weights)
        binds = self.is_active(weights, problem)
        # The multiplier is per unit of the bound and the price per unit of `value`.
        bound = abs(self.compute_bound(row_count)) or 1.0
        perturbed = self.compute_value(bound * (1 + 1e-7), row_count)
        log_derivative = (perturbed - self.compute_value(bound, row_count)) / 1e-7
        return Price(self, binds * multiplier * bound / abs(log_derivative), binds)

    def diagnose_infeasibility(
        self, others: Sequence[Constraint], oracle: FeasibilityOracle, problem: ProblemData
    ) -> InfeasibleError | None:
        row_count = problem.shape[0]
        minimum = oracle.minimise(lambda w: self.evaluate_function(w, problem), others)
        tolerance = PHASE_ONE_TOLERANCE * self._get_function_scale(problem)
        if minimum is None or minimum <= self.compute_bound(row_count) + tolerance:
            return None
        min_bound = minimum + PHASE_ONE_TOLERANCE * abs(minimum)
        return self._build_infeasible_error(min_bound, row_count, others)

    def _get_function_scale(self, problem: ProblemData) -> float:
        """Return the order of magnitude of g(w)."""
        return 1 / problem.shape[0]

    def _build_infeasible_error(
        self, min_bound: float, row_count: int, conflicting: Sequence[Constraint] = ()
    ) -> InfeasibleError:
        """Return the error for a constraint whose smallest feasible bound is `min_bound`."""
        nearest = self.compute_value(min_bound, row_count)
        # Round away from the requested value, so that the printed value is feasible.
        rounded = float(f"{nearest:.6g}")
        if (rounded - nearest) * (nearest - self.value) < 0:
            rounded = float(f"{nearest * (1 + np.sign(nearest - self.value) * 1e-5):.6g}")
        conflict = f" It conflicts with {format_names(conflicting)}." if conflicting else ""
        return InfeasibleError(
            f"{self!r} is infeasible on {row_count:,} rows. "
            f"The nearest feasible constraint is {self._replace_value(rounded)!r}.{conflict}",
            nearest,
        )

    def _replace_value(self, value: float) -> Inequality:
        return replace(self, value=value)  # type: ignore[type-var]
