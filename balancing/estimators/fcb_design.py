"""The default estimator's moments on a block."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtri

from balancing._arrays import Floats
from balancing.data.encoded_block import EncodedBlock
from balancing.data.evaluation import MIN_TARGET_PROBABILITY, EvaluationData
from balancing.estimators.base_weights import BaseWeights, fit_base_weights
from balancing.estimators.design import ActionMatrix, DesignBlock, StandardisedMatrix
from balancing.estimators.layout import (
    OTHER_PREDICTION,
    POLICY,
    PREDICTION,
    MomentLayout,
    select_regressors,
)
from balancing.estimators.moments import MomentMap
from balancing.estimators.tuning import TUNING
from balancing.nuisance.base import LearnedMoments, NuisancePredictions, Predictions

QUANTILE_LEVELS = np.linspace(0.005, 0.995, 34)


@dataclass(frozen=True, eq=False)
class DesignBuilder:
    """Maps a block and its predictions to a `DesignBlock`."""

    moment_map: MomentMap
    learned_moments: LearnedMoments | None
    base: BaseWeights
    reward_mean: float
    reward_scale: float
    has_reward_model: bool
    # With two actions, each one's reward is often monotone in the other's, which can be far better
    # estimated. These (levels, 2) quantiles map the predictions to normal scores.
    prediction_quantiles: Floats | None

    def with_unclipped_share(self, share: float) -> DesignBuilder:
        return replace(self, base=replace(self.base, unclipped_share=share))

    def build_layout(self, data: EvaluationData) -> MomentLayout:
        names = (POLICY, *[PREDICTION] * self.has_reward_model)
        return MomentLayout(
            self.moment_map.names,
            names if self.prediction_quantiles is None else (*names, OTHER_PREDICTION),
            select_regressors(self.moment_map.scales, data),
            0 if self.learned_moments is None else self.learned_moments.moment_count,
        )

    def __call__(self, block: EncodedBlock, predictions: Predictions) -> DesignBlock:
        weights = self.base.compute(block, predictions)
        residuals = (block.rewards - self.reward_mean) / self.reward_scale
        action_moments: list[ActionMatrix] = [block.policy]
        standardised = None
        if predictions.rewards is not None:
            standardised = StandardisedMatrix(
                predictions.rewards, self.reward_mean, self.reward_scale
            )
            residuals = residuals - standardised[np.arange(len(block)), block.actions]
            action_moments.append(standardised)
            if (quantiles := self.prediction_quantiles) is not None:
                scores = ndtri(QUANTILE_LEVELS)
                columns = [np.interp(standardised[:, k], quantiles[:, k], scores) for k in (1, 0)]
                action_moments.append(np.column_stack(columns))
        return DesignBlock(
            block,
            common_moments=self.moment_map.transform(block),
            residuals=residuals,
            reward_scale=self.reward_scale,
            base_weights=weights.base,
            target_weights=weights.target,
            action_moments=action_moments,
            learned_moments=self.learned_moments,
            predictions=standardised,
            is_eligible=block.select_logged(block.policy) > MIN_TARGET_PROBABILITY,
            unclipped_weights=weights.unclipped,
            ratio_sum=weights.ratio_sum,
        )


def fit_design_builder(
    data: EvaluationData, predictions: NuisancePredictions, moment_map: MomentMap
) -> DesignBuilder:
    rewards, quantiles = predictions.sample.rewards, None
    if rewards is not None and rewards.shape[1] == 2:
        standardised = (rewards - data.reward_mean) / data.reward_scale
        # The offset separates tied quantiles, so that rounding cannot move a score.
        offsets = 0.01 * ndtri(QUANTILE_LEVELS)[:, None]
        quantiles = np.quantile(standardised, QUANTILE_LEVELS, axis=0) + offsets
    # With known propensities and many rows, the prediction leaves the terms nothing to correct.
    is_redundant = (
        predictions.has_known_propensities and data.total_weight >= TUNING.large_row_count
    )
    return DesignBuilder(
        moment_map,
        None if is_redundant else predictions.learned_moments,
        fit_base_weights(data, predictions),
        data.reward_mean,
        data.reward_scale,
        rewards is not None,
        quantiles,
    )
