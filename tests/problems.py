"""Test problems, and a reference solve that shares no code with the package."""

import contextlib
import warnings

import cvxpy as cp
import numpy as np

import balancing as bl

CLARABEL_TOLERANCES = {
    "tol_gap_abs": 1e-14,
    "tol_gap_rel": 1e-14,
    "tol_feas": 1e-14,
    "tol_ktratio": 1e-10,
}


def make_tilted_problem(
    row_count=200,
    moment_count=6,
    tilt=0.4,
    lam=1.0,
    scale=1.0,
    random_penalty=False,
    seed=0,
    **options,
):
    """Return a problem whose target is a tilted mean of the rows, inside their convex hull."""
    rng = np.random.default_rng(seed)
    normal = rng.normal(size=(row_count, moment_count))
    moments = (normal + 1) * np.geomspace(1, scale, moment_count)
    tilt_weights = np.exp(tilt * normal.sum(axis=1) / np.sqrt(moment_count))
    penalty = np.exp(rng.normal(size=row_count)) if random_penalty else None
    return bl.Problem(moments, tilt_weights @ moments / tilt_weights.sum(), lam, penalty, **options)


def make_exterior_problem(lam, seed=0, **options):
    """Return a problem whose target is outside the convex hull of the rows."""
    moments = np.random.default_rng(seed).normal(size=(200, 6))
    return bl.Problem(moments, np.full(6, 2.0), lam, **options)


INTERIOR_PROBLEMS = {f"easy, lam={lam:g}": make_tilted_problem(lam=lam) for lam in (1e-3, 1, 1e3)}
INTERIOR_PROBLEMS |= {
    f"poor, lam={lam:g}": make_tilted_problem(tilt=2, lam=lam, seed=1) for lam in (1e-3, 1, 1e3)
}
INTERIOR_PROBLEMS |= {
    f"scales, lam={lam:g}": make_tilted_problem(tilt=1, scale=1e3, lam=lam, seed=2)
    for lam in (1e-3, 1)
}
INTERIOR_PROBLEMS |= {
    "wide": make_tilted_problem(row_count=25, moment_count=70, seed=3),
    "unequal": make_tilted_problem(tilt=1.5, random_penalty=True, seed=4),
    "one row": make_tilted_problem(row_count=1),
}
EXTERIOR_PROBLEMS = {f"outside, lam={lam:g}": make_exterior_problem(lam) for lam in (1e-3, 1, 1e3)}


def solve_reference(
    problem, build_constraints=lambda w, r: [w >= 0], loss=cp.sum_squares, penalty=None
):
    """Solve with Clarabel. `build_constraints` takes w and the imbalance r."""
    n, lam = len(problem.moments), problem.lam or 1.0
    u, centre = cp.Variable(n), problem.moments.mean(axis=0)
    w, r = u / n, ((problem.moments - centre).T @ u) / n - (problem.target - centre)
    d = np.ones(n) if problem.penalty is None else problem.penalty
    regulariser = n * penalty(w) if penalty else d @ cp.square(u) / n
    objective = n / lam * loss(r) + problem.lam / lam * regulariser
    model = cp.Problem(cp.Minimize(objective), [cp.sum(u) == n, *build_constraints(w, r)])
    # On cones, long steps leave the central path and lose precision or fail.
    for step in (0.99,) if model.is_qp() else (0.7, 0.5, 0.8):
        with warnings.catch_warnings(action="ignore"), contextlib.suppress(cp.SolverError):
            model.solve(cp.CLARABEL, max_step_fraction=step, **CLARABEL_TOLERANCES)
            break
    return u.value / n


def compute_l1_distance(first, second):
    return np.abs(first - second).sum()
