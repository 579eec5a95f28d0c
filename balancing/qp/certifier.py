"""Certification of weights that come without multipliers, such as a third-party solver's."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from balancing._arrays import Floats, to_float_array
from balancing._validation import validate_number
from balancing.errors import InputError, SolverError
from balancing.qp.candidate import Candidate
from balancing.qp.certificate import (
    Certificate,
    compute_certificate,
    estimate_dual,
    get_default_tolerance,
)
from balancing.qp.driver import (
    SolverResult,
    certify_candidate,
    has_unique_optimum,
    run_with_fallback,
)
from balancing.qp.problem import Problem
from balancing.qp.solvers.auto import Auto
from balancing.qp.solvers.newton import Newton

FLOAT32_TOLERANCE = 2e-6  # the rounding error of a sum of float32 weights


class Certifier:
    """Certifies any number of weight vectors for one problem, which it solves at most once.

    Parameters
    ----------
    problem : Problem
    tolerance : float, optional
        As in `certify`.
    """

    def __init__(self, problem: Problem, tolerance: float | None = None):
        validate_number("tolerance", tolerance, minimum=0, exclusive=True, allow_none=True)
        self.problem = problem
        self.tolerance = tolerance or get_default_tolerance(problem.canonical_form)

    @cached_property
    def _outcome(self) -> SolverResult | SolverError:
        has_only_bounds = self.problem.canonical_form.has_only_bounds
        solver = Newton() if has_only_bounds else Auto(ordinary_entries=0)
        try:
            return run_with_fallback(self.problem, solver, None, certify)
        except SolverError as error:
            return error

    @property
    def reference(self) -> SolverResult | None:
        """The certified optimum, or None if no solver finds it."""
        return None if isinstance(self._outcome, SolverError) else self._outcome

    def require_optimum(self) -> Candidate:
        """Return the certified optimum, or raise the solvers' `SolverError`."""
        if isinstance(self._outcome, SolverError):
            raise self._outcome
        return self._outcome.candidate

    def certify_weights(self, weights: Any) -> Certificate:
        """Return the certificate of one vector of shape (row_count,)."""
        problem, original = self.problem, to_float_array(weights, "weights")
        if original.shape != (problem.shape[0],):
            raise InputError(
                f"weights has shape {original.shape}. Pass {problem.shape[0]} numbers, one per row."
            )
        certificate = Certificate(False, np.inf, np.inf, np.inf, self.tolerance)
        if not np.isfinite(original).all() or not original.sum() > 0:
            return certificate
        sum_error = abs(float(original.sum()) - 1)
        normalised = original / original.sum() if sum_error <= FLOAT32_TOLERANCE else original
        if problem.canonical_form.has_only_bounds:
            dual = estimate_dual(problem, normalised)
            certificate = compute_certificate(problem, normalised, dual, self.tolerance)
        if not certificate.optimal and self.reference is not None:
            certificate = self._tighten_certificate(normalised, certificate, self.reference)
        objective_change = problem.objective(original) - problem.objective(normalised)
        is_feasible = certificate.violation <= FLOAT32_TOLERANCE
        return replace(
            certificate,
            gap=certificate.gap + max(0.0, objective_change) if is_feasible else np.inf,
            distance=certificate.distance + float(np.linalg.norm(original - normalised)),
            violation=max(certificate.violation, sum_error),
        )

    def _tighten_certificate(
        self, weights: Floats, initial: Certificate, reference: SolverResult
    ) -> Certificate:
        """Tighten `initial` with the optimal multipliers and with the triangle inequality."""
        optimum = reference.candidate
        tight = certify_candidate(self.problem, replace(optimum, weights=weights), self.tolerance)
        if not has_unique_optimum(self.problem, optimum):
            return tight
        separation = float(np.linalg.norm(weights - optimum.weights))
        triangle_bound = separation + reference.certificate.distance
        distance = min(initial.distance, tight.distance, triangle_bound)
        is_close = distance <= self.tolerance * np.linalg.norm(weights)
        optimal = bool(is_close and tight.violation <= FLOAT32_TOLERANCE)
        return replace(tight, optimal=optimal, gap=min(initial.gap, tight.gap), distance=distance)


def certify(problem: Problem, weights: Any, *, tolerance: float | None = None) -> Any:
    """Bound the suboptimality of weights from any source.

    Parameters
    ----------
    problem : Problem
    weights : array-like of shape (row_count,) or (iterate_count, row_count)
        One weight vector, or one iterate per row.
    tolerance : float, optional
        The distance to the optimum, relative to ‖w‖₂, within which weights are optimal. The
        default is 1e-6, or 1e-4 under constraints other than bounds on the weights.

    Returns
    -------
    Certificate, or a list with one for each iterate
    """
    certifier, weights = Certifier(problem, tolerance), to_float_array(weights, "weights")
    if weights.shape[1:] == problem.shape[:1]:
        return [certifier.certify_weights(iterate) for iterate in weights]
    return certifier.certify_weights(weights)
