"""Stage 5 of `evaluate`: from a score, or a ratio of two, to a confidence interval."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, stdtrit

from balancing._arrays import Floats
from balancing.data.sampling import compute_unit_weight
from balancing.data.statistics import ColumnStatistics
from balancing.errors import InputError
from balancing.inference.confidence import Confidence
from balancing.inference.score import Score, ScoreRatio

# A lift has no estimate unless its denominator is this many margins of error above zero.
MIN_DENOMINATOR_MARGINS = 2.0


class Estimate(NamedTuple):
    """A value, a gain, a difference or an effect."""

    value: float
    interval: tuple[float, float]
    standard_error: float


class RatioEstimate(NamedTuple):
    value: float
    interval: tuple[float, float]


def compute_estimate(score: Score, confidence: Confidence) -> Estimate:
    """Return the score's value, with its interval."""
    data, sums, value = score.data, score.sums.total, score.value
    if not score.has_interval:
        return Estimate(value, (np.nan, np.nan), np.nan)
    _, degrees_of_freedom, squared_weight_sums, unit_count = sums.influence.estimate_variance()
    is_clustered = sums.influence.cluster_ids is not None
    if not is_clustered and not any(each.uses_student_quantile for each in score.parts):
        degrees_of_freedom = np.inf
    variance, (shift, bias_variance) = score.variance, score.bias_bound
    below, above = _compute_margins(
        variance + bias_variance,
        confidence.compute_critical_value(unit_count),
        degrees_of_freedom,
        *_compute_variance_slopes(score, squared_weight_sums),
    )
    centre = sums.debiased_value + score.offset
    # Where the value is not identified, the reward can be anywhere in its range.
    minimum, maximum = _compute_reward_range(data.reward_statistics)
    margin = score.overlap.unidentified_mass * (maximum - minimum)
    low = min(centre - below + min(shift, 0.0), value) - margin
    high = max(centre + above + max(shift, 0.0), value) + margin
    if sums.boundary_reward_count == data.total_weight and [*score.parts.values()] == [1.0]:
        low = max(low, min(minimum + score.offset, value))  # a mean of binary rewards
        high = min(high, max(maximum + score.offset, value))
    estimate = Estimate(value, (float(low), float(high)), math.sqrt(variance))
    if score.denominator is None:
        return estimate
    deviation = Estimate(0.0, (low - value, high - value), estimate.standard_error)
    return _shift_ratio(
        _divide_estimate(deviation, score, score.denominator, confidence, 1), estimate, value
    )


def _shift_ratio(ratio: RatioEstimate | None, linearised: Estimate, shift: float) -> Estimate:
    """Fieller's interval is unbounded unless the denominator differs significantly from 0."""
    low, high = (-np.inf, np.inf) if ratio is None else ratio.interval
    return linearised._replace(interval=(float(low + shift), float(high + shift)))


def compute_risk_ratio(difference: Score, baseline: Score, confidence: Confidence) -> Estimate:
    """Return 1 + difference / baseline. It is significant exactly when the difference is."""
    if (unit := baseline.value) <= 0:
        raise InputError(
            f'scale is "ratio", but the control\'s mean is {unit:.3g}. Use scale="difference".'
        )
    lift, numerator = difference.value / unit, compute_estimate(difference, confidence)
    if not difference.has_interval:
        return numerator._replace(value=1 + lift)
    standard_error = math.sqrt((difference - lift * baseline).variance) / unit
    ratio = _divide_estimate(numerator, difference, baseline, confidence, 1)
    return _shift_ratio(ratio, numerator._replace(value=1 + lift, standard_error=standard_error), 1)


def _compute_reward_range(rewards: ColumnStatistics) -> tuple[float, float]:
    """Return the observed range. A constant reward of 0 or 1 is assumed to be binary."""
    low, high = float(rewards.minimum), float(rewards.maximum)
    if rewards.varies:
        return low, high
    return (0.0, 1.0) if low in (0, 1) else (low - abs(low), low + abs(low))


def _compute_variance_slopes(score: Score, squared_weight_sums: Floats) -> tuple[float, Floats]:
    """Differentiate the quasi-binomial variance, if most rewards are at an end of their range.

    Return its derivative in the true value, and that of each sign of the weights, for which
    `squared_weight_sums` has Σw². One side's variance rises as the other's falls.
    """
    data, sums, rewards = score.data, score.sums.total, score.data.reward_statistics
    if 2 * sums.boundary_reward_count <= data.total_weight:
        return 0.0, np.zeros(2)
    # Where negatives were downsampled, a missing positive would have a small weight.
    factor = compute_unit_weight(data.log, True) / compute_unit_weight(data.log, False)
    minimum, maximum = _compute_reward_range(rewards)
    totals = sums.signed_sums[:, 0].clip(1e-300)
    unit_weights, means = factor * squared_weight_sums / totals, sums.signed_sums[:, 1] / totals
    bernoulli_variance = (data.reward_mean - minimum) * (maximum - data.reward_mean)
    if not rewards.varies and bernoulli_variance > 0:
        return 0.0, unit_weights.max() * (maximum - minimum) / 2 * np.array([1, -1])
    dispersion = rewards.standard_deviation**2 / bernoulli_variance if rewards.varies else 1.0
    slopes = min(dispersion, 1.0) * unit_weights * [1, -1] * (minimum + maximum - 2 * means)
    variances = squared_weight_sums * ((means - minimum) * (maximum - means)).clip(0)
    return float(variances @ slopes / max(variances.sum(), 1e-300)), slopes


def _compute_margins(
    variance: float, z: float, degrees_of_freedom: float, slope: float, side_slopes: Floats
) -> Floats:
    """Return the margins below and above the centre, at the normal critical value `z`.

    Each is the largest of Student's, that of a score interval like Wilson's, and the effect of the
    z² events that either sign of the weights may lack.
    """
    t = z if np.isinf(degrees_of_freedom) else -float(stdtrit(degrees_of_freedom, ndtr(-z)))
    directions = np.array([-1, 1])
    shifts = z**2 * directions * slope / 2
    missing = z**2 * np.outer(directions, side_slopes).max(axis=1)
    return np.maximum(shifts + np.sqrt(shifts**2 + z**2 * variance), missing).clip(
        t * variance**0.5
    )


def compute_ratio_estimate(ratio: ScoreRatio, confidence: Confidence) -> RatioEstimate | None:
    """Return None without an interval, or if the denominator is near zero or negative."""
    numerator = compute_estimate(ratio.numerator, confidence)
    return _divide_estimate(numerator, *ratio, confidence, MIN_DENOMINATOR_MARGINS)


def _divide_estimate(
    numerator: Estimate,
    score: Score,
    denominator: Score,
    confidence: Confidence,
    min_margins: float,
) -> RatioEstimate | None:
    if denominator.value <= 0 or not all(map(math.isfinite, numerator.interval)):
        return None
    errors = math.sqrt(denominator.variance), math.sqrt(score.compute_sum_variance(denominator))
    z = confidence.compute_critical_value(
        denominator.sums.total.influence.estimate_variance().unit_count
    )
    return compute_fieller_interval(numerator, denominator.value, *errors, z, min_margins)


def compute_fieller_interval(
    numerator: Estimate,
    denominator: float,
    denominator_error: float,
    sum_error: float,
    z: float,
    min_margins: float = MIN_DENOMINATOR_MARGINS,
) -> RatioEstimate | None:
    """Return `numerator` over `denominator`, with Fieller's interval at the critical value `z`.

    Each end is the root R of (d − R·b)² = a² − 2·R·r·a·m + R²·m², where a is that side's margin of
    the numerator d, m the margin of the denominator b, and r their correlation. The interval thus
    keeps the numerator's widening for bias, and excludes zero exactly when the numerator's does.
    `denominator_error` and `sum_error` are the standard errors of b and of b + d.
    """
    margin = z * denominator_error / denominator
    if not min_margins * margin < 1:
        return None
    covariance = (sum_error**2 - denominator_error**2 - numerator.standard_error**2) / 2
    scale = denominator_error * numerator.standard_error
    correlation = min(max(covariance / scale, -1.0), 1.0) if scale else 0.0
    ratio = numerator.value / denominator

    def solve_endpoint(endpoint: float, sign: int) -> float:
        distance = abs(endpoint / denominator - ratio)
        quadratic, linear = 1 - margin**2, ratio - correlation * distance * margin
        discriminant = linear**2 - quadratic * (ratio**2 - distance**2)
        return (linear + sign * math.sqrt(max(discriminant, 0.0))) / quadratic

    low, high = numerator.interval
    return RatioEstimate(ratio, (solve_endpoint(low, -1), solve_endpoint(high, 1)))
