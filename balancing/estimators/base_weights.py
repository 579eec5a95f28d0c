"""The default estimator's base weights, and the weights of its targets."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from balancing._arrays import Floats
from balancing._formulas import compute_kept_fraction
from balancing.data.blocks import BlockCollection
from balancing.data.encoded_block import EncodedBlock
from balancing.data.evaluation import MIN_TARGET_PROBABILITY, EvaluationData
from balancing.estimators.tuning import TUNING
from balancing.nuisance.base import NuisancePredictions, Predictions

MIN_PROPENSITY = 1e-9  # prevents a division by zero
MIN_OTHER_PROPENSITY = 1e-3  # of all actions but the logged one


class RowWeights(NamedTuple):
    base: Floats
    unclipped: Floats | None  # if it differs from `base`
    target: Floats  # (n, K)
    ratio_sum: float | None


@dataclass(frozen=True, eq=False)
class BaseWeights:
    """Base weights  π·(1 + c·(1 − p)/p),  mixed with  min(π/p, 1).

    A row represents itself with weight π, and similar rows that logged another action with weight
    π·(1 − p)/p. c scales the second part to the probability that such rows really have. It is
    near 1, which gives π/p, and 0 if the target policy agrees with every logged action. On a
    population other than the log, π is the target's density.
    """

    smoothing: Floats  # by action: added to π
    odds_factors: Floats  # by action: c
    clipped_factors: Floats  # by action: gives the clipped weights the same total
    logged_target_fraction: float = 0.0  # of the targets, taken from the logged actions
    unclipped_share: float = 1.0

    @property
    def settings(self) -> dict[str, float]:
        settings = {"unclipped_share": self.unclipped_share} if self.unclipped_share < 1 else {}
        return settings | (
            {"logged_target_fraction": self.logged_target_fraction}
            if self.logged_target_fraction
            else {}
        )

    def compute(self, block: EncodedBlock, predictions: Predictions) -> RowWeights:
        """Return the weights of each row, summed over its decisions."""
        densities = predictions.apply_memberships(block.select_logged(block.policy))
        smoothed = predictions.apply_memberships(
            block.select_logged(block.policy) + self.smoothing[block.actions]
        )
        if predictions.propensities is None:
            return RowWeights(block.apply_weights(smoothed), None, block.masses, None)
        inverses = 1 / np.maximum(predictions.propensities, MIN_PROPENSITY)
        ratios, targets = block.apply_weights(densities * inverses), block.masses
        if self.logged_target_fraction:
            targets = (1 - self.logged_target_fraction) * targets
            targets[np.arange(len(block)), block.actions] += self.logged_target_fraction * ratios
        unclipped = smoothed * (1 + self.odds_factors[block.actions] * (inverses - 1))
        unclipped = block.apply_weights(unclipped)
        if self.unclipped_share == 1:
            return RowWeights(unclipped, None, targets, float(ratios.sum()))
        clipped = np.minimum(smoothed * inverses, 1) * self.clipped_factors[block.actions]
        clipped = block.apply_weights(clipped)
        base = clipped + self.unclipped_share * (unclipped - clipped)
        return RowWeights(base, unclipped, targets, float(ratios.sum()))


def fit_base_weights(data: EvaluationData, predictions: NuisancePredictions) -> BaseWeights:
    """Compute each action's constants. An unweighted lazy log uses its sample, to save a pass."""
    sample, propensities = data.sample, predictions.sample.propensities
    smoothing = TUNING.policy_smoothing * data.target_shares
    smoothing /= np.sqrt(np.maximum(data.eligible_counts, 1))
    ones, logged_target_fraction = np.ones(len(smoothing)), 0.0
    if propensities is None:
        return BaseWeights(smoothing, ones, ones)
    blocks = data.blocks, predictions.blocks
    if data.log.lazy and not data.log.is_weighted:
        blocks = BlockCollection(sample), BlockCollection(predictions.sample)
    represented, odds, divergences, total_weight = blocks[0].sum(_sum_odds, blocks[1])
    if predictions.has_known_propensities and sample.population is None:
        # Near the logging policy, the noise of which actions were drawn dominates the gain. Taking
        # the targets from the logged actions, weighted by π/p, cancels it without bias.
        logged_target_fraction = max(
            0.0, 1 - float(divergences.max()) / total_weight / TUNING.max_logged_target_divergence
        )
    smoothing *= 1 - logged_target_fraction
    odds_factors = np.divide(represented.clip(0), odds, out=ones.copy(), where=odds > 1e-9)
    odds_factors += logged_target_fraction * (1 - odds_factors)
    probabilities = sample.select_logged(sample.policy)
    inverses = 1 / np.maximum(propensities, MIN_PROPENSITY)
    is_eligible = probabilities > MIN_TARGET_PROBABILITY
    smoothed = (probabilities + smoothing[sample.actions]) * is_eligible
    smoothed = predictions.sample.apply_memberships(smoothed)
    totals = sample.sum_by_action(smoothed * (1 + odds_factors[sample.actions] * (inverses - 1)))
    clipped_totals = sample.sum_by_action(np.minimum(smoothed * inverses, 1))
    clipped_factors = np.divide(totals, clipped_totals, out=ones.copy(), where=clipped_totals > 0)
    weights = BaseWeights(smoothing, odds_factors, clipped_factors, logged_target_fraction, 0.0)
    share = 1.0  # without a reward model, nothing limits the bias of clipping
    if predictions.sample.rewards is not None:
        clipped, unclipped, *_ = weights.compute(sample, predictions.sample)
        assert unclipped is not None
        factors = data.target_shares / totals.clip(1e-100)
        change = (unclipped - clipped) * is_eligible * factors[sample.actions]
        # Only known propensities make the unclipped weights unbiased, and their effect a bias.
        is_known = predictions.has_known_propensities
        residuals = compute_sample_residuals(sample, predictions.sample) if is_known else None
        share = choose_step(data, change, residuals)
    return replace(weights, unclipped_share=1 - (1 - logged_target_fraction) * (1 - share))


def compute_sample_residuals(sample: EncodedBlock, predictions: Predictions) -> Floats | None:
    """Return the standardised residuals of a line in the prediction, which the program balances."""
    if predictions.rewards is None:
        return None
    fits = sample.select_logged(predictions.rewards)
    fits, rewards = fits - fits.mean(), sample.rewards - sample.rewards.mean()
    residuals = rewards - fits * (fits @ rewards) / max(fits @ fits, 1e-300)
    return residuals / (residuals.std() or 1.0)


def choose_step(data: EvaluationData, change: Floats, residuals: Floats | None) -> float:
    """Return the share of a change of the sample's weights that minimises the mean squared error.

    It is bias² / (bias² + variance), where the bias is that of omitting the change.
    """
    variance, squared_bias = float(change @ change), TUNING.clipping_bias**2
    if residuals is not None:
        # One click on a row of large weight exceeds the pooled variance, but not its own square.
        variance = max(variance, float(change**2 @ residuals**2))
        variance *= data.sample.compute_design_effect()
        squared_bias += max(float(change @ residuals) ** 2 - TUNING.squared_z * variance, 0.0)
    sampled_fraction = min(len(data.sample) / data.total_weight, 1.0)
    return compute_kept_fraction(squared_bias, variance * sampled_fraction)


def _sum_odds(
    block: EncodedBlock, predictions: Predictions
) -> tuple[Floats, Floats, Floats, float]:
    """By action, Σπ on the other actions' rows and Σπ(1 − p)/p; then two χ² divergences, and Σ1."""
    assert predictions.propensities is not None
    weights = predictions.apply_memberships(block.row_weights)
    probabilities = block.select_logged(block.policy)
    ratios = probabilities / np.maximum(predictions.propensities, MIN_PROPENSITY)
    # The second divergence is that between the logged action and all others. It also counts rare
    # actions that the log happens to lack, whose absence would otherwise make the policy look near.
    divergences, propensities = (ratios - 1) ** 2, predictions.propensities
    odds = propensities / np.maximum(1 - propensities, MIN_OTHER_PROPENSITY)
    return (
        weights @ block.policy - block.sum_by_action(weights * probabilities),
        block.sum_by_action(weights * (ratios - probabilities)),
        np.array([weights @ divergences, weights @ (divergences * odds)]),
        float(block.row_weights.sum()),
    )
