"""The regularisation path, and conversion between the bound of Eq. 7 and the λ of Eq. 9."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from balancing._arrays import Floats, to_float_array
from balancing.errors import InputError
from balancing.qp.ball import compute_min_ridge
from balancing.qp.constraints import NormBall
from balancing.qp.problem import Problem
from balancing.qp.solution import Solution
from balancing.qp.solve import solve, solve_with_warm_start
from balancing.qp.solvers.auto import SolverChoice, prefer_newton


@dataclass(frozen=True, eq=False, repr=False)
class Path:
    """The result of `solve_path`.

    Attributes
    ----------
    solutions : sequence of Solution
        One for each λ, in the order given.
    """

    solutions: Sequence[Solution]

    @property
    def table(self) -> pd.DataFrame:
        """For each λ: ‖Aᵀw − b‖, 1/Σw², Eq. 7's bound Σw², the objective and the gap."""
        return pd.DataFrame(
            {
                "lam": solution.problem.lam,
                "imbalance": np.linalg.norm(solution.problem.imbalance(solution.weights)),
                "effective_size": solution.effective_size,
                "bound": 1 / solution.effective_size,
                "objective": solution.objective,
                "gap": solution.certificate.gap,
            }
            for solution in self.solutions
        )

    def __repr__(self) -> str:
        return repr(self.table)


def validate_lam_grid(lams: Any) -> Floats:
    """Return `lams` as a vector, or raise `InputError` unless they are finite and ≥ 0."""
    grid = np.atleast_1d(to_float_array(lams, "lams"))
    if grid.ndim != 1 or not grid.size or not ((grid >= 0) & (grid < np.inf)).all():
        raise InputError(f"lams is {lams!r}. Pass a list of positive, finite numbers.")
    return grid


def solve_path(problem: Problem, lams: Any, solver: SolverChoice = "auto") -> Path:
    """Solve at each λ in decreasing order, with warm starts.

    Parameters
    ----------
    problem : Problem
        Its `lam` is ignored.
    lams : array-like of shape (lam_count,)
    solver : str or Solver, default="auto"
        As in `solve`, except that "auto" starts with Newton's method.

    Returns
    -------
    Path
    """
    grid, warm_start, solutions = validate_lam_grid(lams), None, {}
    for lam in sorted(set(grid.tolist()), reverse=True):
        solutions[lam], warm_start = solve_with_warm_start(
            problem.with_lam(lam), prefer_newton(solver), warm_start
        )
    return Path([solutions[lam] for lam in grid.tolist()])


def _validate_uniform_penalty(problem: Problem) -> None:
    if problem.canonical_form.entropy or (
        problem.penalty is not None and np.ptp(problem.penalty) > 0
    ):
        raise InputError(
            "A bound on Σw² is equivalent only to a penalty on Σw². Remove penalty and Entropy."
        )


def bound_for_lam(problem: Problem) -> float:
    """Convert the λ of Eq. 9 to the equivalent bound of Eq. 7.

    Parameters
    ----------
    problem : Problem
        With a uniform quadratic penalty.

    Returns
    -------
    float
        The bound on Σw² that gives the same weights as `problem.lam`.
    """
    _validate_uniform_penalty(problem)
    return 1 / solve(problem, prefer_newton("auto")).effective_size


def lam_for_bound(problem: Problem, bound: float) -> float:
    """Convert the bound of Eq. 7 to the equivalent λ of Eq. 9.

    Parameters
    ----------
    problem : Problem
        With a uniform quadratic penalty. Its `lam` and any norm ball are ignored.
    bound : float
        The bound on Σw².

    Returns
    -------
    float
        The λ that gives the same weights, or 0 if the bound is inactive.
    """
    _validate_uniform_penalty(problem)
    others = [c for c in problem.constraints if not isinstance(c, NormBall)]
    bounded = replace(problem, lam=0.0, penalty=None, constraints=[*others, NormBall(bound)])
    dual = solve(bounded).dual
    assert dual is not None
    penalty = 1.0 if problem.penalty is None else float(problem.penalty[0])
    return dual.ridge / penalty if dual.ridge > compute_min_ridge(bounded) else 0.0
