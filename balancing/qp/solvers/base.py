"""The solver interface. Solvers generate candidates, and `qp.driver` certifies them."""

from collections.abc import Iterator
from typing import ClassVar

from balancing.qp.candidate import Candidate
from balancing.qp.canonical import CanonicalForm
from balancing.qp.problem import Problem


class Solver:
    """The base class of solvers. A subclass sets `name` and implements `generate_candidates`."""

    name: ClassVar[str]
    # Whether a failed certificate is final, since no better multipliers can be computed.
    has_exact_dual: ClassVar[bool] = False

    @property
    def is_exact(self) -> bool:
        """Whether the solver returns only certified weights."""
        return True

    @property
    def is_streamable(self) -> bool:
        """Whether `qp.distributed` can run it on rows that are not in memory."""
        return False

    def supports_form(self, form: CanonicalForm) -> bool:
        """Return whether the solver supports the objective and the constraints of `form`."""
        return True

    def select_solvers(self, problem: Problem) -> list[Solver]:
        """Return the solvers to run on `problem`, in fallback order."""
        return [self]

    def generate_candidates(
        self, problem: Problem, warm_start: Candidate | None = None
    ) -> Iterator[Candidate]:
        """Yield candidates of increasing precision. `warm_start` is a solution at another λ."""
        raise NotImplementedError
