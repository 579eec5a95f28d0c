"""A solved problem: its weights, their certificate and the shadow prices."""

from dataclasses import dataclass, field
from functools import cached_property

from balancing._arrays import Floats
from balancing.qp.canonical import Dual
from balancing.qp.certificate import Certificate
from balancing.qp.certifier import Certifier
from balancing.qp.constraints.base import Price
from balancing.qp.problem import Problem


@dataclass(frozen=True, eq=False)
class Solution:
    """The result of `solve`.

    Attributes
    ----------
    weights : ndarray of shape (row_count,)
    solver : str
        The name of the solver that computed the weights.
    certificate : Certificate
    problem : Problem
    dual : Dual or None
        The Lagrange multipliers. Gradient descent has none.
    trace : ndarray of shape (iterate_count,) or None
        The objective at each iterate of gradient descent.
    iterates : ndarray of shape (iterate_count, row_count) or None
        The weights at each iterate, with `Gradient(keep_iterates=True)`.
    iterations : int or None
        The iterations of the solver named in `solver`, summed over its refinements.
    seconds : float or None
        The wall-clock time of `solve`, including certification and any solver that failed
        first. Both are None if the solution is from a file that does not record them.
    """

    weights: Floats = field(repr=False)
    solver: str
    certificate: Certificate
    problem: Problem
    dual: Dual | None = field(default=None, repr=False)
    trace: Floats | None = field(default=None, repr=False)
    iterates: Floats | None = field(default=None, repr=False)
    iterations: int | None = None
    seconds: float | None = field(default=None, repr=False)

    @cached_property
    def objective(self) -> float:
        """J(w)."""
        return self.problem.objective(self.weights)

    @property
    def effective_size(self) -> float:
        """The effective sample size, 1/Σw²."""
        return 1 / float(self.weights @ self.weights)

    @cached_property
    def prices(self) -> tuple[Price, ...]:
        """The shadow price of each constraint other than the variants, in the order given.

        Prices are properties of the optimum, so weights that are uncertified or have no
        multipliers, such as a third-party solver's, get those of a reference solution.
        """
        problem, weights, dual = self.problem, self.weights, self.dual
        priced = [constraint for constraint in problem.constraints if not constraint.is_variant]
        if not priced:
            return ()
        if dual is None or not self.certificate.optimal:
            optimum = Certifier(problem).require_optimum()
            weights, dual = optimum.weights, optimum.dual
        assert dual is not None  # every solver that supports constraints has multipliers
        return tuple(constraint.compute_price(weights, dual, problem) for constraint in priced)
