"""The base weights of the pooled program: a mixture of three weightings of the rows.

In order of decreasing bias and increasing variance, they are uniform weights, π/p with π spread
over similar actions, and π/p.
"""

from dataclasses import dataclass, replace

import numpy as np

from balancing._arrays import Floats
from balancing.data.encoded_block import EncodedBlock
from balancing.data.evaluation import EvaluationData
from balancing.estimators.base_weights import RowWeights
from balancing.estimators.tuning import TUNING
from balancing.nuisance.base import NuisancePredictions, Predictions
from balancing.nuisance.pooled.basis import PooledBasis


@dataclass(frozen=True, eq=False)
class PooledWeights:
    basis: PooledBasis
    logged_shares: Floats  # replace missing propensities
    max_smoothed_ratio: float
    means: Floats  # of the three weightings
    shares: Floats  # of the three weightings, in the base weights

    @property
    def settings(self) -> dict[str, float]:
        return {"smoothed_share": self.shares[1], "unclipped_share": self.shares[2]}

    def compute_candidates(self, block: EncodedBlock, predictions: Predictions) -> Floats:
        """Return the (3, n) weightings of one decision, before normalisation."""
        if (propensities := predictions.propensities) is None:
            propensities = self.logged_shares[block.actions]
        inverses = 1 / np.maximum(propensities, TUNING.min_propensity)
        smoothed = block.select_logged(
            self.basis.smooth_policy(block.full_policy, logged_only=True)
        )
        smoothed = np.minimum(smoothed * inverses, self.max_smoothed_ratio)
        ratios = block.select_logged(block.policy) * inverses
        return predictions.apply_memberships(
            np.column_stack([np.ones(len(block)), smoothed, ratios])
        ).T

    def compute(self, block: EncodedBlock, predictions: Predictions) -> RowWeights:
        candidates = self.compute_candidates(block, predictions)
        base = self.shares / self.means.clip(1e-100) @ candidates
        return RowWeights(
            block.apply_weights(base),
            block.apply_weights(candidates[2] if self.means[2] else base),
            block.population_weights[:, None],
            None if predictions.propensities is None else float(block.row_weights @ candidates[2]),
        )


def fit_pooled_weights(
    data: EvaluationData, predictions: NuisancePredictions, basis: PooledBasis
) -> PooledWeights:
    """Move from each weighting to the next as far as the bias that it removes exceeds its noise."""
    limit, ones = float(np.sqrt(data.total_weight)), np.ones(3)
    weights = PooledWeights(basis, data.logged_shares, limit, ones, ones)
    candidates = weights.compute_candidates(data.sample, predictions.sample)
    means, shares = candidates.mean(axis=1), np.eye(3)[0]
    candidates /= means.clip(1e-100)[:, None] * len(data.sample)
    residuals = _compute_residuals(data.sample, predictions.sample)
    for index in np.flatnonzero(means)[1:]:
        step = _choose_step(data, candidates[index] - shares @ candidates, residuals)
        shares = shares + min(step, TUNING.max_pooled_step) * (np.eye(3)[index] - shares)
    return replace(weights, means=means, shares=shares)


def _compute_residuals(sample: EncodedBlock, predictions: Predictions) -> Floats | None:
    """Return the standardised residuals of a line in the prediction, which the program balances."""
    if predictions.rewards is None:
        return None
    fits = sample.select_logged(predictions.rewards)
    fits, rewards = fits - fits.mean(), sample.rewards - sample.rewards.mean()
    residuals = rewards - fits * (fits @ rewards) / max(fits @ fits, 1e-300)
    return residuals / (residuals.std() or 1.0)


def _choose_step(data: EvaluationData, change: Floats, residuals: Floats | None) -> float:
    """Return bias² / (bias² + variance) of a change of the weights, in residual variances."""
    variance, squared_bias = float(change @ change), TUNING.pooled_bias_without_model**2
    if residuals is not None:
        # One click on a row of large weight exceeds the pooled variance, but not its own square.
        variance = max(variance, float(change**2 @ residuals**2))
        variance *= data.sample.compute_design_effect()
        excess = float(change @ residuals) ** 2 - TUNING.pooled_squared_z * variance
        squared_bias = TUNING.pooled_bias**2 + max(excess, 0.0)
    sampled_share = min(len(data.sample) / data.total_weight, 1.0)
    return squared_bias / (squared_bias + variance * sampled_share)
