"""The default models. Each is fitted on first use, and they share their parts."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from threadpoolctl import ThreadpoolController

from balancing._arrays import Floats, Integers
from balancing.data.encoded_block import EncodedBlock
from balancing.data.evaluation import EvaluationData
from balancing.nuisance.base import ModelLoss, PropensitySample
from balancing.nuisance.default.batch import TrainingSet
from balancing.nuisance.default.gate import crossfit_gated_logistic
from balancing.nuisance.default.inputs import InputMap, fit_input_map, select_main_actions
from balancing.nuisance.default.network import Network, train_network
from balancing.nuisance.default.predictions import (
    DefaultPropensityModel,
    DefaultRewardModel,
    PolicyRegression,
    StoredPredictions,
    fit_policy_regression,
)
from balancing.nuisance.default.propensity import PropensityBlend
from balancing.nuisance.default.ridge import RidgeLearner, fit_ridge_learner
from balancing.nuisance.default.stack import (
    RewardStack,
    create_thread_pool,
    fit_reward_stack,
)
from balancing.nuisance.default.terms.logistic import TermLogistic, fit_term_logistic
from balancing.nuisance.default.terms.regression import (
    TermLearner,
    fit_term_learner,
    subsample_indices,
)
from balancing.nuisance.default.terms.thresholds import Thresholds, find_thresholds
from balancing.nuisance.default.tuning import MODEL_TUNING as TUNING
from balancing.nuisance.precomputed import fit_marginal_propensities

# BLAS threads only slow matrices of this size. Finding the libraries takes milliseconds, so it is
# done once, after the imports above have loaded them.
THREAD_POOLS = ThreadpoolController()


@dataclass(frozen=True, eq=False)
class DefaultModels:
    """The models for the target policy of `data`."""

    data: EvaluationData
    cached_models: ContextModels

    @cached_property
    def context_models(self) -> ContextModels:
        """The cached models, unless π alone predicts the reward better than the contexts do.

        Such a policy, a classifier for example, gets models of its residuals from π.
        """
        models = self.cached_models
        policy_regression = fit_policy_regression(self.data.sample, models.rewards)
        is_strong = (
            models.uses_rewards
            and policy_regression.loss < (1 - TUNING.min_policy_r_squared) * models.rewards.var()
        )
        if not is_strong or policy_regression.loss >= models.ridge_loss:
            return models
        return ContextModels(
            self.data, True, models.uses_propensities, models.random_state, policy_regression
        )

    @cached_property
    def reward_model(self) -> DefaultRewardModel:
        data, models = self.data, self.context_models
        statistics, losses = data.reward_statistics, models.reward_stack.losses
        if (line := models.policy_regression) is not None:
            losses = [ModelLoss("reward", "policy line", line.loss * data.reward_scale**2), *losses]
        return DefaultRewardModel(
            models.stored_rewards,
            line,
            data.reward_mean,
            data.reward_scale,
            (float(statistics.minimum), float(statistics.maximum)),
            losses,
            models.reward_stack.learned_moments,
        )

    @cached_property
    def propensity_model(self) -> DefaultPropensityModel:
        stored = self.context_models.stored_propensities
        return DefaultPropensityModel(stored, fit_marginal_propensities(self.data))

    @cached_property
    def propensity_sample(self) -> PropensitySample:
        data, models = self.data, self.context_models
        actions = (
            np.arange(2)
            if len(data.action_space) == 2
            else select_main_actions(data, data.target_shares)
        )
        actions = actions[data.target_shares[actions] > 0]
        columns = [models.get_overlap_scores(action) for action in actions.tolist()]
        rows = models.overlap_rows[0]
        return PropensitySample(rows, actions, np.reshape(columns, (len(actions), len(rows))).T)


@dataclass(frozen=True, eq=False)
class ContextModels:
    """The learners of the contexts. They read the target policy only with a `policy_regression`."""

    data: EvaluationData
    uses_rewards: bool  # if not, nothing here depends on the rewards
    uses_propensities: bool
    random_state: int
    policy_regression: PolicyRegression | None = None
    _term_propensities: dict[int, TermLogistic] = field(default_factory=dict)  # by action
    _overlap_scores: dict[int, Floats] = field(default_factory=dict)

    @cached_property
    def reward_stack(self) -> RewardStack:
        _ = self._thresholds  # before the threads start, so that the terms are fitted once
        with THREAD_POOLS.limit(limits=1):
            return fit_reward_stack(
                self.data,
                *self._inputs,
                self.rewards,
                self.data.reward_scale**2
                * (1.0 if self.policy_regression is None else self.policy_regression.loss),
                lambda: self._ridge,
                lambda: self._networks[0],
                lambda: self._terms,
            )

    @cached_property
    def _ridge(self) -> RidgeLearner:
        with THREAD_POOLS.limit(limits=1):
            return fit_ridge_learner(self._inputs[1], self.rewards)

    @cached_property
    def ridge_loss(self) -> float:
        return self._ridge.compute_loss(self._inputs[1], self.rewards)

    @cached_property
    def stored_rewards(self) -> StoredPredictions:
        return StoredPredictions(self.reward_stack.predict_standardised, not self.data.log.lazy)

    @cached_property
    def stored_propensities(self) -> StoredPredictions:
        actions = select_main_actions(self.data, self.data.logged_shares).tolist()
        blend = PropensityBlend(
            self._inputs[0], self._networks[1], list(map(self._get_term_propensity, actions))
        )
        return StoredPredictions(blend.predict_matrix, not self.data.log.lazy)

    @cached_property
    def overlap_rows(self) -> tuple[Integers, EncodedBlock, Floats]:
        """The rows that the overlap check reads: their indices, their block and their inputs."""
        rows = subsample_indices(len(self.data.sample), TUNING.stacking_rows)
        block = self.data.sample.take(rows)
        return rows, block, self._inputs[1].columns.take(rows, 1)

    def get_overlap_scores(self, action: int) -> Floats:
        """Return the action's propensities on `overlap_rows`, from the terms or from a gate.

        The network blurs the edge of a region without overlap, so it is not a candidate.
        """
        if action not in self._overlap_scores:
            with THREAD_POOLS.limit(limits=1):
                self._overlap_scores[action] = self._fit_overlap_scores(action)
        return self._overlap_scores[action]

    def _fit_overlap_scores(self, action: int) -> Floats:
        (rows, block, columns), (input_map, training) = self.overlap_rows, self._inputs
        modelled = int(input_map.action_order[0]) if block.action_count == 2 else action
        scores = self._get_term_propensity(modelled).predict_held_out(columns, training.folds[rows])
        scores = scores if modelled == action else 1 - scores
        if block.available is not None:
            scores[block.available.sum(axis=1) == 1] = 1
        eligible = block.select_eligible(action)
        if (is_logged := block.actions[eligible] == action).size:
            halves = block.assign_folds(2, self.random_state)[eligible]
            candidates = (
                scores[eligible],
                crossfit_gated_logistic(columns[:, eligible], is_logged, halves),
            )
            losses = [-np.log(np.where(is_logged, p, 1 - p) + 1e-4).sum() for p in candidates]
            scores[eligible] = candidates[np.argmin(losses)]
        return scores

    def _get_term_propensity(self, action: int) -> TermLogistic:
        if action not in self._term_propensities:
            input_map, training = self._inputs
            index = int(np.argsort(input_map.action_order)[action])
            with THREAD_POOLS.limit(limits=1):
                self._term_propensities[action] = fit_term_logistic(training, index)
        return self._term_propensities[action]

    @cached_property
    def rewards(self) -> Floats:
        """The learners' target, at unit variance."""
        if self.policy_regression is not None:
            return self.policy_regression.residuals / self.policy_regression.loss**0.5
        # Rounding to float32 also makes the fits invariant to the rewards' origin and unit.
        rewards = (self.data.sample.rewards - self.data.reward_mean) / self.data.reward_scale
        return (rewards * self.uses_rewards).astype(np.float32)

    @property
    def training_set(self) -> TrainingSet:
        return self._inputs[1]

    @cached_property
    def _inputs(self) -> tuple[InputMap, TrainingSet]:
        rewards = self.rewards if self.uses_rewards else None
        return fit_input_map(
            self.data, rewards, self.random_state, self.policy_regression is not None
        )

    @cached_property
    def _networks(self) -> tuple[Network, Network]:
        training, rng = self._inputs[1], np.random.default_rng(self.random_state)
        with THREAD_POOLS.limit(limits=1):
            return train_network(
                training,
                self._thresholds,
                self.rewards,
                self.uses_propensities,
                rng,
                self.data.row_count,
            )

    @cached_property
    def _thresholds(self) -> Thresholds:
        """With propensities from elsewhere, a blurred jump adds no bias, so none is sought."""
        return find_thresholds(
            [self._terms.pooled, *self._terms.by_action.values()] if self.uses_propensities else ()
        )

    @cached_property
    def _terms(self) -> TermLearner:
        with THREAD_POOLS.limit(limits=1), create_thread_pool(self._inputs[1]) as pool:
            return fit_term_learner(self._inputs[1], self.rewards, pool)
