"""Differences between segments, which are estimated on different rows of one log."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc, ndtri

from balancing.inference.estimate import Estimate
from balancing.inference.score import Score


class EqualityTest(NamedTuple):
    """Wald's χ² test that all segments have one gain or effect."""

    statistic: float
    degrees_of_freedom: int
    p_value: float


def compute_correlation(first: Score, second: Score) -> float:
    return first.sums.total.influence.compute_correlation(second.sums.total.influence)


def subtract_estimates(first: Estimate, second: Estimate, correlation: float) -> Estimate:
    """Combine the two intervals' margins (Zou and Donner, 2008), which keeps their widening."""

    def combine(left: float, right: float) -> float:
        if math.isinf(left + right):
            return math.inf
        return math.sqrt(max(left**2 + right**2 - 2 * correlation * left * right, 0.0))

    (first_low, first_high), (second_low, second_high) = first.interval, second.interval
    value = first.value - second.value
    low = value - combine(first.value - first_low, second_high - second.value)
    high = value + combine(first_high - first.value, second.value - second_low)
    return Estimate(value, (low, high), combine(first.standard_error, second.standard_error))


def compute_equality_test(
    estimates: Sequence[Estimate], scores: Sequence[Score], level: float
) -> EqualityTest | None:
    """Return None unless two intervals are finite. Their lengths at `level` give the variances."""
    errors = np.array([np.ptp(each.interval) for each in estimates]) / (2 * ndtri((1 + level) / 2))
    if len(kept := np.flatnonzero(np.isfinite(errors)).tolist()) < 2:
        return None
    correlations = [
        [1.0 if i == j else compute_correlation(scores[i], scores[j]) for j in kept] for i in kept
    ]
    contrasts = np.diff(np.eye(len(kept)), axis=0)
    differences = contrasts @ [estimates[i].value for i in kept]
    covariance = contrasts @ (np.outer(errors[kept], errors[kept]) * correlations) @ contrasts.T
    statistic = float(differences @ np.linalg.pinv(covariance, hermitian=True) @ differences)
    return EqualityTest(statistic, len(contrasts), float(chdtrc(len(contrasts), statistic)))
