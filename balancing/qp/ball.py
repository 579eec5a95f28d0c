"""Eq. 7 through Eq. 9: the multiplier of a norm ball is the extra λ at which it is active."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache

import numpy as np
from scipy.optimize import brentq

from balancing.qp.candidate import Candidate
from balancing.qp.problem import Problem


def compute_min_ridge(problem: Problem) -> float:
    """Return the ridge that approximates λ = 0, and so selects the minimum-norm optimum."""
    return 1e-9 * float(np.mean(problem.canonical_form.moment_scales**2))


def solve_in_ball(
    problem: Problem, solve_subproblem: Callable[[Problem, Candidate | None], Candidate]
) -> Candidate:
    """Find the multiplier of the norm ball by root finding, and return its solution.

    `solve_subproblem` solves a problem without a ball exactly, from a warm start. The solution's
    `iterations` is the sum over all subproblems.
    """
    warm_start: Candidate | None = None
    iteration_counts = []

    @cache
    def solve_at(ridge: float) -> Candidate:
        nonlocal warm_start
        warm_start = solve_subproblem(problem.with_ridge(ridge, keep_ball=False), warm_start)
        assert warm_start.dual is not None
        iteration_counts.append(warm_start.iterations or 0)
        return replace(warm_start, dual=replace(warm_start.dual, ridge=ridge), blocks=None)

    def compute_residual(ridge: float) -> float:
        weights = solve_at(ridge).weights
        return float(weights @ weights) / problem.canonical_form.max_squared_norm - 1

    candidate = solve_at(_find_ridge(problem, compute_residual))
    return replace(candidate, iterations=sum(iteration_counts))


def _find_ridge(problem: Problem, compute_residual: Callable[[float], float]) -> float:
    """Return the root of the decreasing `compute_residual`, or the nearest end of its range."""
    min_ridge = compute_min_ridge(problem)
    if problem.lam > 0 and compute_residual(0.0) <= 0:
        return 0.0
    # Bracket the root by factors of 10 from a large ridge, since small ones are ill-conditioned.
    ridge = min_ridge * 1e9 * problem.shape[0]
    while compute_residual(ridge) > 1e-13:
        ridge *= 10
        if ridge > min_ridge * 1e30:
            return ridge  # other constraints keep Σw² above the bound
    if compute_residual(ridge) >= 0:
        return ridge
    while compute_residual(ridge / 10) < 0:
        ridge /= 10
        if problem.lam == 0 and ridge <= min_ridge:
            return ridge
    return brentq(compute_residual, ridge / 10, ridge, xtol=1e-300, rtol=1e-14)
