"""The reference solver: OSQP through cvxpy, scaled and polished."""

from collections.abc import Iterator
from dataclasses import dataclass

from balancing._validation import validate_number
from balancing.errors import SolverError
from balancing.qp.candidate import Candidate
from balancing.qp.canonical import CanonicalForm
from balancing.qp.problem import Problem
from balancing.qp.solvers.base import Solver

# Polishing is exact once the active set is identified, which a loose tolerance often achieves.
TOLERANCES = (1e-5, 1e-9, 1e-12)


@dataclass(frozen=True)
class OSQP(Solver):
    """ADMM for every variant that is a quadratic program, and norm balls through their multiplier.

    Parameters
    ----------
    max_iterations : int, default=100_000
        The iteration limit at each tolerance.
    """

    max_iterations: int = 100_000
    name = "osqp"

    def __post_init__(self) -> None:
        validate_number("max_iterations", self.max_iterations, minimum=1, integer=True)

    def supports_form(self, form: CanonicalForm) -> bool:
        return not form.entropy

    def generate_candidates(
        self, problem: Problem, warm_start: Candidate | None = None
    ) -> Iterator[Candidate]:
        from balancing.qp.cvxpy_model import ScaledModel

        model = ScaledModel(problem)
        if not model.cvxpy_problem.is_qp():
            raise SolverError('OSQP supports only linear constraints. Use solver="clarabel".')
        options = {
            "max_iter": self.max_iterations,
            "polishing": True,  # a warm-started solve disables it unless it is passed again
            "polish_refine_iter": 10,
            # OSQP's equilibration doubles the iteration count on a model that is already scaled.
            "scaling": 0 if problem.canonical_form.has_smooth_dual else 10,
        }
        for tolerance in TOLERANCES:
            yield from model.generate_candidates(
                "OSQP", options | {"eps_abs": tolerance, "eps_rel": tolerance}
            )
            if not model.has_converged:
                return
