"""Bounds on the part of the reward model's error that weighting does not correct.

Without known propensities, let the reward model's own estimate have bias B, of which weighting
removes the share r. The expected correction is then Δ = −r·B, and the remaining bias is (1 − r)·B.
If r ≥ 1/2, the true value lies at most one more Δ away, in the same direction.

With known propensities, π/p has mean 1. If its sum falls short by M, the log lacks rare rows of
large ratio, and the sample variance lacks their term: M · their ratio · the noise variance.
"""

from typing import NamedTuple

import numpy as np

from balancing.data.evaluation import EvaluationData
from balancing.inference.output import EstimatorOutput
from balancing.nuisance.base import NuisancePredictions


class BiasBound(NamedTuple):
    shift: float = 0.0  # the observed Δ
    relative_variance: float = 0.0  # of the observed Δ, over the variance of the estimate
    missing_deviation: float = 0.0  # the standard deviation that the absent rare rows would add

    def subtract(self, other: BiasBound) -> BiasBound:
        variance = max(self.relative_variance, other.relative_variance)
        deviation = abs(self.missing_deviation - other.missing_deviation)
        return BiasBound(self.shift - other.shift, variance, deviation)


def compute_bias_bound(
    data: EvaluationData, predictions: NuisancePredictions, output: EstimatorOutput
) -> BiasBound:
    totals = output.totals
    if output.model_value is None or not output.has_interval:
        return BiasBound()
    if predictions.has_known_propensities:
        return BiasBound(missing_deviation=_compute_missing_deviation(data, predictions, output))
    # An action's residuals have mean 0, so only the weights' deviation from uniform gives Δ noise.
    uniform_squares = np.sum(totals.weight_sums**2 / data.action_space.effective_counts.clip(1))
    relative_variance = 1 - uniform_squares / (totals.squared_weight_sums.sum() + 1e-300)
    # Models that were fitted on a sample leave a bias that more rows do not reduce. It is assumed
    # to be within the noise that Δ would have in a log of the sample's size.
    relative_variance *= max(data.total_weight / len(data.sample), 1.0)
    return BiasBound(
        float(totals.debiased_value - output.model_value), max(float(relative_variance), 0.0)
    )


def _compute_missing_deviation(
    data: EvaluationData, predictions: NuisancePredictions, output: EstimatorOutput
) -> float:
    sample, (rewards, propensities) = data.sample, predictions.sample
    assert rewards is not None and propensities is not None
    shortfall = max(1 - output.settings.get("s_hat", 1.0), 0.0) * data.total_weight
    ratio = min(shortfall, 1 / max(float(propensities.min()), 1e-100))
    noise_variance = np.mean((sample.rewards - sample.select_logged(rewards)) ** 2)
    return float(np.sqrt(shortfall * ratio * noise_variance) / data.total_weight)
