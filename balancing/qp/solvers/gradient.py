"""The paper's Algorithm 1: gradient descent on ω, where w = ω⊙ω, renormalised at each step."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from balancing._arrays import Floats
from balancing._validation import validate_number
from balancing.errors import SolverError
from balancing.qp.candidate import Candidate
from balancing.qp.canonical import CanonicalForm
from balancing.qp.problem import Problem
from balancing.qp.solvers.base import Solver

HISTORY_LENGTH = 10  # objectives in the non-monotone line search and in the stopping criterion
MAX_BACKTRACKS = 60

type Iterates = Iterator[tuple[Floats, float]]  # (ω, J(ω))


def compute_objective_and_gradient(problem: Problem, omega: Floats) -> tuple[float, Floats]:
    """Return J(ω) and its gradient, as in section 4.3 of the paper."""
    weights = omega * omega
    imbalance = problem.imbalance(weights)
    penalised = problem.lam * problem.canonical_form.recover_scores(weights, problem.penalty)
    objective = float(imbalance @ imbalance + weights @ penalised)
    return objective, 4 * (problem.moments @ imbalance + penalised) * omega


def _project_to_sphere(omega: Floats) -> Floats:
    return omega / np.sqrt(omega @ omega)


def _iterate_fixed_step(problem: Problem, omega: Floats, step: float) -> Iterates:
    while True:
        objective, gradient = compute_objective_and_gradient(problem, omega)
        yield omega, objective
        omega = _project_to_sphere(omega - step * gradient)


def _iterate_line_search(problem: Problem, omega: Floats) -> Iterates:
    """Backtrack from the Barzilai-Borwein step.

    Renormalising cancels the gradient's radial component, so the gradient is projected onto the
    tangent space. The search curve is the same, and long steps remain possible.
    """
    objective, gradient = compute_objective_and_gradient(problem, omega)
    gradient -= (gradient @ omega) * omega
    history, step = [objective], 0.1 / max(float(np.linalg.norm(gradient)), 1e-300)
    while True:
        yield omega, objective
        for _ in range(MAX_BACKTRACKS):
            trial = _project_to_sphere(omega - step * gradient)
            objective, trial_gradient = compute_objective_and_gradient(problem, trial)
            if objective <= max(history) - 1e-4 * step * (gradient @ gradient):
                break
            step /= 2
        else:
            return
        trial_gradient -= (trial_gradient @ trial) * trial
        gradient_change = trial_gradient - gradient
        curvature = (trial - omega) @ gradient_change
        step = float(curvature / (gradient_change @ gradient_change)) if curvature > 0 else 2 * step
        omega, gradient = trial, trial_gradient
        history = [*history[1 - HISTORY_LENGTH :], objective]


@dataclass(frozen=True)
class Gradient(Solver):
    """Algorithm 1 of the paper. It supports no constraints, and may return uncertified weights.

    Parameters
    ----------
    step : float, optional
        A fixed step size, as in the paper. By default, a backtracking line search.
    max_iterations : int, default=5000
    tolerance : float, default=1e-15
        Stop when the relative range of the last ten objectives is at most this.
    keep_iterates : bool, default=False
        Whether to store every iterate in `Solution.iterates`.
    """

    step: float | None = None
    max_iterations: int = 5000
    tolerance: float = 1e-15
    keep_iterates: bool = False
    name = "gradient"
    is_exact = False

    def __post_init__(self) -> None:
        validate_number("step", self.step, minimum=0, exclusive=True, allow_none=True)
        validate_number("max_iterations", self.max_iterations, minimum=0, allow_infinity=True)
        validate_number("tolerance", self.tolerance, minimum=0)

    def supports_form(self, form: CanonicalForm) -> bool:
        return form.is_standard

    def generate_candidates(
        self, problem: Problem, warm_start: Candidate | None = None
    ) -> Iterator[Candidate]:
        omega = _project_to_sphere(np.ones(problem.shape[0]))
        if self.step is None:
            iteration = _iterate_line_search(problem, omega)
        else:
            iteration = _iterate_fixed_step(problem, omega, self.step)
        trace, iterates = [], []
        with np.errstate(all="ignore"):
            for omega, objective in iteration:
                if not np.isfinite(objective):
                    raise SolverError(
                        f"Gradient descent overflowed with step={self.step}. "
                        "Pass a smaller step, or None for a line search."
                    )
                trace.append(objective)
                if self.keep_iterates:
                    iterates.append(omega * omega)
                history = trace[-HISTORY_LENGTH:]
                is_stationary = max(history) - min(history) <= self.tolerance * objective
                has_converged = len(history) == HISTORY_LENGTH and is_stationary
                if has_converged or len(trace) > self.max_iterations:
                    break
        stored_iterates = np.array(iterates) if self.keep_iterates else None
        yield Candidate(
            omega * omega,
            trace=np.array(trace),
            iterates=stored_iterates,
            iterations=len(trace) - 1,
        )
