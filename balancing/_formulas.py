"""The ridge, logit, shrinkage and doubly robust formulas of all models, estimators and learners."""

import numpy as np

from balancing._arrays import Floats, Integers

MIN_LOGIT = -60.0  # relative to a row's largest; the exponential of less is slow and negligible


def add_ridge(grams: Floats, penalties: Floats | float) -> Floats:
    """Add `penalties` to the diagonal of a Gram matrix, or of each in a stack."""
    return grams + np.eye(grams.shape[-1]) * np.expand_dims(penalties, -1)


def solve_ridge(grams: Floats, right_sides: Floats, penalties: Floats | float) -> Floats:
    """Return the coefficients of a ridge regression, or of a stack, from its normal equations."""
    return np.linalg.solve(add_ridge(grams, penalties), right_sides[..., None])[..., 0]


def fit_logit(design: Floats, labels: np.ndarray) -> Floats:
    """Return the intercept and the slopes of a logistic regression with a unit ridge penalty."""
    from sklearn.linear_model import LogisticRegression  # deferred: the import takes a second

    model = LogisticRegression(solver="newton-cholesky").fit(design, labels)
    return np.append(model.intercept_, model.coef_)


def apply_softmax(logits: Floats, available: np.ndarray | None) -> Floats:
    """Return the (n, K) probabilities of a conditional logit over each row's available actions."""
    logits = logits if available is None else np.where(available, logits, -np.inf)
    odds = logits - logits.max(axis=1, keepdims=True)
    np.exp(odds.clip(MIN_LOGIT, out=odds), out=odds)
    if available is not None:
        odds *= available
    odds /= odds.sum(axis=1, keepdims=True)
    return odds


def compute_kept_fraction(signal: float, noise: float) -> float:
    """Return the fraction of a correction that minimises its mean squared error.

    `signal` is its squared true size and `noise` its variance. With the excess of a χ² statistic
    over a threshold, and that threshold, this is the positive-part James-Stein factor.
    """
    return signal / (signal + noise) if signal > 0 else 0.0


def compute_doubly_robust_scores(
    fits: Floats, actions: Integers, rewards: Floats, ratios: Floats
) -> Floats:
    """Return the (n, K) `fits`, plus `ratios` times the residual at each row's logged action."""
    scores, logged = np.array(fits, float), (np.arange(len(actions)), actions)
    scores[logged] += ratios * (rewards - scores[logged])
    return scores
