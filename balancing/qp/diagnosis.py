"""Why a solver's weights failed their certificate."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from balancing._arrays import Floats
from balancing.qp.alternatives import (
    compute_distance_to_optimum,
    compute_relative_distance,
    fit_lam,
    fit_target,
    generate_alternatives,
)
from balancing.qp.certifier import FLOAT32_TOLERANCE, Certifier
from balancing.qp.problem import Problem

ERROR = "error"
INFEASIBLE = "infeasible"
NOT_CONVERGED = "not converged"
OTHER_PROBLEM = "other problem"

# Another optimum explains the weights if their distance to it is at most this fraction of their
# distance to the true optimum...
OPTIMUM_RATIO = 1e-2
# ...and this fraction of their distance to uniform weights, since the first iterates from a
# uniform start agree to first order with the optimum at a large λ.
START_RATIO = 1e-3
ROUNDING_DISTANCE = 1e-7  # the relative distance that rounding to float32 can cause
MAX_SUM_ERROR = 1e-3  # beyond this, weights are the optimum of no problem with Σw = 1


class Diagnosis(NamedTuple):
    """The columns of `verify` that explain a failure. They are empty for a pass."""

    diagnosis: str = ""
    implied_lam: float = np.nan
    detail: str = ""


@dataclass(frozen=True, eq=False)
class _Failure:
    """Finite weights that are not the optimum of `problem`."""

    problem: Problem
    weights: Floats
    max_residual: float

    def is_optimum_of(self, alternative: Problem) -> bool:
        return compute_distance_to_optimum(alternative, self.weights) <= self.max_residual

    def match_structure(self) -> Diagnosis | None:
        for description, alternative in generate_alternatives(self.problem, self.weights):
            if self.is_optimum_of(alternative):
                return Diagnosis(OTHER_PROBLEM, detail=description)
        return None

    def match_lam(self) -> Diagnosis | None:
        problem = self.problem
        if problem.lam == 0:
            return None
        lam = fit_lam(problem, self.weights)
        if not self.is_optimum_of(problem.with_lam(lam)):
            return None
        ratio, row_count = lam / problem.lam, problem.shape[0]
        factors = {"n": row_count, "1/n": 1 / row_count}
        names = (name for name, factor in factors.items() if abs(ratio / factor - 1) < 1e-3)
        return Diagnosis(OTHER_PROBLEM, lam, f"optimal for {next(names, f'{ratio:.3g}')} × lam")

    def match_target(self, solves_problem: Callable[[Problem], bool]) -> Diagnosis | None:
        problem, target = self.problem, fit_target(self.problem, self.weights)
        if target is None or not self.is_optimum_of(replace(problem, target=target)):
            return None
        # Every iterate of a dual or projected gradient method can be optimal for some target.
        # Such a method passes where its start is the optimum, and one with a wrong target fails.
        start = np.ones(problem.shape[0]) / (1 if problem.penalty is None else problem.penalty)
        if solves_problem(replace(problem, target=start @ problem.moments / start.sum())):
            return None
        difference = np.abs(target - problem.target).max()
        return Diagnosis(OTHER_PROBLEM, detail=f"optimal for a target up to {difference:.3g} away")


def _describe_violations(certifier: Certifier, weights: Floats) -> str:
    problem, total, violations = certifier.problem, weights.sum(), []
    if abs(total - 1) > FLOAT32_TOLERANCE:
        violations.append(f"Σw = {total:.7g}")
        if total > 0 and certifier.certify_weights(weights / total).optimal:
            return f"{violations[0]}; optimal once normalised"
    negative = weights[weights < 0]
    if problem.canonical_form.lower >= 0 and negative.size:
        violations.append(f"{negative.size:,} negative weights, down to {negative.min():.1e}")
    for constraint in problem.constraints:
        if (violation := constraint.compute_violation(weights, problem)) > 1e-12:
            violations.append(f"violates {constraint!r} by {violation:.1e}")
    return "; ".join(violations)


def diagnose_failure(
    certifier: Certifier,
    weights: Floats,
    is_feasible: bool,
    solves_problem: Callable[[Problem], bool],
) -> Diagnosis:
    """Explain why `weights` are not optimal for `certifier.problem`.

    `solves_problem` runs the solver on another problem, and returns whether it passes. It is
    called at most once.
    """
    if not np.isfinite(weights).all():
        return Diagnosis(INFEASIBLE, detail="weights contain NaN or infinity")
    problem, uniform = certifier.problem, np.full(len(weights), 1 / len(weights))
    if abs(weights.sum() - 1) <= MAX_SUM_ERROR:
        distance = compute_relative_distance(weights, certifier.require_optimum().weights)
        displacement = compute_relative_distance(weights, uniform)
        if displacement <= ROUNDING_DISTANCE and is_feasible:
            return Diagnosis(NOT_CONVERGED, detail="weights are uniform")
        start_bound = max(START_RATIO * displacement, ROUNDING_DISTANCE)
        failure = _Failure(problem, weights, min(OPTIMUM_RATIO * distance, start_bound))
        match = failure.match_structure() or failure.match_lam()
        if match := match or failure.match_target(solves_problem):
            return match
    if not is_feasible:
        return Diagnosis(INFEASIBLE, detail=_describe_violations(certifier, weights))
    return Diagnosis(NOT_CONVERGED, detail="feasible, and no other problem explains it")
