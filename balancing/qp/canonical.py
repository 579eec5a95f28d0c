"""The canonical form of a problem without its rows, and its dual variables."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np

from balancing._arrays import Floats


@dataclass(frozen=True, eq=False)
class CanonicalForm:
    """minimise loss(Aᵀw − target) + lam·R(w), subject to Σw = 1 and lower ≤ w ≤ upper.

    The regulariser R is Σdw², or Σw·log(dw) with `entropy`. Constraints that the dual handles in
    closed form are fields; the others are in `general_constraints` and require cvxpy. The form
    holds neither A nor d, so it is cheap to send to workers.
    """

    row_count: int
    target: Floats
    lam: float
    moment_scales: Floats  # each moment's magnitude, the unit of its constraint violation
    min_penalty: float = 1.0
    names: tuple[str, ...] | None = None
    auxiliary_count: int = 0
    lower: float = 0.0
    upper: float = np.inf
    max_imbalance: Floats | float = np.inf  # |Aᵀw − target| ≤ max_imbalance
    max_squared_norm: float = np.inf  # Σw² ≤ max_squared_norm
    loss: Literal["squared", "l1", "linf"] = "squared"
    entropy: bool = False
    general_constraints: tuple[Any, ...] = ()

    @property
    def has_smooth_dual(self) -> bool:
        """Whether the dual is differentiable, so that Newton's method applies."""
        return self.loss == "squared" and not self.general_constraints

    @cached_property
    def has_only_bounds(self) -> bool:
        """Whether this is Eq. 9, apart from the bounds on the weights."""
        is_unlimited = np.isinf(self.max_imbalance).all() and np.isinf(self.max_squared_norm)
        return bool(self.has_smooth_dual and is_unlimited and not self.entropy)

    @property
    def is_standard(self) -> bool:
        """Whether this is Eq. 9 with no variant."""
        return self.has_only_bounds and (self.lower, self.upper) == (0, np.inf)

    def compute_loss(self, imbalance: Floats) -> float:
        """Return the imbalance term of the objective."""
        if self.loss == "squared":
            return float(imbalance @ imbalance)
        return float(np.abs(imbalance).sum() if self.loss == "l1" else np.abs(imbalance).max())

    def recover_imbalance(self, theta: Floats) -> Floats:
        """Return the imbalance that minimises the Lagrangian at `theta`, for the squared loss."""
        return np.minimum(np.maximum(-self.lam * theta, -self.max_imbalance), self.max_imbalance)

    def recover_weights(self, scores: Floats, penalty: Floats | None) -> Floats:
        """Return the weights that minimise R(w) − 2·scoresᵀw within the bounds."""
        weights = np.exp(np.minimum(2 * scores - 1, 50)) if self.entropy else scores
        if penalty is not None:
            weights = weights / penalty
        weights = np.maximum(weights, self.lower)
        return weights if self.upper == np.inf else np.minimum(weights, self.upper, out=weights)

    def recover_scores(self, weights: Floats, penalty: Floats | None) -> Floats:
        """Return ∇R(w)/2, the inverse of `recover_weights` on free rows."""
        scaled = weights if penalty is None else weights * penalty
        return (np.log(np.maximum(scaled, 1e-300)) + 1) / 2 if self.entropy else scaled

    def find_free_rows(self, weights: Floats) -> np.ndarray:
        """Return the mask of the rows at which neither bound is active."""
        is_above = weights > self.lower
        return is_above if self.upper == np.inf else is_above & (weights < self.upper)

    def differentiate_weights(self, weights: Floats, penalty: Floats | None) -> Floats | None:
        """Return the derivative of `recover_weights` on free rows; None means all ones."""
        if self.entropy:
            return 2 * weights
        return None if penalty is None else 1 / penalty


@dataclass(frozen=True, eq=False)
class Dual:
    """Lagrange multipliers. Any values give a valid certificate; optimal ones give a tight one.

    Attributes
    ----------
    point : ndarray of shape (moment_count + 1,)
        (θ, ν), for the moments and for Σw = 1. The score of row i is Aᵢθ + ν.
    correction : ndarray of shape (moment_count + 1,) or None
        The final Newton step. With badly scaled moments, adding it to `point` would lose it to
        rounding.
    ridge : float
        The multiplier of Σw² ≤ max_squared_norm.
    cut_coefficients : ndarray of shape (row_count,) or None
    cut_bound : float
        The general constraints imply the cutting plane cut_coefficientsᵀw ≤ cut_bound.
    general_multipliers : tuple of float
        One for each general constraint.
    """

    point: Floats
    correction: Floats | None = None
    ridge: float = 0.0
    cut_coefficients: Floats | None = None
    cut_bound: float = 0.0
    general_multipliers: tuple[float, ...] = ()

    @property
    def theta(self) -> Floats:
        """The multipliers of the moments, including the correction."""
        return (self.point if self.correction is None else self.point + self.correction)[:-1]
