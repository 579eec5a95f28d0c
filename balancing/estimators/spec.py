"""The specification of every action's quadratic program at one λ, and the solved programs."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from balancing._arrays import Floats, Matrix
from balancing.estimators.design import ActionDesign, DesignBlock
from balancing.qp.canonical import Dual
from balancing.qp.certificate import Certificate
from balancing.qp.solution import Solution


class ProblemArrays(NamedTuple):
    """One action's rows of the program on one block."""

    moments: Matrix
    penalty: Floats | None
    weight_factor: Floats | float  # final weights = weight_factor · the program's solution


@dataclass(frozen=True, eq=False)
class BalancingSpec:
    """The programs without their rows, so that it can be sent to every block."""

    lam: float
    targets: dict[int, Floats]  # by index, for the actions that have a program
    build_arrays: Callable[[int, ActionDesign], ProblemArrays]
    names: list[str]
    min_penalties: Floats  # by action
    regression_ridge: Floats  # by moment: the outcome regression's equivalent of λ
    auxiliary_count: int = 0  # trailing moments that constraints skip by default
    # By action, in memory: the argument of `Problem.with_gram`, if the design's sums contain it.
    build_gram: Callable[[int], Floats] | None = None


class WeightSolution(Protocol):
    """The solved programs, by action index: in memory, or as duals for a lazy log."""

    @property
    def duals(self) -> Mapping[int, Dual | None]: ...

    @property
    def solutions(self) -> dict[int, Solution]: ...

    def compute_block_weights(self, design: DesignBlock) -> dict[int, tuple[Floats, Any]]:
        """Return each action's final weights on a block, and its sums for `certify`."""

    def certify(self, sums: Any) -> dict[int, tuple[str, Certificate]]:
        """Return each action's solver name and certificate, given those sums over all blocks."""
