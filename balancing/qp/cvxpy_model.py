"""The problem in cvxpy, scaled so that a solver's tolerances apply to quantities of order 1."""

from collections.abc import Iterator
from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.constraints import Equality, Inequality
from scipy import sparse

from balancing._arrays import Floats, scale_rows, to_dense
from balancing.errors import InputError
from balancing.qp.candidate import Candidate
from balancing.qp.canonical import CanonicalForm, Dual
from balancing.qp.constraints import Constraint
from balancing.qp.cvxpy_backend import CLARABEL_TOLERANCES, solve_model, to_constraint_list
from balancing.qp.problem import Problem

type Cut = tuple[Floats, float]  # (coefficients, bound), for coefficientsᵀw ≤ bound


def build_constraints(
    constraint: Constraint, w: cp.Expression, problem: Problem
) -> list[cp.Constraint]:
    """Return `constraint.state(w, problem)`, or raise `InputError` unless it is convex."""
    try:
        constraints = to_constraint_list(constraint.state(w, problem))
    except (ValueError, TypeError, IndexError) as error:
        raise InputError(f"{constraint!r} failed on {w.size:,} weights: {error}") from error
    if not all(isinstance(item, cp.Constraint) and item.is_dcp() for item in constraints):
        raise InputError(
            f"{constraint!r} must return a list of convex cvxpy constraints. "
            "Write them by the DCP rules, such as [cp.sum(w[:10]) <= 0.1]."
        )
    if cp.Problem(cp.Minimize(0), constraints).is_mixed_integer():
        raise InputError(f"{constraint!r} has an integer variable, so it is not convex. Remove it.")
    return constraints


def build_simplex(u: cp.Variable, scale: Floats, form: CanonicalForm) -> list[cp.Constraint]:
    """Return the constraint Σw = 1 followed by the bounds, for w = scale⊙u."""
    root = np.sqrt(form.row_count)
    constraints = [(root * scale) @ u == root]
    if form.lower > -np.inf:
        constraints.append(u >= form.lower / scale)
    if form.upper < np.inf:
        constraints.append(u <= form.upper / scale)
    return constraints


class ScaledModel:
    """The problem in u = n·w·√d, with centred unit-norm moments and the objective over λ/n²."""

    def __init__(self, problem: Problem, iteration_count: int = 0):
        self.problem, form, n = problem, problem.canonical_form, problem.shape[0]
        self.iteration_count = iteration_count  # each solve adds its own
        self.has_converged = False  # in the last solve
        penalty = np.ones(n) if problem.penalty is None else problem.penalty
        harmonic_mean = 1 / np.mean(1 / penalty)
        self.scale = np.sqrt(harmonic_mean / penalty) / n
        self.centre = np.zeros(problem.shape[1])
        matrix = problem.centred_moments
        if not sparse.issparse(matrix):
            self.centre = np.average(matrix, axis=0, weights=1 / penalty)
            matrix = matrix - self.centre
        matrix = scale_rows(matrix, n * self.scale)
        norms = np.sqrt((matrix * matrix).sum(axis=0))
        self.column_norms = norms = np.where(norms > 0, norms, 1.0)
        self.u, residual = cp.Variable(n), cp.Variable(problem.shape[1])
        scaled_imbalance = cp.multiply(norms, residual)  # n·(Aᵀw − b)
        w = cp.multiply(self.scale, self.u)
        # One unit of the model's objective is `objective_scale` units of J.
        if form.entropy:
            self.objective_scale = form.lam / n
            regulariser = -cp.sum(cp.entr(n * w)) + np.log(penalty / harmonic_mean) @ (n * w)
            self.score_offset = np.log(harmonic_mean / n) / 2  # from scaling inside the logarithm
        else:
            self.objective_scale = form.lam * harmonic_mean / n**2
            regulariser, self.score_offset = cp.sum_squares(self.u), 0
        match form.loss:
            case "squared":
                loss = (norms / n) ** 2 @ cp.square(residual)
            case "l1":
                loss = cp.norm1(scaled_imbalance) / n
            case "linf":
                loss = cp.norm_inf(scaled_imbalance) / n
        weighted_sums = scale_rows(matrix.T, 1 / norms) @ self.u
        self.balance = weighted_sums - n * (form.target - self.centre) / norms == residual
        self.simplex = build_simplex(self.u, self.scale, form)
        self.general_groups = [
            build_constraints(constraint, w, problem) for constraint in form.general_constraints
        ]
        self.general_constraints = [item for group in self.general_groups for item in group]
        bounds = _build_residual_bounds(residual, n * form.max_imbalance / norms)
        self.cvxpy_problem = cp.Problem(
            cp.Minimize(loss / self.objective_scale + regulariser),
            [self.balance, *self.simplex, *bounds, *self.general_constraints],
        )

    def generate_candidates(self, solver: str, options: dict[str, Any]) -> Iterator[Candidate]:
        """Solve once, and yield the weights with each available choice of multipliers."""
        iteration_count = solve_model(self.cvxpy_problem, solver, options)
        self.has_converged = iteration_count is not None and self.cvxpy_problem.status in (
            cp.OPTIMAL,
            cp.OPTIMAL_INACCURATE,
        )
        if iteration_count is None:
            return
        self.iteration_count += iteration_count
        form = self.problem.canonical_form
        weights = np.clip(self.scale * self.u.value, form.lower, form.upper)
        if not 0.5 < weights.sum() < 2:
            return
        weights /= weights.sum()
        point = self._recover_dual_point()
        if not self.general_constraints:
            yield Candidate(weights, Dual(point), iterations=self.iteration_count)
            return
        multipliers = tuple(
            self.objective_scale * _sum_multipliers(group) for group in self.general_groups
        )
        for find_cut in (self._find_tangent_cut, lambda: self._find_support_cut(weights, point)):
            if (cut := find_cut()) is not None:
                dual = Dual(
                    point,
                    cut_coefficients=cut[0],
                    cut_bound=cut[1],
                    general_multipliers=multipliers,
                )
                yield Candidate(weights, dual, iterations=self.iteration_count)

    def _recover_dual_point(self) -> Floats:
        """Return (θ, ν) in the units of the unscaled problem."""
        form, n, scale = self.problem.canonical_form, self.problem.shape[0], self.objective_scale
        y = n * scale * self.balance.dual_value / (2 * self.column_norms)
        if form.loss == "l1":
            y = y.clip(-0.5, 0.5)
        elif form.loss == "linf":
            y = y / max(1.0, 2 * np.abs(y).sum())
        theta = -y / form.lam
        nu = self.score_offset - np.sqrt(n) * scale * self.simplex[0].dual_value / (2 * form.lam)
        return np.append(theta, nu - self.centre @ theta)

    def _find_tangent_cut(self) -> Cut | None:
        """Linearise the convex constraint Σ multiplier·g(w) ≤ 0 at the solution."""
        terms = []
        for item in self.general_constraints:
            # Compare ids, since == between cvxpy variables builds a constraint.
            variable_ids = [variable.id for variable in item.variables()]
            if not isinstance(item, Equality | Inequality) or variable_ids != [self.u.id]:
                return None
            multiplier = np.reshape(item.dual_value, item.shape)
            multiplier = multiplier.clip(0) if isinstance(item, Inequality) else multiplier
            terms.append(cp.sum(cp.multiply(self.objective_scale * multiplier, item.expr)))
        lagrangian = cp.sum(terms)
        try:
            gradient = lagrangian.grad[self.u]
        except NotImplementedError:
            return None
        if gradient is None:
            return None
        gradient = np.ravel(to_dense(gradient))
        return gradient / self.scale, float(gradient @ self.u.value - lagrangian.value)

    def _find_support_cut(self, weights: Floats, point: Floats) -> Cut | None:
        """Return a supporting hyperplane of the feasible set, for non-differentiable constraints.

        Its normal is the negative gradient of the Lagrangian without the general constraints.
        """
        problem, form = self.problem, self.problem.canonical_form
        scores = problem.centred_moments @ point[:-1] + point[-1]
        normal = 2 * form.lam * (scores - form.recover_scores(weights, problem.penalty))
        objective = cp.Maximize((normal * self.scale / self.objective_scale) @ self.u)
        support = cp.Problem(objective, [*self.simplex, *self.general_constraints])
        if solve_model(support, cp.CLARABEL, CLARABEL_TOLERANCES) is None:
            return None
        return normal, support.value * self.objective_scale


def _build_residual_bounds(residual: cp.Variable, bounds: Floats) -> list[cp.Constraint]:
    constraints = []
    if (exact := np.flatnonzero(bounds == 0)).size:
        constraints.append(residual[exact] == 0)
    if (finite := np.flatnonzero((bounds > 0) & (bounds < np.inf))).size:
        constraints += [residual[finite] <= bounds[finite], residual[finite] >= -bounds[finite]]
    return constraints


def _sum_multipliers(constraints: list[cp.Constraint]) -> float:
    """Return the decrease in the objective when every row of `constraints` is relaxed by 1."""
    values = (constraint.dual_value for constraint in constraints)
    duals = (value[0] if isinstance(value, list) else value for value in values)
    return sum(float(np.abs(dual).sum()) for dual in duals if dual is not None)
