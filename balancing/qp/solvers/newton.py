"""The exact solver for large groups: semismooth Newton on the dual, which has l + 1 variables.

With B = [A, 1], c = (b, 1) and z = (θ, ν), the weights are w = max(0, Bz)/d where z minimises

    ½·Σ max(0, Bᵢz)²/dᵢ + ½·λ‖θ‖² − cᵀz.

The method accesses the rows only through sums. It is a generator that yields a reduction and is
sent its sum over the blocks, so it runs both in memory and on a cluster (`qp.distributed`).
"""

from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass, replace
from operator import methodcaller
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg.lapack import dposv
from scipy.sparse.linalg import aslinearoperator, cg

from balancing._arrays import Floats, Matrix, sum_trees
from balancing._validation import validate_number
from balancing.qp.candidate import Candidate
from balancing.qp.canonical import CanonicalForm, Dual
from balancing.qp.moment_block import MomentBlock
from balancing.qp.problem import Problem
from balancing.qp.solvers.base import Solver

type BlockReduction = Callable[[MomentBlock], Any]
type Iteration[Result] = Generator[BlockReduction, Any, Result]

TOLERANCES = (1e-7, 1e-11, 0.0)  # used in turn, until the certificate passes
MAX_HESSIAN_REUSE_ITERATIONS = 8  # more indicate ill-conditioning, which requires full precision
CURVATURE_TOLERANCE = 0.05  # the constant of the Wolfe curvature condition
MAX_LINE_SEARCH_ITERATIONS = 80
SUBSAMPLE_STRIDE = 8  # a large group starts from the solution on every eighth row
MIN_ROWS_PER_MOMENT = 100  # a smaller subsample gives no better start than uniform weights


def iterate_newton(
    form: CanonicalForm,
    point: Floats,
    max_iterations: int,
    tolerance: float = TOLERANCES[0],
    *,
    reuse_hessian: bool,
) -> Iteration[tuple[Dual, int]]:
    """Iterate from `point` until the relative change in the weights is at most `tolerance`.

    Return the multipliers and the number of Newton systems solved. `reuse_hessian` is passed to
    `MomentBlock.compute_newton_terms`.
    """
    linear_term = np.append(form.target, 1.0)
    totals = yield methodcaller("compute_newton_terms", form, point, reuse_hessian)
    previous_change, try_full_step = np.inf, True
    for iteration in range(max_iterations):
        reuse_hessian = reuse_hessian and iteration < MAX_HESSIAN_REUSE_ITERATIONS
        weighted_sums, squared_norm, hessian = totals
        gradient = _compute_gradient(form, point, weighted_sums, linear_term)
        direction = _compute_direction(form, point, hessian, gradient)
        decrement = -float(gradient @ direction)
        change = np.sqrt(abs(decrement) / max(squared_norm, 1e-300))
        has_stagnated = previous_change / 2 <= change <= 1e-5  # at the rounding error
        if change <= tolerance or has_stagnated:
            return Dual(point, direction * (change > 1e-13 or not reuse_hessian)), iteration + 1
        if not np.isfinite(change) or np.abs(point[:-1] * form.moment_scales).max() > 1e30:
            return Dual(point), iteration + 1  # the dual is unbounded: the primal is infeasible
        previous_change = change
        if try_full_step:  # usually accepted, which saves the line search's pass over the rows
            trial = point + direction
            totals = yield methodcaller("compute_newton_terms", form, trial, reuse_hessian)
            slope = _compute_gradient(form, trial, totals[0], linear_term) @ direction
            if slope <= CURVATURE_TOLERANCE * decrement:
                point = trial
                continue
        linear_slope = linear_term @ direction
        step_size = yield from _search_step_size(form, point, direction, linear_slope, decrement)
        point, try_full_step = point + step_size * direction, step_size == 1
        totals = yield methodcaller("compute_newton_terms", form, point, reuse_hessian)
    return Dual(point), max_iterations


def _compute_gradient(
    form: CanonicalForm, point: Floats, weighted_sums: Floats, linear_term: Floats
) -> Floats:
    gradient = weighted_sums - linear_term
    gradient[:-1] -= form.recover_imbalance(point[:-1])
    return gradient


def _compute_loss_curvature(form: CanonicalForm, theta: Floats) -> Floats:
    return form.lam * (np.abs(form.lam * theta) < form.max_imbalance)


def _compute_direction(
    form: CanonicalForm, point: Floats, hessian: Any, gradient: Floats
) -> Floats:
    """Solve the Newton system: by damped Cholesky, or by conjugate gradients if matrix-free."""
    ridge = np.append(_compute_loss_curvature(form, point[:-1]), 0.0)
    is_matrix_free = isinstance(hessian, tuple)
    diagonal = ridge + (hessian[1] if is_matrix_free else hessian.diagonal())
    # A diagonal entry is 0 if no row is free, or if no free row affects an active constraint.
    min_curvature = 1e-9 * np.append(form.moment_scales**2, 1.0) / form.min_penalty
    is_singular = diagonal <= 1e-9 * min_curvature
    ridge = ridge + min_curvature * is_singular
    diagonal = np.where(is_singular, min_curvature, diagonal)
    if is_matrix_free:
        operator = hessian[0] + aslinearoperator(sparse.diags_array(ridge))
        preconditioner = sparse.diags_array(1 / diagonal)
        return cg(operator, -gradient, rtol=1e-10, maxiter=2000, M=preconditioner)[0]
    for damping in (0, 1e-14, 1e-12, 1e-9, 1e-6, 1):
        damped = hessian.copy()
        damped.flat[:: len(ridge) + 1] += ridge + damping * diagonal
        factor, direction, error_code = dposv(damped.T, -gradient, overwrite_a=True)
        if not error_code and (factor.diagonal() ** 2 > 2e-15 * diagonal).all():
            break
    return direction


def _search_step_size(
    form: CanonicalForm, point: Floats, direction: Floats, linear_slope: float, decrement: float
) -> Iteration[float]:
    """Find a step size in (0, 1] by safeguarded Newton iterations on the directional derivative."""
    low, high, step_size = 0.0, 1.0, 1.0
    for _ in range(MAX_LINE_SEARCH_ITERATIONS):
        slope, curvature = yield methodcaller(
            "compute_directional_derivatives", form, point, direction, step_size
        )
        theta = point[:-1] + step_size * direction[:-1]
        slope -= linear_slope + form.recover_imbalance(theta) @ direction[:-1]
        curvature += _compute_loss_curvature(form, theta) @ direction[:-1] ** 2
        if abs(slope) <= CURVATURE_TOLERANCE * decrement or (step_size == 1 and slope < 0):
            break
        low, high = (step_size, high) if slope < 0 else (low, step_size)
        step_size = step_size - slope / curvature if curvature > 0 else low
        if not low < step_size < high or (form.entropy and slope > 10 * decrement):
            step_size = (low + high) / 2
    return step_size


def _run_in_memory[Result](iteration: Iteration[Result], blocks: list[MomentBlock]) -> Result:
    try:
        reduction = next(iteration)
        while True:
            reduction = iteration.send(sum_trees(map(reduction, blocks)))
    except StopIteration as stop:
        return stop.value


def _compute_uniform_start(form: CanonicalForm, penalty: Floats | None) -> Floats:
    harmonic_mean = 1.0 if penalty is None or not penalty.size else 1 / np.mean(1 / penalty)
    score = form.recover_scores(np.array([harmonic_mean / form.row_count]), None)
    return np.append(np.zeros(len(form.target)), score)


def estimate_start(form: CanonicalForm, sample: Matrix, penalty: Floats | None) -> Floats:
    """Return an initial dual point, from the rescaled problem on a `sample` of the rows."""
    sample_size, moment_count = sample.shape
    if sample_size < MIN_ROWS_PER_MOMENT * (moment_count + 10) or not form.has_only_bounds:
        return _compute_uniform_start(form, penalty)
    ratio = form.row_count / sample_size
    lower, upper = form.lower * ratio, form.upper * ratio
    rescaled = replace(form, row_count=sample_size, lam=form.lam / ratio, lower=lower, upper=upper)
    sample = sample.copy()  # products with a strided view are slow
    point = _estimate_start_by_subsampling(rescaled, sample, penalty)
    iteration = iterate_newton(rescaled, point, 50, 0.03, reuse_hessian=True)
    block = MomentBlock(sample, penalty, is_only_block=True)
    return _run_in_memory(iteration, [block])[0].point / ratio


def _estimate_start_by_subsampling(
    form: CanonicalForm, matrix: Matrix, penalty: Floats | None
) -> Floats:
    rows = slice(None, None, SUBSAMPLE_STRIDE)
    return estimate_start(form, matrix[rows], None if penalty is None else penalty[rows])


@dataclass(frozen=True)
class Newton(Solver):
    """Newton's method on the dual, for dense or sparse moments.

    It supports every built-in constraint except `L1Imbalance`, `LInfImbalance` and `Custom`.

    Parameters
    ----------
    max_iterations : int, default=1000
        The iteration limit at each tolerance.
    """

    max_iterations: int = 1000
    name = "newton"
    has_exact_dual = True
    is_streamable = True

    def __post_init__(self) -> None:
        validate_number("max_iterations", self.max_iterations, minimum=0, integer=True)

    def supports_form(self, form: CanonicalForm) -> bool:
        return form.has_smooth_dual

    def generate_candidates(
        self, problem: Problem, warm_start: Candidate | None = None
    ) -> Iterator[Candidate]:
        form, blocks = problem.canonical_form, problem.split_blocks()
        if warm_start is not None and warm_start.dual is not None:
            point = warm_start.dual.point
            if warm_start.blocks is not None and problem.penalty is None:
                blocks = warm_start.blocks
        else:
            point = _estimate_start_by_subsampling(form, problem.centred_moments, problem.penalty)
        total_iterations = 0
        for index, tolerance in enumerate(TOLERANCES):
            iteration = iterate_newton(
                form, point, self.max_iterations, tolerance, reuse_hessian=index == 0
            )
            with np.errstate(over="ignore", invalid="ignore"):
                dual, iteration_count = _run_in_memory(iteration, blocks)
                weights = np.concatenate([block.compute_weights(form, dual) for block in blocks])
            total_iterations += iteration_count
            yield Candidate(weights, dual, blocks=blocks, iterations=total_iterations)
            if dual.correction is None:
                return
            point = dual.point + dual.correction
