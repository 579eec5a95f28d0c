"""The design of one program over all rows, for actions that share their moments.

Every row belongs to one pooled action. A moment φ(x, action) has the value φ(x, logged action)
on a row, and its target is the mean of Σₖπ(k|x)·φ(x, k).
"""

from dataclasses import dataclass, replace

import numpy as np

from balancing._arrays import Floats, Matrix, stack_columns
from balancing.data.encoded_block import EncodedBlock
from balancing.data.evaluation import EvaluationData
from balancing.estimators.base_weights import (
    MIN_PROPENSITY,
    RowWeights,
    choose_step,
    compute_sample_residuals,
)
from balancing.estimators.design import Design, DesignBlock, build_design
from balancing.estimators.layout import PREDICTION, MomentLayout, select_regressors
from balancing.estimators.moments import MomentMap
from balancing.estimators.tuning import TUNING
from balancing.nuisance.base import NuisancePredictions, Predictions
from balancing.nuisance.pooled.basis import PooledBasis, fit_pooled_basis


@dataclass(frozen=True, eq=False)
class PooledDesignBuilder:
    """Maps a block and its predictions to the `DesignBlock` of the pooled action."""

    moment_map: MomentMap
    basis: PooledBasis
    weights: PooledWeights
    reward_mean: float
    reward_scale: float

    @property
    def product_context_count(self) -> int:
        return self.basis.count_product_contexts(TUNING.max_pooled_products)

    @property
    def action_moment_names(self) -> list[str]:
        features = [f"(action {name})" for name in self.basis.component_names]
        clusters = [f"(action cluster {k + 1})" for k in range(self.basis.memberships.shape[1])]
        contexts = range(1, self.product_context_count + 1)
        products = [f"(context {index})*{name}" for index in contexts for name in features]
        return [*features, *clusters, "(target share)", *products]

    def __call__(self, block: EncodedBlock, predictions: Predictions) -> DesignBlock:
        basis, policy = self.basis, block.full_policy
        common = self.moment_map.transform(block)
        contexts = basis.transform_contexts(block)[:, : self.product_context_count]
        columns = np.hstack(
            [basis.action_components, basis.memberships, basis.share_columns[:, :1]]
        )

        def build_moments(action_values: Floats) -> Matrix:
            components = action_values[:, : len(basis.component_names)]
            products = contexts[:, :, None] * components[:, None]
            flat = products.reshape(len(block), contexts.shape[1] * components.shape[1])
            return stack_columns([common, action_values, flat])

        residuals = (block.rewards - self.reward_mean) / self.reward_scale
        logged, policy_values = [build_moments(columns[block.actions])], None
        if predictions.rewards is not None:
            standardised = (predictions.rewards - self.reward_mean) / self.reward_scale
            policy_values = np.einsum("ik,ik->i", policy, standardised)[:, None]
            logged.append(block.select_logged(standardised)[:, None])
            residuals = residuals - logged[-1][:, 0]
        weights = self.weights.compute(block, predictions)
        return DesignBlock(
            block,
            common_moments=build_moments(policy @ columns),
            residuals=residuals,
            reward_scale=self.reward_scale,
            base_weights=weights.base,
            target_weights=weights.target,
            action_moments=[] if policy_values is None else [policy_values],
            predictions=policy_values,
            unclipped_weights=weights.unclipped,
            ratio_sum=weights.ratio_sum,
            logged_moments=stack_columns(logged),
        )


def build_pooled_design(
    data: EvaluationData, predictions: NuisancePredictions, moment_map: MomentMap
) -> Design:
    basis = fit_pooled_basis(data)
    weights = fit_pooled_weights(data, predictions, basis)
    builder = PooledDesignBuilder(moment_map, basis, weights, data.reward_mean, data.reward_scale)
    names = builder.action_moment_names
    scales = np.append(moment_map.scales, np.ones(len(names)))
    layout = MomentLayout(
        [*moment_map.names, *names],
        () if predictions.sample.rewards is None else (PREDICTION,),
        select_regressors(scales, data),
    )
    design = build_design(data.blocks, predictions.blocks, layout, scales, builder)
    return replace(design, settings=weights.settings)


@dataclass(frozen=True, eq=False)
class PooledWeights:
    """The base weights: a mixture of three weightings of the rows.

    In order of decreasing bias and increasing variance, they are uniform weights, π/p with π spread
    over similar actions, and π/p.
    """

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
        inverses = 1 / np.maximum(propensities, MIN_PROPENSITY)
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
    residuals = compute_sample_residuals(data.sample, predictions.sample)
    for index in np.flatnonzero(means)[1:]:
        step = choose_step(data, candidates[index] - shares @ candidates, residuals)
        shares = shares + min(step, TUNING.max_pooled_step) * (np.eye(3)[index] - shares)
    return replace(weights, means=means, shares=shares)
