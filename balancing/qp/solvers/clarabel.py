"""The solver for general conic problems: Clarabel through cvxpy."""

from collections.abc import Iterator
from dataclasses import dataclass

from balancing.qp.candidate import Candidate
from balancing.qp.problem import Problem
from balancing.qp.solvers.base import Solver

# Shorter steps stay near the central path, which exponential and second-order cones can require.
STEP_FRACTIONS = (0.99, 0.8, 0.5)


@dataclass(frozen=True)
class Clarabel(Solver):
    """An interior-point method that supports every convex constraint."""

    name = "clarabel"

    def generate_candidates(
        self, problem: Problem, warm_start: Candidate | None = None
    ) -> Iterator[Candidate]:
        from balancing.qp.cvxpy_backend import CLARABEL_TOLERANCES
        from balancing.qp.cvxpy_model import ScaledModel

        iteration_count = 0
        for fraction in STEP_FRACTIONS:
            options = CLARABEL_TOLERANCES | {"max_step_fraction": fraction, "max_iter": 500}
            model = ScaledModel(problem, iteration_count)
            yield from model.generate_candidates("CLARABEL", options)
            iteration_count = model.iteration_count
