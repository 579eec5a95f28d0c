"""The interface of a constraint: its cvxpy form, its multiplier and its infeasibility diagnosis."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Protocol, Self

from balancing._arrays import Floats, Matrix
from balancing.errors import InfeasibleError, format_names
from balancing.qp.canonical import CanonicalForm, Dual
from balancing.qp.moment_block import MomentBlock


class ProblemData(Protocol):
    """The members of `Problem` that built-in constraints read."""

    @property
    def shape(self) -> tuple[int, int]: ...
    @property
    def penalty(self) -> Floats | None: ...
    @property
    def centred_moments(self) -> Matrix: ...
    @property
    def canonical_form(self) -> CanonicalForm: ...
    def split_blocks(self) -> list[MomentBlock]: ...
    def with_ridge(self, ridge: float) -> Self: ...


class FeasibilityOracle(Protocol):
    """Solves phase-I problems over weights that sum to 1."""

    def minimise(
        self, function: Callable[[Any], Any], constraints: Sequence[Constraint]
    ) -> float | None:
        """Return the minimum of max(function(w)), or None if `constraints` are infeasible."""


@dataclass(frozen=True)
class Price:
    """A constraint's shadow price.

    Attributes
    ----------
    constraint : Constraint
    price : float
        The decrease in the objective per unit by which the constraint's value is relaxed.
    binds : bool
        Whether the constraint is active.
    """

    constraint: Constraint
    price: float
    binds: bool


class Constraint:
    """The base class of constraints. A subclass needs to implement only `state`.

    Attributes
    ----------
    is_storable : bool
        Whether `save` can write it. Only built-in classes can be loaded.
    is_streamable : bool
        Whether it can be solved without all the rows in memory.
    is_variant : bool
        Whether it modifies the objective or the domain, and so has no shadow price.
    is_relaxable : bool
        Whether an `InfeasibleError` can report its nearest feasible value.
    bounds_rows : bool
        Whether its meaning would change if a row were split into identical rows.
    """

    bounds_rows: ClassVar[bool] = False
    is_storable: ClassVar[bool] = False
    is_streamable: ClassVar[bool] = False
    is_variant: ClassVar[bool] = False
    is_relaxable: ClassVar[bool] = False

    def state(self, w: Any, problem: Any) -> list[Any]:
        """Express the constraint in cvxpy.

        Parameters
        ----------
        w : cvxpy.Expression of shape (row_count,)
            The weights, which sum to 1.
        problem : Problem

        Returns
        -------
        list of cvxpy.Constraint
        """
        raise NotImplementedError(f"{type(self).__name__} must implement state(w, problem).")

    def get_parameters(self) -> dict[str, Any]:
        """Return the keyword arguments that reconstruct the constraint."""
        return dict(vars(self))

    def canonicalise(self, form: CanonicalForm) -> CanonicalForm:
        """Return `form` with this constraint added, by default as a general constraint."""
        return replace(form, general_constraints=(*form.general_constraints, self))

    def compute_violation(self, weights: Floats, problem: ProblemData) -> float:
        """Return the constraint's violation at `weights`, which is 0 if they are feasible."""
        from balancing.qp.cvxpy_backend import compute_violation

        return compute_violation(lambda w: self.state(w, problem), weights)

    def compute_multiplier(self, dual: Dual, problem: ProblemData) -> float:
        """Return the Lagrange multiplier, summed over the constraint's rows."""
        for index, constraint in enumerate(problem.canonical_form.general_constraints):
            if constraint is self:
                return dual.general_multipliers[index]
        return self._compute_canonical_multiplier(dual, problem)

    def _compute_canonical_multiplier(self, dual: Dual, problem: ProblemData) -> float:
        """Return the multiplier where `canonicalise` set a field of the canonical form."""
        raise NotImplementedError

    def compute_price(self, weights: Floats, dual: Dual, problem: ProblemData) -> Price:
        """Return the shadow price at the solution (`weights`, `dual`)."""
        multiplier = float(self.compute_multiplier(dual, problem))
        binds = bool(multiplier > 1e-7 * problem.canonical_form.lam / len(weights))
        return Price(self, multiplier * binds, binds)

    def diagnose_infeasibility(
        self, others: Sequence[Constraint], oracle: FeasibilityOracle, problem: ProblemData
    ) -> InfeasibleError | None:
        """Return the error to raise if this constraint and `others` are jointly infeasible."""
        constraints = [*others, self]
        if oracle.minimise(lambda w: 0.0, constraints) is not None:
            return None
        return InfeasibleError(
            f"No weights on {problem.shape[0]:,} rows satisfy {format_names(constraints)}. "
            "Relax the constraints."
        )

    def __repr__(self) -> str:
        arguments = ", ".join(f"{name}={value!r}" for name, value in vars(self).items())
        return f"{type(self).__name__}({arguments})"


@dataclass(frozen=True)
class Custom(Constraint):
    """A constraint given as a function.

    Parameters
    ----------
    function : callable
        Takes the cvxpy expression for w and returns a list of convex cvxpy constraints.
    """

    function: Callable[[Any], list[Any]]

    def state(self, w: Any, problem: ProblemData) -> list[Any]:
        return self.function(w)

    def __repr__(self) -> str:
        return f"Custom({getattr(self.function, '__name__', 'function')})"
