"""`solve`: from a problem to a certified solution."""

import time
import warnings

import numpy as np

from balancing.errors import ConvergenceWarning
from balancing.qp.candidate import Candidate
from balancing.qp.certifier import certify
from balancing.qp.driver import run_with_fallback
from balancing.qp.problem import Problem
from balancing.qp.solution import Solution
from balancing.qp.solvers.auto import SolverChoice, resolve_solver


def solve(problem: Problem, solver: SolverChoice = "auto") -> Solution:
    """Solve a problem, and certify the weights.

    Parameters
    ----------
    problem : Problem
    solver : {"auto", "osqp", "newton", "gradient", "clarabel"} or Solver, default="auto"

    Returns
    -------
    Solution
        The certified optimum. Only gradient descent, if selected, may return uncertified
        weights, with a `ConvergenceWarning`.

    Raises
    ------
    InfeasibleError
        If no weights satisfy the constraints.
    SolverError
        If no candidate passes its certificate.
    """
    return solve_with_warm_start(problem, solver, None)[0]


def solve_with_warm_start(
    problem: Problem, solver: SolverChoice, warm_start: Candidate | None
) -> tuple[Solution, Candidate]:
    """Solve from `warm_start`, and return the solution and the next warm start."""
    start = time.perf_counter()
    result = run_with_fallback(problem, resolve_solver(solver), warm_start, certify)
    seconds = time.perf_counter() - start
    candidate, certificate = result.candidate, result.certificate
    if not certificate.optimal:
        relative_distance = certificate.distance / np.linalg.norm(candidate.weights)
        warnings.warn(
            f"Gradient descent stopped at a relative distance of up to {relative_distance:.1e} "
            'from the optimum. Increase max_iterations, or use solver="newton".',
            ConvergenceWarning,
            stacklevel=3,
        )
    solution = Solution(
        weights=candidate.weights,
        solver=result.solver.name,
        certificate=certificate,
        problem=problem,
        dual=candidate.dual,
        trace=candidate.trace,
        iterates=candidate.iterates,
        iterations=candidate.iterations,
        seconds=seconds,
    )
    return solution, candidate
