"""The shared models of one evaluation, each fitted on first use."""

from dataclasses import dataclass
from functools import cached_property

from threadpoolctl import threadpool_limits

from balancing.data.evaluation import EvaluationData
from balancing.nuisance.pooled.basis import fit_pooled_basis
from balancing.nuisance.pooled.products import ProductLayout, build_product_layout
from balancing.nuisance.pooled.propensity import PooledPropensityModel, fit_pooled_propensity_model
from balancing.nuisance.pooled.reward import PooledRewardModel, fit_pooled_reward_model


@dataclass(frozen=True, eq=False)
class PooledModels:
    """The counterpart of `DefaultModels` for data with `pooled_actions`."""

    data: EvaluationData
    random_state: int
    propensity_sample = None  # no single action has enough rows to show an empty region

    @cached_property
    def reward_model(self) -> PooledRewardModel:
        with threadpool_limits(1):
            return fit_pooled_reward_model(self.data, self._layout, self.random_state)

    @cached_property
    def propensity_model(self) -> PooledPropensityModel:
        with threadpool_limits(1):
            return fit_pooled_propensity_model(self.data, self._layout)

    @cached_property
    def _layout(self) -> ProductLayout:
        return build_product_layout(fit_pooled_basis(self.data))
