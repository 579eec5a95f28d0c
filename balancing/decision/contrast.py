"""One policy against its baseline on one metric: the verdict, and what qualifies it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from typing import Any, NamedTuple

from balancing.data.metrics import Metric
from balancing.inference.confidence import Confidence
from balancing.inference.estimate import (
    Estimate,
    RatioEstimate,
    compute_estimate,
    compute_ratio_estimate,
)
from balancing.inference.findings import is_supported
from balancing.inference.heterogeneity import EqualityTest, compute_equality_test
from balancing.inference.score import Score
from balancing.inference.sensitivity import Sensitivity, compute_sensitivity
from balancing.result import Result


class Verdict(StrEnum):
    """The conclusion on a policy against the baseline. The values are a public interface."""

    BETTER = "better"
    WORSE = "worse"
    INCONCLUSIVE = "inconclusive"
    HARMS_GUARDRAIL = "harms guardrail"
    UNSUPPORTED = "unsupported"
    NO_INTERVAL = "no interval"


@dataclass(frozen=True, eq=False)
class Contrast:
    """A result against a baseline.

    Attributes
    ----------
    result : Result
    baseline : Result or None
        None stands for the logging policy, or for the control action of an effect.
    confidence : Confidence
        Already adjusted for the number of comparisons.
    """

    result: Result
    baseline: Result | None
    confidence: Confidence

    @property
    def metric(self) -> Metric:
        return self.result.log.metric

    @cached_property
    def score(self) -> Score:
        result, baseline = self.result, self.baseline
        return result.gain_score if baseline is None else result.score - baseline.score

    @cached_property
    def difference(self) -> Estimate:
        """The value minus the baseline's, with an interval paired by row."""
        return compute_estimate(self.score, self.confidence)

    @property
    def supported(self) -> bool:
        """Whether both sides' weights pass their checks, with overlap where the two differ."""
        if self.baseline is None:
            return self.result.supported
        sides = self.result.assessment, self.baseline.assessment, self.score.overlap
        return all(is_supported(each.findings) for each in sides)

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
        if not self.supported:
            return Verdict.UNSUPPORTED
        if math.isnan(self.worst_case):
            return Verdict.NO_INTERVAL
        if self.metric.sign * self.worst_case > 0:
            return Verdict.BETTER
        return Verdict.WORSE if self.is_harmed else Verdict.INCONCLUSIVE

    @cached_property
    def lift(self) -> RatioEstimate | None:
        """The difference as a fraction of the baseline's value, if that is well above zero."""
        if self.result.effect is not None and not self.result.is_risk_ratio:
            return None
        baseline = self.result.sides[1] if self.baseline is None else self.baseline.score
        return compute_ratio_estimate(self.score / baseline, self.confidence)


class SingleActionComparison(NamedTuple):
    """A policy against the best of `action_count` constant policies, on the same rows."""

    action: Any
    contrast: Contrast
    action_count: int


def compare_segments(contrast: Contrast) -> dict[Any, Contrast | None]:
    """Return `contrast` within each segment, or None where either side is not identified.

    The intervals are also simultaneous over the segments. Without segments the dict is empty.
    """
    segments = contrast.result.segment_results or {}
    confidence = contrast.confidence.adjust(len(segments))

    def compare_segment(label: Any, result: Result | None) -> Contrast | None:
        if result is None:
            return None
        if contrast.baseline is None:
            return Contrast(result, None, confidence)
        baseline = (contrast.baseline.segment_results or {}).get(label)
        return None if baseline is None else Contrast(result, baseline, confidence)

    return {label: compare_segment(label, result) for label, result in segments.items()}


def compute_segment_test(contrast: Contrast) -> EqualityTest | None:
    """Test that the supported segments have one difference from the baseline."""
    if contrast.baseline is None:
        return contrast.result.segment_test
    scores = [each.score for each in compare_segments(contrast).values() if each and each.supported]
    confidence = contrast.result.confidence
    return compute_equality_test(
        [compute_estimate(s, confidence) for s in scores], scores, confidence.level
    )


def compute_robustness(contrast: Contrast) -> Sensitivity | None:
    """Return the sensitivity to hidden confounding, or None if there is no verdict to overturn."""
    if contrast.verdict in (Verdict.UNSUPPORTED, Verdict.NO_INTERVAL):
        return None
    sensitivity = compute_sensitivity(contrast.score, contrast.confidence)
    return sensitivity if math.isfinite(sensitivity.robustness_value) else None


def compare_single_actions(
    result: Result, results_by_action: Mapping[Any, Result]
) -> SingleActionComparison:
    """Compare `result` with the best constant policy, preferring those with support.

    The interval is simultaneous over the actions, since the best is selected on the same rows.
    """
    sign, count = result.log.metric.sign, len(results_by_action)
    action, best = max(
        results_by_action.items(), key=lambda item: (item[1].supported, sign * item[1].value)
    )
    contrast = Contrast(result, best, result.confidence.adjust(count))
    return SingleActionComparison(action, contrast, count)
