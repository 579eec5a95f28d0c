"""The built-in constraints, and the functions on a list of constraints."""

from collections.abc import Iterable, Sequence

import numpy as np

from balancing.errors import InputError
from balancing.qp.canonical import CanonicalForm
from balancing.qp.constraints.balance import BalanceWithin, ExactBalance
from balancing.qp.constraints.base import Constraint, Custom
from balancing.qp.constraints.variants import Entropy, L1Imbalance, LInfImbalance, Signed
from balancing.qp.constraints.weights import MaxWeight, MinEffectiveSize, MinWeight, NormBall

CONSTRAINT_TYPES: dict[str, type[Constraint]] = {
    constraint_type.__name__: constraint_type
    for constraint_type in (
        *(MaxWeight, MinWeight, NormBall, MinEffectiveSize, ExactBalance, BalanceWithin),
        *(L1Imbalance, LInfImbalance, Entropy, Signed, Custom),
    )
}


def validate_constraints(constraints: Iterable[Constraint] | Constraint) -> tuple[Constraint, ...]:
    """Return `constraints` as a tuple, or raise `InputError` if they are invalid together."""
    validated = tuple(constraints) if isinstance(constraints, Iterable) else (constraints,)
    for constraint in validated:
        if not isinstance(constraint, Constraint):
            raise InputError(
                f"constraints contains {constraint!r}. Pass objects from balancing.constraints, "
                "such as MaxWeight(0.01), and wrap a function in Custom."
            )
    types = set(map(type, validated))
    for first, second in ((L1Imbalance, LInfImbalance), (Entropy, Signed)):
        if types.issuperset((first, second)):
            raise InputError(f"{first()} and {second()} are mutually exclusive. Remove one.")
    return validated


def apply_constraints(form: CanonicalForm, constraints: Sequence[Constraint]) -> CanonicalForm:
    """Return `form` with `constraints` added.

    Variants are applied first, since they determine which other constraints are general.
    """
    for constraint in sorted(constraints, key=lambda constraint: not constraint.is_variant):
        form = constraint.canonicalise(form)
    if form.lam == 0 and np.isinf(form.max_squared_norm):
        raise InputError(
            "lam is 0, so the weights are not unique. Pass a positive lam, or add a NormBall "
            "(Eq. 7) to the quadratic penalty."
        )
    return form
