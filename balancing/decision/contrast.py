"""One policy against its baseline on one metric: the difference, the lift and the verdict."""

import math
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property, partial
from typing import NamedTuple

from scipy.special import ndtri

from balancing.data.encoded_block import EncodedBlock
from balancing.data.metrics import Metric
from balancing.inference.influence import InfluenceMoments
from balancing.result import Difference, Result

# A lift is omitted unless the baseline's value is this many margins of error above zero.
MIN_BASELINE_MARGINS = 2.0


class Verdict(StrEnum):
    """The conclusion on a policy against the baseline. The values are a public interface."""

    BETTER = "better"
    WORSE = "worse"
    INCONCLUSIVE = "inconclusive"
    HARMS_GUARDRAIL = "harms guardrail"
    UNSUPPORTED = "unsupported"
    NO_INTERVAL = "no interval"


class Lift(NamedTuple):
    """A difference as a fraction of the baseline's value."""

    value: float
    interval: tuple[float, float]


@dataclass(frozen=True, eq=False)
class Contrast:
    """A result against a baseline, at the confidence level `level`.

    Attributes
    ----------
    result : Result
    baseline : Result or None
        None stands for the logging policy, or for the control action of an effect.
    level : float
        Already adjusted for the number of comparisons.
    """

    result: Result
    baseline: Result | None
    level: float

    @property
    def metric(self) -> Metric:
        return self.result.log.metric

    @cached_property
    def difference(self) -> Difference:
        """The value minus the baseline's, with an interval paired by row."""
        if self.baseline is not None:
            return self.result.minus(self.baseline, self.level)
        if self.level == self.result.level:
            return self.result.gain
        return self.result.with_level(self.level).gain

    @property
    def baseline_value(self) -> float | None:
        """None for an effect, whose result holds only the difference."""
        if self.result.effect is not None:
            return None
        return self.result.logged_value if self.baseline is None else self.baseline.value

    @property
    def improvement(self) -> float:
        """The difference, with the sign that makes positive better."""
        return self.metric.sign * self.difference.value

    @property
    def worst_case(self) -> float:
        """The less favourable end of the difference's interval."""
        return self.difference.interval[self.metric.minimize]

    @property
    def is_harmed(self) -> bool:
        """Whether the whole interval is unfavourable, with or without support."""
        return self.metric.sign * self.difference.interval[not self.metric.minimize] < 0

    @property
    def verdict(self) -> Verdict:
        if not all(each.supported for each in (self.result, self.baseline) if each is not None):
            return Verdict.UNSUPPORTED
        if math.isnan(self.worst_case):
            return Verdict.NO_INTERVAL
        if self.metric.sign * self.worst_case > 0:
            return Verdict.BETTER
        return Verdict.WORSE if self.is_harmed else Verdict.INCONCLUSIVE

    @cached_property
    def lift(self) -> Lift | None:
        """None without an interval, or if the baseline's value is near zero or negative."""
        value = self.baseline_value
        if value is None or value <= 0 or not all(map(math.isfinite, self.difference.interval)):
            return None
        if self.baseline is None:
            baseline_error = _compute_logged_standard_error(self.result)
        else:
            baseline_error = self.baseline.standard_error
        return compute_lift(
            self.difference, value, baseline_error, self.result.standard_error, self.level
        )


def compute_lift(
    difference: Difference,
    baseline_value: float,
    baseline_error: float,
    value_error: float,
    level: float,
) -> Lift | None:
    """Return `difference` over `baseline_value`, with Fieller's interval.

    Each end is the root R of (d − R·b)² = a² − 2·R·r·a·m + R²·m², where a is that side's margin of
    the difference d, m the margin of the baseline b, and r their correlation. The interval thus
    keeps the difference's widening for bias, and excludes zero exactly when the difference's does.
    `baseline_error` and `value_error` are the standard errors of b and of b + d.
    """
    margin = float(ndtri((1 + level) / 2)) * baseline_error / baseline_value
    if not MIN_BASELINE_MARGINS * margin < 1:
        return None
    covariance = (value_error**2 - baseline_error**2 - difference.standard_error**2) / 2
    scale = baseline_error * difference.standard_error
    correlation = min(max(covariance / scale, -1.0), 1.0) if scale else 0.0
    ratio = difference.value / baseline_value

    def solve_endpoint(endpoint: float, sign: int) -> float:
        distance = abs(endpoint / baseline_value - ratio)
        quadratic, linear = 1 - margin**2, ratio - correlation * distance * margin
        discriminant = linear**2 - quadratic * (ratio**2 - distance**2)
        return (linear + sign * math.sqrt(max(discriminant, 0.0))) / quadratic

    low, high = difference.interval
    return Lift(ratio, (solve_endpoint(low, -1), solve_endpoint(high, 1)))


def _compute_logged_standard_error(result: Result) -> float:
    data = result.data
    moments = data.blocks.sum(partial(_summarize_rewards, data.reward_mean, data.reward_scale))
    return data.reward_scale * math.sqrt(moments.estimate_variance().variance)


def _summarize_rewards(mean: float, scale: float, block: EncodedBlock) -> InfluenceMoments:
    influence = (block.rewards - mean) / scale
    return InfluenceMoments.from_values(block, influence, block.row_weights, 1 / scale)
