"""The estimators of Zou et al. (2019) as published: raw moments, and no nuisance model."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np

from balancing._arrays import scale_rows
from balancing.data.encoded_block import EncodedBlock
from balancing.data.evaluation import EvaluationData
from balancing.errors import InputError
from balancing.estimators.balancer import Balancer
from balancing.estimators.design import ActionDesign, Design, DesignBlock, build_design
from balancing.estimators.layout import MomentLayout, select_regressors
from balancing.estimators.moments import MomentMap
from balancing.estimators.spec import BalancingSpec, ProblemArrays
from balancing.nuisance.base import NuisancePredictions, Predictions
from balancing.qp.constraints import Constraint
from balancing.qp.solvers.auto import SolverChoice


@dataclass(frozen=True, eq=False)
class CB(Balancer):
    """Context Balancing: each action's rows are balanced to the whole log (Eq. 4 and 5).

    Eq. 4 alone has no unique solution, so the penalty of Eq. 9 is added.

    Parameters
    ----------
    lam : float, default=1.0
        The penalty on the squared weights.
    constraints, solver, moments, random_state
        As for `FCB`. The contexts are not standardised.
    """

    lam: float = 1.0
    constraints: Sequence[Constraint] = ()
    solver: SolverChoice = "auto"
    moments: Any = "linear"
    random_state: int = 0
    standardised = False
    is_focused: ClassVar[bool] = False

    def build_design(
        self, data: EvaluationData, predictions: NuisancePredictions, moment_map: MomentMap
    ) -> Design:
        if not moment_map.names:
            raise InputError("contexts holds no values to balance. Name at least one context.")
        regressors = select_regressors(moment_map.scales, data)
        layout = MomentLayout(moment_map.names, (), regressors)
        build_block = partial(_build_design_block, moment_map, data.reward_mean, data.reward_scale)
        return build_design(data.blocks, predictions.blocks, layout, moment_map.scales, build_block)

    def build_spec(self, data: EvaluationData, design: Design, lam: float | None) -> BalancingSpec:
        target_sums = design.sums.target_sums
        if not self.is_focused:
            target_sums = np.broadcast_to(design.sums.common_sums, target_sums.shape)
        actions = np.flatnonzero(design.sums.decision_counts * data.target_shares).tolist()
        return BalancingSpec(
            lam=1.0 if lam is None else lam,
            targets={k: target_sums[k] / data.total_weight for k in actions},
            build_arrays=partial(_build_problem_arrays, self.is_focused, design.layout),
            names=design.layout.moment_names,
            min_penalties=np.ones(len(target_sums)) / design.sums.max_row_weight.values,
            regression_ridge=design.common_scales**2,
        )


class PaperFCB(CB):
    """Focused Context Balancing as in Eq. 8 and 9. `FCB.paper()` creates it."""

    is_focused = True

    @property
    def name(self) -> str:
        return "FCB.paper"


def _build_design_block(
    moment_map: MomentMap,
    reward_mean: float,
    reward_scale: float,
    block: EncodedBlock,
    _: Predictions,
) -> DesignBlock:
    return DesignBlock(
        block,
        common_moments=moment_map.transform(block),
        target_weights=block.masses,
        reward_scale=reward_scale,
        residuals=(block.rewards - reward_mean) / reward_scale,
        base_weights=block.apply_weights(block.select_logged(block.policy)),
    )


def _build_problem_arrays(
    is_focused: bool, layout: MomentLayout, action: int, group: ActionDesign
) -> ProblemArrays:
    moments, probabilities = group.matrix[:, : layout.moment_count], group.target_probabilities
    moments = scale_rows(moments, probabilities) if is_focused else moments
    penalty = None if group.row_weights is None else 1 / group.row_weights
    return ProblemArrays(moments, penalty, probabilities)
