"""Changes to the loss, the regulariser or the domain, which are passed as constraints."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from balancing._arrays import Floats
from balancing.qp.canonical import CanonicalForm
from balancing.qp.constraints.base import Constraint, ProblemData


@dataclass(frozen=True)
class Variant(Constraint):
    """Replaces the fields of the canonical form that `overrides` names."""

    overrides: ClassVar[dict[str, Any]]
    is_variant = True

    def state(self, w: Any, problem: ProblemData) -> list[Any]:
        return []

    def compute_violation(self, weights: Floats, problem: ProblemData) -> float:
        return 0.0

    def canonicalise(self, form: CanonicalForm) -> CanonicalForm:
        return replace(form, **self.overrides)


class L1Imbalance(Variant):
    """Minimise ‖Aᵀw − b‖₁ instead of the squared Euclidean norm."""

    overrides: ClassVar = {"loss": "l1"}
    is_storable = True


class LInfImbalance(Variant):
    """Minimise ‖Aᵀw − b‖∞ instead of the squared Euclidean norm."""

    overrides: ClassVar = {"loss": "linf"}
    is_storable = True


class Entropy(Variant):
    """Penalise Σw·log(dw) instead of Σdw²."""

    overrides: ClassVar = {"entropy": True}
    is_storable = True
    is_streamable = True


class Signed(Variant):
    """Allow negative weights."""

    overrides: ClassVar = {"lower": -np.inf}
    is_storable = True
    is_streamable = True
