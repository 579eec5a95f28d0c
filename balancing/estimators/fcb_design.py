"""The default estimator's moments on a block."""

from dataclasses import dataclass

import numpy as np

from balancing._arrays import stack_columns
from balancing.data.encoded_block import EncodedBlock
from balancing.data.evaluation import MIN_TARGET_PROBABILITY, EvaluationData
from balancing.estimators.base_weights import BaseWeights, fit_base_weights
from balancing.estimators.design import ActionMatrix, DesignBlock, StandardisedMatrix
from balancing.estimators.layout import (
    POLICY,
    PREDICTION,
    MomentLayout,
    select_regressors,
)
from balancing.estimators.moments import MomentMap
from balancing.nuisance.base import LearnedMoments, NuisancePredictions, Predictions


@dataclass(frozen=True, eq=False)
class DesignBuilder:
    """Maps a block and its predictions to a `DesignBlock`."""

    moment_map: MomentMap
    learned_moments: LearnedMoments | None
    base: BaseWeights
    reward_mean: float
    reward_scale: float
    has_reward_model: bool

    def build_layout(self, data: EvaluationData) -> MomentLayout:
        learned = self.learned_moments
        term_count, unit_count = (learned.term_count, learned.unit_count) if learned else (0, 0)
        return MomentLayout(
            [*self.moment_map.names, *(f"(unit {index + 1})" for index in range(unit_count))],
            (POLICY, *[PREDICTION] * self.has_reward_model),
            select_regressors(np.append(self.moment_map.scales, np.full(unit_count, np.inf)), data),
            term_count,
            unit_count,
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
        common_moments = [self.moment_map.transform(block)]
        if self.learned_moments is not None:
            common_moments.append(self.learned_moments.compute_units(block))
        return DesignBlock(
            block,
            common_moments=stack_columns(common_moments),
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
    return DesignBuilder(
        moment_map,
        predictions.learned_moments,
        fit_base_weights(data, predictions),
        data.reward_mean,
        data.reward_scale,
        predictions.sample.rewards is not None,
    )
