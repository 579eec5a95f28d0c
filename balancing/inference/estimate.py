"""Stage 5 of `evaluate`: the value, the gain and paired differences, each with its interval."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from balancing.data.encoded_block import EncodedBlock
from balancing.data.evaluation import EvaluationData
from balancing.data.sampling import compute_unit_weight
from balancing.errors import InputError
from balancing.inference.bias import BiasBound, compute_bias_bound
from balancing.inference.diagnostics import Diagnostics
from balancing.inference.influence import InfluenceMoments
from balancing.inference.intervals import compute_interval, compute_reward_range
from balancing.inference.output import EstimatorOutput, InfluenceTerms
from balancing.nuisance.base import NuisancePredictions

DIFFERENT_LOGS = (
    "other is a result on another log, so its rows cannot be paired. Evaluate both policies on one "
    "Log, or use compare()."
)


class Difference(NamedTuple):
    """One value minus another, estimated on the same rows."""

    value: float
    interval: tuple[float, float]
    standard_error: float


@dataclass(frozen=True)
class Estimate:
    """The target policy's value and its gain over the logging policy."""

    value: float
    interval: tuple[float, float]
    standard_error: float
    gain: Difference
    level: float


class _Contrast(NamedTuple):
    """A value, a gain or a difference, with every input of its interval."""

    value: float
    debiased_value: float
    influence: InfluenceMoments
    outputs: tuple[EstimatorOutput, ...]  # one, or the minuend and the subtrahend
    unidentified_probability: float
    bias_bound: BiasBound
    is_difference: bool = False  # of two estimates, and not of an estimate and the mean reward


def compute_estimate(
    data: EvaluationData, output: EstimatorOutput, diagnostics: Diagnostics, level: float
) -> Estimate:
    """Return the value and the gain, with intervals at the confidence level `level`."""
    totals, mean = output.totals, data.reward_mean
    value, centre = float(totals.value), totals.debiased_value
    margins = diagnostics.unidentified_probability, diagnostics.bias_bound
    contrast = _Contrast(value, centre, totals.influence, (output,), *margins)
    _, (low, high), standard_error = _estimate_contrast(data, contrast, level)
    if output.has_interval and totals.boundary_reward_count == data.total_weight:  # binary rewards
        minimum, maximum = compute_reward_range(data.reward_statistics)
        low, high = max(low, min(minimum, value)), min(high, max(maximum, value))
    gain = _Contrast(value - mean, centre - mean, totals.gain_influence, (output,), *margins)
    return Estimate(
        value, (low, high), standard_error, _estimate_contrast(data, gain, level), level
    )


def compute_effect_estimate(
    data: EvaluationData,
    predictions: NuisancePredictions,
    output: EstimatorOutput,
    diagnostics: Diagnostics,
    level: float,
) -> Estimate:
    """Return the estimate of an output whose value is already a difference of rewards."""
    totals, bias = output.totals, compute_bias_bound(data, predictions, output)
    margins = diagnostics.unidentified_probability, bias
    contrast = _Contrast(
        float(totals.value), totals.debiased_value, totals.influence, (output,), *margins, True
    )
    effect = _estimate_contrast(data, contrast, level)
    return Estimate(*effect, effect, level)


def compute_difference(
    data: tuple[EvaluationData, EvaluationData],
    outputs: tuple[EstimatorOutput, EstimatorOutput],
    diagnostics: tuple[Diagnostics, Diagnostics],
    level: float,
) -> Difference:
    """Return the first value minus the second, with an interval paired by row."""
    first, second = outputs
    if first is second and first.has_interval:
        return Difference(0.0, (0.0, 0.0), 0.0)
    logs = data[0].log, data[1].log
    if len({(log.lazy, log.row_count, log.blocks.partition_count) for log in logs}) > 1:
        raise InputError(DIFFERENT_LOGS)
    subtract = partial(_subtract_influence, data[0].reward_scale)
    contrast = _Contrast(
        float(first.totals.value - second.totals.value),
        first.totals.debiased_value - second.totals.debiased_value,
        data[0].blocks.sum(subtract, data[1].blocks, first.terms, second.terms),
        outputs,
        sum(each.unidentified_probability for each in diagnostics),
        diagnostics[0].bias_bound.subtract(diagnostics[1].bias_bound),
        is_difference=True,
    )
    return _estimate_contrast(data[0], contrast, level)


def _subtract_influence(
    reward_scale: float,
    block: EncodedBlock,
    other_block: EncodedBlock,
    first: InfluenceTerms,
    second: InfluenceTerms,
) -> InfluenceMoments:
    for name in ("actions", "rewards", "clusters", "counts", "sample_weights"):
        if not np.array_equal(getattr(block, name), getattr(other_block, name)):
            raise InputError(DIFFERENT_LOGS)
    influence = (first.influence - second.influence) / reward_scale
    slopes = (first.reward_slopes - second.reward_slopes) / reward_scale
    return InfluenceMoments.from_values(block, influence, first.weights - second.weights, slopes)


def _estimate_contrast(data: EvaluationData, contrast: _Contrast, level: float) -> Difference:
    outputs = contrast.outputs
    if not all(output.has_interval for output in outputs):
        return Difference(contrast.value, (np.nan, np.nan), np.nan)
    variance, degrees_of_freedom, squared_weight_sum = contrast.influence.estimate_variance()
    variance *= data.reward_scale**2
    variance += sum(output.imbalance_variance for output in outputs)
    is_clustered = contrast.influence.cluster_ids is not None
    if not is_clustered and not any(output.uses_student_quantile for output in outputs):
        degrees_of_freedom = np.inf
    slopes = _compute_variance_slopes(data, contrast, squared_weight_sum)
    shift, relative_variance, missing_deviation = contrast.bias_bound
    total_variance = variance * (1 + relative_variance) + missing_deviation**2
    low, high = compute_interval(
        contrast.debiased_value, total_variance, level, degrees_of_freedom, slopes
    )
    # Where the value is not identified, the reward can be anywhere in its range.
    minimum, maximum = compute_reward_range(data.reward_statistics)
    margin = contrast.unidentified_probability * (maximum - minimum)
    low = min(low + min(shift, 0.0), contrast.value) - margin
    high = max(high + max(shift, 0.0), contrast.value) + margin
    return Difference(contrast.value, (float(low), float(high)), float(np.sqrt(variance)))


def _compute_variance_slopes(
    data: EvaluationData, contrast: _Contrast, squared_weight_sum: float
) -> tuple[float, float]:
    """Differentiate the Bernoulli variance, if most rewards are at an end of their range."""
    totals = contrast.outputs[0].totals
    if 2 * totals.boundary_reward_count <= data.total_weight:
        return 0.0, 0.0
    # Where negatives were downsampled, a missing positive would have a small weight.
    squared_weight_sum *= compute_unit_weight(data.log, True) / compute_unit_weight(data.log, False)
    minimum, maximum = compute_reward_range(data.reward_statistics)
    value = np.clip(data.reward_mean if contrast.is_difference else totals.value, minimum, maximum)
    slope = squared_weight_sum * (minimum + maximum - 2 * value)
    if not data.reward_statistics.varies and minimum < data.reward_mean < maximum:
        return (squared_weight_sum * (maximum - minimum) / 2,) * 2
    if contrast.is_difference:
        return (abs(slope) / 2,) * 2
    return max(-slope, 0.0), max(slope, 0.0)
