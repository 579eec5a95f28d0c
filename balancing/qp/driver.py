"""Run solvers in fallback order, and accept a candidate by its certificate."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from balancing._arrays import Floats
from balancing.errors import InputError, SolverError
from balancing.qp.ball import compute_min_ridge, solve_in_ball
from balancing.qp.candidate import Candidate
from balancing.qp.certificate import Certificate, compute_certificate
from balancing.qp.problem import Problem
from balancing.qp.solvers.base import Solver
from balancing.qp.solvers.clarabel import Clarabel
from balancing.qp.solvers.newton import Newton

# Certifies weights whose multipliers are absent or inexact. It is a parameter because its
# implementation, `certifier.certify`, computes its reference solution with this module.
type CertifyWeights = Callable[[Problem, Floats], Certificate]


class _UncertifiedError(SolverError):
    """No candidate of one solver passed. `run_with_fallback` replaces it with a full message."""


class SolverResult(NamedTuple):
    """A candidate with its certificate and the solver that produced it."""

    candidate: Candidate
    certificate: Certificate
    solver: Solver


def run_with_fallback(
    problem: Problem, solver: Solver, warm_start: Candidate | None, certify_weights: CertifyWeights
) -> SolverResult:
    """Return the first certified result of the solvers that `solver` selects.

    The result is uncertified only if the selection is a single inexact solver.
    """
    if not solver.supports_form(problem.canonical_form):
        raise InputError(f'The solver "{solver.name}" does not support {problem!r}. Use "auto".')
    solvers, last_error = solver.select_solvers(problem), None
    for current in solvers:
        try:
            result = _run_solver(problem, current, warm_start, certify_weights)
        except SolverError as error:
            if last_error is None and problem.constraints:
                from balancing.qp.infeasibility import diagnose_infeasibility

                if (infeasible_error := diagnose_infeasibility(problem)) is not None:
                    raise infeasible_error from None
            last_error = error
            continue
        if result.certificate.optimal or len(solvers) == 1:
            return result
    if isinstance(last_error, _UncertifiedError):
        raise _build_uncertified_error(problem, solvers, certify_weights)
    assert last_error is not None
    raise last_error


def _run_solver(
    problem: Problem, solver: Solver, warm_start: Candidate | None, certify_weights: CertifyWeights
) -> SolverResult:
    form, accepted = problem.canonical_form, None
    for candidate in _generate_candidates(problem, solver, warm_start, certify_weights):
        if candidate.dual is None:
            return SolverResult(candidate, certify_weights(problem, candidate.weights), solver)
        certificate = certify_candidate(problem, candidate)
        if not certificate.optimal and not solver.has_exact_dual and form.has_only_bounds:
            certificate = certify_weights(problem, candidate.weights)
        if certificate.optimal:
            accepted = SolverResult(candidate, certificate, solver)
            # Refine further only while the L1 distance may exceed the tolerance.
            l1_bound = certificate.distance * np.sqrt(problem.shape[0])
            if not certificate.tolerance < l1_bound < np.inf:
                break
    if accepted is not None:
        return accepted
    raise _UncertifiedError


def _build_uncertified_error(
    problem: Problem, failed: list[Solver], certify_weights: CertifyWeights
) -> SolverError:
    """Return the error for the solvers in `failed`. It recommends only a solver that succeeds."""
    form = problem.canonical_form
    alternative = Newton() if form.has_smooth_dual else Clarabel()
    remedy = (
        f"The moments' largest scale is {form.moment_scales.max():.0e}. Standardise them and the "
        "target (as FCB() does), or increase lam."
    )
    if alternative not in failed:
        with suppress(SolverError):
            _run_solver(problem, alternative, None, certify_weights)
            remedy = f'Use solver="{alternative.name}", which certifies it.'
    names = ", ".join(f'"{solver.name}"' for solver in failed)
    subject = "The solvers" if len(failed) > 1 else "The solver"
    return SolverError(f"{subject} {names} could not certify weights for {problem!r}. {remedy}")


def _generate_candidates(
    problem: Problem, solver: Solver, warm_start: Candidate | None, certify_weights: CertifyWeights
) -> Iterator[Candidate]:
    if np.isinf(problem.canonical_form.max_squared_norm):
        yield from solver.generate_candidates(problem, warm_start)
        return

    def solve_subproblem(subproblem: Problem, previous: Candidate | None) -> Candidate:
        try:
            return _run_solver(subproblem, solver, previous, certify_weights).candidate
        except SolverError:
            if subproblem.lam > 1e4 * compute_min_ridge(problem):
                raise
        # Near λ = 0 only the gap can be certified, which `certify_candidate` does afterwards.
        for candidate in solver.generate_candidates(subproblem, previous):
            return candidate
        raise _UncertifiedError

    yield solve_in_ball(problem, solve_subproblem)


def certify_candidate(
    problem: Problem, candidate: Candidate, tolerance: float | None = None
) -> Certificate:
    """Return the certificate that the candidate's own multipliers give."""
    assert candidate.dual is not None
    certificate = compute_certificate(
        problem, candidate.weights, candidate.dual, tolerance, candidate.blocks
    )
    if has_unique_optimum(problem, candidate):
        return certificate
    max_gap = certificate.tolerance**2 * float(np.sum(problem.canonical_form.moment_scales**2))
    optimal = certificate.gap <= max_gap and np.isfinite(certificate.distance)
    return replace(certificate, optimal=bool(optimal), distance=np.inf)


def has_unique_optimum(problem: Problem, candidate: Candidate) -> bool:
    """Return False for λ = 0 with an inactive norm ball, where only the gap can be certified."""
    dual = candidate.dual
    return problem.lam > 0 or dual is None or dual.ridge > compute_min_ridge(problem)
