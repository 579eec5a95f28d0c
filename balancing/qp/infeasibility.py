"""Find a smallest infeasible subset of the constraints, and the nearest feasible value."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any

import cvxpy as cp
import numpy as np

from balancing.errors import InfeasibleError
from balancing.qp.constraints import Constraint
from balancing.qp.cvxpy_backend import solve_model
from balancing.qp.cvxpy_model import build_constraints, build_simplex
from balancing.qp.problem import Problem


class _PhaseOneOracle:
    """A `FeasibilityOracle` over the problem's domain: Σw = 1, and w ≥ 0 unless it is signed."""

    def __init__(self, problem: Problem):
        self.problem, row_count = problem, problem.shape[0]
        form = replace(problem.canonical_form, lower=0.0, upper=np.inf)
        for constraint in problem.constraints:
            if constraint.is_variant:
                form = constraint.canonicalise(form)
        u = cp.Variable(row_count)
        self.w = u / row_count
        self.domain = build_simplex(u, np.full(row_count, 1 / row_count), form)

    def minimise(
        self, function: Callable[[Any], Any], constraints: Sequence[Constraint]
    ) -> float | None:
        row_count, cvxpy_constraints = self.problem.shape[0], list(self.domain)
        for constraint in constraints:
            cvxpy_constraints += build_constraints(constraint, self.w, self.problem)
        model = cp.Problem(cp.Minimize(row_count * cp.max(function(self.w))), cvxpy_constraints)
        if solve_model(model, cp.CLARABEL, {}) is None:
            return None
        return float(model.value) / row_count


def diagnose_infeasibility(problem: Problem) -> InfeasibleError | None:
    """Return the error to raise, or None if the constraints are feasible.

    Subsets are tried in order of size, so the error names no irrelevant constraint.
    """
    oracle = _PhaseOneOracle(problem)
    constraints = [constraint for constraint in problem.constraints if not constraint.is_variant]
    for count in range(1, len(constraints) + 1):
        for subset in combinations(constraints, count):
            relaxable = [constraint for constraint in subset if constraint.is_relaxable]
            relaxed = (relaxable or subset)[-1]
            others = [constraint for constraint in subset if constraint is not relaxed]
            if (error := relaxed.diagnose_infeasibility(others, oracle, problem)) is not None:
                return error
    return None
