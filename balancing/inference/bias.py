"""Bounds on the part of the reward model's error that weighting does not correct.

Without known propensities, let the reward model's own estimate have bias B, of which weighting
removes the fraction r. The expected correction is then Δ = −r·B, and the remaining bias is
(1 − r)·B. If r ≥ 1/2, the true value lies at most one more Δ away, in the same direction.

With known propensities, π/p has mean 1. If its sum falls short by M, the log lacks rare rows of
large ratio, and the sample variance lacks their term: M · their ratio · the noise variance.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from balancing.inference.weighting import Weighting


class BiasBound(NamedTuple):
    shift: float  # the observed Δ
    variance: float  # added to the estimate's: of absent rare rows, and of the models' bias


def compute_bias_bound(
    parts: Mapping[Weighting, float], squared_weight_sum: float, variance: float
) -> BiasBound:
    """Bound a linear combination of `parts`, which has `squared_weight_sum` and `variance`."""
    shift = excess = squares = deviation = 0.0
    for weighting, coefficient in parts.items():
        if weighting.is_observed:
            continue
        data, sums = weighting.data, weighting.sums.total
        squares += coefficient**2 * float(sums.squared_weight_sums.sum())
        if weighting.model_value is None:
            continue
        if weighting.predictions.has_known_propensities:
            deviation += coefficient * _compute_missing_deviation(weighting)
            continue
        shift += coefficient * (sums.debiased_value - weighting.model_value)
        # An action's residuals have mean 0, so only non-uniform weights give Δ noise.
        uniform = sums.weight_sums**2 / data.action_space.effective_counts.clip(1)
        non_uniform = coefficient**2 * max(float(np.sum(sums.squared_weight_sums - uniform)), 0.0)
        # The models' bias is assumed to be within the noise that Δ would have in a log of their
        # sample's size. Δ itself measures that of one action, but those of several add up.
        shares, inflation = data.target_shares, max(data.total_weight / len(data.sample), 1.0)
        excess += non_uniform * max(inflation - float(shares @ shares), 0.0)
    unit_variance = variance / max(squares, squared_weight_sum, 1e-300)
    return BiasBound(shift, (excess * unit_variance if excess else 0.0) + deviation**2)


def _compute_missing_deviation(weighting: Weighting) -> float:
    data, (rewards, propensities, *_) = weighting.data, weighting.predictions.sample
    assert rewards is not None and propensities is not None
    shortfall = max(1 - weighting.settings.get("s_hat", 1.0), 0.0) * data.total_weight
    ratio = min(shortfall, 1 / max(float(propensities.min()), 1e-100))
    noise_variance = np.mean((data.sample.rewards - data.sample.select_logged(rewards)) ** 2)
    return float(np.sqrt(shortfall * ratio * noise_variance) / data.total_weight)
