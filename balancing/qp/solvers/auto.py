"""The solver registry, and the solver that selects among the others."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from balancing._validation import validate_number
from balancing.errors import InputError, suggest_name
from balancing.qp.candidate import Candidate
from balancing.qp.problem import Problem
from balancing.qp.solvers.base import Solver
from balancing.qp.solvers.clarabel import Clarabel
from balancing.qp.solvers.gradient import Gradient
from balancing.qp.solvers.newton import Newton
from balancing.qp.solvers.osqp import OSQP

type SolverChoice = str | Solver


@dataclass(frozen=True)
class Auto(Solver):
    """Selects OSQP, Newton's method or gradient descent by the size of the problem.

    If a solver's weights fail their certificate, the next exact solver runs.

    Parameters
    ----------
    large : {"newton", "gradient"}, Newton or Gradient, default="newton"
        The solver for large problems. Gradient descent has no fallback here: its weights are
        returned even if they are not certified.
    ordinary_entries : int, default=100_000
        The largest number of entries (rows × moments) for which OSQP runs first.
    newton_moments : int, default=10_000
        The largest number of moments for which Newton's method runs before gradient descent.
    """

    large: Literal["newton", "gradient"] | Solver = "newton"
    ordinary_entries: int = 100_000
    newton_moments: int = 10_000
    name = "auto"

    def __post_init__(self) -> None:
        if not isinstance(resolve_solver(self.large), Newton | Gradient):
            raise InputError(f'large is {self.large!r}. Use "newton" or "gradient".')
        validate_number("ordinary_entries", self.ordinary_entries, minimum=0, allow_infinity=True)
        validate_number("newton_moments", self.newton_moments, minimum=0, allow_infinity=True)

    @property
    def is_exact(self) -> bool:
        return resolve_solver(self.large).is_exact

    @property
    def is_streamable(self) -> bool:
        return resolve_solver(self.large).is_streamable

    def select_solvers(self, problem: Problem) -> list[Solver]:
        (row_count, moment_count), form = problem.shape, problem.canonical_form
        large = resolve_solver(self.large)
        # With a fallback available, a low iteration limit avoids OSQP's slowest cases.
        osqp = OSQP(max_iterations=1000 if form.has_smooth_dual else 4000)
        has_ball = form.max_squared_norm < float("inf")
        if row_count * moment_count <= self.ordinary_entries and not has_ball:
            solvers = [osqp, Newton(), Clarabel()]
        elif not large.is_exact and large.supports_form(form):
            solvers = [large]
        elif moment_count > self.newton_moments:
            solvers = [Gradient(), Newton(), osqp, Clarabel()]
        else:
            solvers = [large if large.is_exact else Newton(), osqp, Clarabel()]
        return [solver for solver in solvers if solver.supports_form(form)]

    def generate_candidates(
        self, problem: Problem, warm_start: Candidate | None = None
    ) -> Iterator[Candidate]:
        for solver in self.select_solvers(problem):
            yield from solver.generate_candidates(problem, warm_start)


SOLVERS: dict[str, type[Solver]] = {
    solver.name: solver for solver in (Auto, OSQP, Newton, Gradient, Clarabel)
}


def resolve_solver(choice: SolverChoice) -> Solver:
    """Return `choice` if it is a solver, or the solver of that name with default options."""
    if isinstance(choice, Solver):
        return choice
    if isinstance(choice, str) and choice.casefold() in SOLVERS:
        return SOLVERS[choice.casefold()]()
    raise InputError(f"There is no solver {choice!r}. {suggest_name(str(choice), SOLVERS)}")


def prefer_newton(choice: SolverChoice) -> Solver:
    """Make the default `Auto` start with Newton's method, the only one that uses a warm start.

    Any other choice is returned unchanged.
    """
    solver, default = resolve_solver(choice), Auto()
    return replace(default, ordinary_entries=0) if solver == default else solver
