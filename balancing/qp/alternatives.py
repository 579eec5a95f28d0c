"""The problems that a defective solver may have solved in place of the given one."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache
from itertools import product
from typing import Any

import numpy as np
from scipy import sparse
from scipy.optimize import minimize_scalar
from scipy.sparse.linalg import lsqr

from balancing._arrays import Floats
from balancing.errors import InputError, format_names
from balancing.qp.certifier import Certifier
from balancing.qp.constraints import Signed
from balancing.qp.problem import Problem

MAX_LAM_DECADES = 8  # the search covers λ·10⁻⁸ to λ·10⁸
MIN_ROWS_PER_COEFFICIENT = 2  # with fewer, some target explains almost any weights
FREE_WEIGHT_RATIO = 1e-3  # a weight below this multiple of 1/n may be an inexact 0

type Change = tuple[str, dict[str, Any]]  # a description, and the fields of `Problem` to replace


def compute_relative_distance(weights: Floats, optimum: Floats) -> float:
    """Return ‖weights − optimum‖₂ / ‖optimum‖₂."""
    return float(np.linalg.norm(weights - optimum) / np.linalg.norm(optimum))


def compute_distance_to_optimum(problem: Problem, weights: Floats) -> float:
    """Return the relative distance to the optimum of `problem`, or inf if it has none."""
    reference = Certifier(problem).reference
    if reference is None:
        return np.inf
    return compute_relative_distance(weights, reference.candidate.weights)


def _list_penalty_changes(problem: Problem) -> list[Change]:
    if (penalty := problem.penalty) is None:
        return []
    return [
        ("ignores penalty", {"penalty": None}),
        ("uses 1/penalty", {"penalty": 1 / penalty}),
        ("uses penalty²", {"penalty": penalty**2}),
        ("uses √penalty", {"penalty": np.sqrt(penalty)}),
    ]


def _list_constraint_changes(problem: Problem, weights: Floats) -> list[Change]:
    constraints = list(problem.constraints)
    subsets = [[constraint] for constraint in constraints]
    subsets += [constraints] if len(constraints) > 1 else []
    changes: list[Change] = [
        (
            f"ignores {format_names(subset)}",
            {"constraints": [item for item in constraints if item not in subset]},
        )
        for subset in subsets
    ]
    if weights.min() < 0 and problem.canonical_form.lower == 0:
        changes.append(("ignores w ≥ 0", {"constraints": [*constraints, Signed()]}))
    return changes


def generate_alternatives(problem: Problem, weights: Floats) -> Iterator[tuple[str, Problem]]:
    """Yield (description, problem) with another penalty, fewer constraints, or both."""
    penalties = _list_penalty_changes(problem)
    constraints = _list_constraint_changes(problem, weights)
    singles = ((change,) for change in constraints + penalties)
    for changes in (*singles, *product(penalties[:1], constraints)):
        fields = {name: value for _, change in changes for name, value in change.items()}
        with suppress(InputError):  # such as lam = 0 without its norm ball
            yield " and ".join(name for name, _ in changes), replace(problem, **fields)


def fit_lam(problem: Problem, weights: Floats) -> float:
    """Return the λ whose optimum is nearest to `weights`, by a local search on log λ."""

    @cache
    def compute_loss(decades: float) -> float:
        distance = compute_distance_to_optimum(problem.with_lam(problem.lam * 10**decades), weights)
        return min(distance, 1e6) ** 2

    centre, step = 0, 1 if compute_loss(1) < compute_loss(-1) else -1
    while abs(centre) < MAX_LAM_DECADES and compute_loss(centre + step) < compute_loss(centre):
        centre += step
    result = minimize_scalar(
        compute_loss, bounds=(centre - 1, centre + 1), options={"xatol": 1e-7, "maxiter": 30}
    )
    return problem.lam * 10 ** float(result.x)


def fit_target(problem: Problem, weights: Floats) -> Floats | None:
    """Return the target for which `weights` best satisfy stationarity, or None if undetermined.

    At the optimum for a target b, d·w = Aθ + ν on the rows with positive weight, and
    b = Aᵀw + λθ.
    """
    form, (row_count, moment_count) = problem.canonical_form, problem.shape
    rows = np.flatnonzero(weights > FREE_WEIGHT_RATIO / row_count)
    if not form.is_standard or len(rows) < MIN_ROWS_PER_COEFFICIENT * (moment_count + 1):
        return None
    scaled = sparse.csr_array(problem.centred_moments[rows]) / form.moment_scales
    design = sparse.hstack([scaled, np.ones((len(rows), 1))])
    scores = form.recover_scores(weights, problem.penalty)[rows]
    theta = lsqr(design, scores, atol=1e-14, btol=1e-14, iter_lim=1000)[0][:-1] / form.moment_scales
    return weights @ problem.moments + problem.lam * theta
