"""Constraints and variants, for `Problem(constraints=...)` and `FCB(constraints=...)`."""

from balancing.qp.constraints import (
    BalanceWithin,
    Constraint,
    Custom,
    Entropy,
    ExactBalance,
    L1Imbalance,
    LInfImbalance,
    MaxWeight,
    MinEffectiveSize,
    MinWeight,
    NormBall,
    Signed,
)

__all__ = [
    "BalanceWithin",
    "Constraint",
    "Custom",
    "Entropy",
    "ExactBalance",
    "L1Imbalance",
    "LInfImbalance",
    "MaxWeight",
    "MinEffectiveSize",
    "MinWeight",
    "NormBall",
    "Signed",
]
