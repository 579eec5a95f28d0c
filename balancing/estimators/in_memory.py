"""Solving every action's program on a log in memory."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from balancing._arrays import Floats
from balancing.errors import add_error_context
from balancing.estimators.design import DesignBlock
from balancing.estimators.spec import BalancingSpec
from balancing.qp.candidate import Candidate
from balancing.qp.canonical import Dual
from balancing.qp.certificate import Certificate
from balancing.qp.constraints import Constraint
from balancing.qp.problem import Problem
from balancing.qp.solution import Solution
from balancing.qp.solve import solve_with_warm_start
from balancing.qp.solvers.auto import Auto, SolverChoice, prefer_newton


@dataclass(frozen=True, eq=False)
class InMemorySolution:
    solutions: dict[int, Solution]
    weight_factors: dict[int, Floats | float]

    @property
    def duals(self) -> dict[int, Dual | None]:
        return {k: solution.dual for k, solution in self.solutions.items()}

    def compute_block_weights(self, design: DesignBlock) -> dict[int, tuple[Floats, Any]]:
        return {k: (self.weight_factors[k] * s.weights, None) for k, s in self.solutions.items()}

    def certify(self, sums: Any) -> dict[int, tuple[str, Certificate]]:
        return {k: (s.solver, s.certificate) for k, s in self.solutions.items()}


def build_problem(
    spec: BalancingSpec, constraints: Sequence[Constraint], design: DesignBlock, action: int
) -> tuple[Problem, Floats | float]:
    """Return the action's program, and the factor from its solution to the final weights."""
    moments, penalty, weight_factor = spec.build_arrays(action, design.by_action[action])
    target = spec.targets[action]
    problem = Problem(
        moments, target, spec.lam, penalty, constraints, spec.names, spec.auxiliary_count
    )
    return problem, weight_factor


def solve_in_memory(
    spec: BalancingSpec,
    constraints: Sequence[Constraint],
    solver: SolverChoice,
    design: DesignBlock,
    labels: list[Any],
    warm_starts: Mapping[int, Dual | None],
) -> InMemorySolution:
    # Only Newton starts warm, and many ordinary groups cost OSQP as much as one large group.
    if warm_starts or len(design.block) * len(spec.names) > Auto().ordinary_entries:
        solver = prefer_newton(solver)
    solutions, weight_factors = {}, {}
    for action in spec.targets:
        with add_error_context(f"For the action {labels[action]!r}"):
            problem, weight_factors[action] = build_problem(spec, constraints, design, action)
            if spec.build_gram is not None:
                problem = problem.with_gram(spec.build_gram(action))
            start = Candidate(np.empty(0), warm_starts[action]) if action in warm_starts else None
            solutions[action] = solve_with_warm_start(problem, solver, start)[0]
    return InMemorySolution(solutions, weight_factors)
