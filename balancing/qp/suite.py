"""The built-in problems for verifying a solver, in named tiers."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from balancing._arrays import Floats, Matrix
from balancing.qp.constraints import (
    BalanceWithin,
    ExactBalance,
    MaxWeight,
    MinEffectiveSize,
    MinWeight,
)
from balancing.qp.problem import Problem


def _make_tilted_problem(
    row_count: int,
    moment_count: int,
    lam: float,
    tilt: float,
    *,
    scale: float = 1.0,
    binary: bool = False,
) -> Problem:
    """Return a problem whose target is the exponentially tilted mean of the rows."""
    rng = np.random.default_rng([row_count, moment_count])
    normal = rng.normal(size=(row_count, moment_count))
    moments = ((normal > 0) if binary else normal + 0.3) * np.geomspace(1, scale, moment_count)
    return Problem(moments, _compute_tilted_mean(moments, tilt, normal), lam)


def _compute_tilted_mean(moments: Matrix, tilt: float, normal: Floats) -> Floats:
    tilt_weights = np.exp(tilt * normal.sum(axis=1) / np.sqrt(normal.shape[1]))
    return tilt_weights @ moments / tilt_weights.sum()


def _make_sparse_problem(row_count: int, moment_count: int, lam: float, density: float) -> Problem:
    """Return a tilted problem whose moments are a CSR array with empty rows and columns."""
    rng = np.random.default_rng([row_count, moment_count])
    normal = rng.normal(size=(row_count, moment_count))
    mask = rng.random(normal.shape) < density
    mask[0] = mask[:, 0] = False
    moments = sparse.csr_array(normal * mask)
    return Problem(moments, _compute_tilted_mean(moments, 0.5, normal), lam)


def _add_penalty(problem: Problem, ratio: float) -> Problem:
    """Return `problem` with log-uniform penalties from 2/`ratio` to 2."""
    exponents = np.random.default_rng(problem.shape).random(problem.shape[0])
    return replace(problem, penalty=2 / ratio**exponents)


def build_easy_tier() -> dict[str, Problem]:
    """Return problems where λ is of the order of the row count, and no weight is near 0."""
    return {
        "small": _make_tilted_problem(50, 3, 50, 0.4),
        "binary moments": _make_tilted_problem(300, 6, 150, 0.5, binary=True),
        "long": _make_tilted_problem(2000, 10, 2000, 0.3),
        "more moments than rows": _make_tilted_problem(30, 40, 15, 0.4, binary=True),
    }


def build_medium_tier() -> dict[str, Problem]:
    """Return problems where the imbalance term dominates, and some weights are exactly 0."""
    return {
        "good overlap": _make_tilted_problem(500, 10, 1, 0.5),
        "some zero weights": _make_tilted_problem(400, 5, 30, 1.2),
        "wide": _make_tilted_problem(60, 100, 1, 1),
    }


def build_hard_tier() -> dict[str, Problem]:
    """Return ill-conditioned or badly scaled problems, where most weights are 0."""
    untilted = _make_tilted_problem(300, 8, 0.01, 0)
    return {
        "poor overlap": _make_tilted_problem(1000, 20, 1e-3, 2),
        "columns 1000 apart": _make_tilted_problem(500, 12, 1e-3, 1.5, scale=1e3),
        "target outside the hull": Problem(untilted.moments, untilted.target + 2, untilted.lam),
    }


def build_penalty_tier() -> dict[str, Problem]:
    """Return well-conditioned problems with unequal penalties, as those of `FCB()` have."""
    return {
        "penalties 4 apart": _add_penalty(_make_tilted_problem(200, 4, 200, 0.3), 4),
        "penalties 30 apart": _add_penalty(_make_tilted_problem(400, 6, 800, 0.3), 30),
        "penalties and zero weights": _add_penalty(_make_tilted_problem(40, 3, 15, 1.5), 4),
    }


def build_sparse_tier() -> dict[str, Problem]:
    """Return well-conditioned problems whose moments are a `scipy.sparse.csr_array`."""
    return {
        "sparse and long": _make_sparse_problem(1000, 30, 500, 0.1),
        "sparse and wide": _make_sparse_problem(100, 1000, 60, 0.01),
        "sparse with penalties": _add_penalty(_make_sparse_problem(300, 40, 300, 0.1), 4),
    }


def build_wide_tier() -> dict[str, Problem]:
    """Return dense problems with at least as many moments as rows."""
    return {
        "square": _make_tilted_problem(40, 40, 30, 0.4, binary=True),  # Aᵀ has the shape of A
        "ten moments per row": _make_tilted_problem(40, 400, 20, 0.4, binary=True),
    }


def build_constraints_tier() -> dict[str, Problem]:
    """Return well-conditioned problems in which every constraint is active."""
    base = _make_tilted_problem(150, 4, 50, 0.8)
    cap, exact = MaxWeight(1.8, relative=True), ExactBalance([0])
    constraints = {
        "upper bound": cap,
        "lower bound": MinWeight(0.003),
        "exact balance": exact,
        "balance within": BalanceWithin(0.05),
        "effective size": MinEffectiveSize(0.9, relative=True),
    }
    problems = {name: replace(base, constraints=[item]) for name, item in constraints.items()}
    combined = replace(_add_penalty(base, 4), constraints=[cap, exact])
    return problems | {"two constraints and penalties": combined}


TIERS = {
    "easy": build_easy_tier,
    "medium": build_medium_tier,
    "hard": build_hard_tier,
    "penalty": build_penalty_tier,
    "sparse": build_sparse_tier,
    "wide": build_wide_tier,
    "constraints": build_constraints_tier,
}
# Constraints are outside Eq. 9, so a correct solver need not support them.
EQUATION_9_TIERS = tuple(tier for tier in TIERS if tier != "constraints")
