"""The shared reward model: a product regression, then two learners of its held-out residuals.

The first is the default stack, on rows that pair a context with an action's features. The second
gives each action a shrunk intercept and slopes, for what its features do not explain.
"""

from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from balancing._arrays import Floats, Integers
from balancing._formulas import fit_logit, solve_ridge
from balancing.data.encoded_block import EncodedBlock
from balancing.data.evaluation import EvaluationData, prepare_evaluation_data
from balancing.data.log import Log
from balancing.nuisance.base import ModelLoss
from balancing.nuisance.default.models import ContextModels
from balancing.nuisance.default.stack import RewardStack
from balancing.nuisance.default.tuning import MODEL_TUNING
from balancing.nuisance.pooled.products import BATCH_ROWS, ProductLayout, crossfit_products
from balancing.nuisance.pooled.tuning import POOLED_TUNING as TUNING

PAIR_BATCH_ROWS = 65_536


@dataclass(frozen=True, eq=False)
class PooledRewardModel:
    """Predicts a column for each of `PooledActions`. Its parts fit standardised rewards."""

    layout: ProductLayout
    coefficients: Floats  # (folds, regressors)
    random_state: int
    reward_mean: float = 0.0
    reward_scale: float = 1.0
    reward_range: tuple[float, float] = (-np.inf, np.inf)
    link: LogisticLink | None = None
    pair_model: RewardStack | None = None
    pair_scale: float = 1.0
    effects: Floats | None = None  # (folds, actions, leading context columns)
    losses: tuple[ModelLoss, ...] = ()
    learned_moments = None

    def assign_folds(self, block: EncodedBlock) -> Integers:
        return block.assign_folds(len(self.coefficients), self.random_state)

    def predict_rewards(self, block: EncodedBlock) -> Floats:
        rewards, folds = np.empty(block.full_policy.shape), self.assign_folds(block)
        for fold in range(len(self.coefficients)):
            indices = np.flatnonzero(folds == fold)
            for start in range(0, len(indices), BATCH_ROWS):
                rows = indices[start : start + BATCH_ROWS]
                rewards[rows] = self._predict_fold(block.take(rows), fold)
        return (self.reward_mean + self.reward_scale * rewards).clip(*self.reward_range)

    def _predict_fold(self, block: EncodedBlock, fold: int) -> Floats:
        scores = self.layout.compute_scores(block, self.coefficients[fold])
        if self.link is not None:
            scores = self.link.transform_scores(scores)
        if self.pair_model is not None:
            is_used = block.full_policy > 0  # no estimator reads the other entries
            is_used[np.arange(len(block)), block.actions] = True
            contexts, pairs = self.layout.basis.transform_contexts(block), np.argwhere(is_used)
            for start in range(0, len(pairs), PAIR_BATCH_ROWS):
                rows, actions = pairs[start : start + PAIR_BATCH_ROWS].T
                inputs = _build_pairs(
                    self.layout, block, contexts, rows, actions, scores[rows, actions]
                )
                scores[rows, actions] += (
                    self.pair_scale * self.pair_model.predict_standardised(inputs)[:, 0]
                )
        if self.effects is not None:
            contexts = self.layout.build_context_columns(block)[:, : self.effects.shape[2]]
            scores += contexts @ self.effects[fold].T
        return scores


def _build_pairs(
    layout: ProductLayout,
    block: EncodedBlock,
    contexts: Floats,
    rows: Integers,
    actions: Integers,
    scores: Floats,
) -> EncodedBlock:
    """Return a block of one action, whose features are the context, the action's and the score."""
    columns = contexts[rows, : TUNING.max_pair_contexts], layout.basis.action_components[actions]
    features = np.column_stack([*columns, scores])
    return EncodedBlock(
        contexts=features,
        features=features,
        actions=np.zeros(len(rows), int),
        rewards=block.rewards[rows],
        propensities=None,
        clusters=None if block.clusters is None else block.clusters[rows],
        row_ids=block.row_ids[rows],
        unit_ids=block.unit_ids[rows],
        policy=np.ones((len(rows), 1)),
        cluster_ids=block.cluster_ids,
    )


def fit_pooled_reward_model(
    data: EvaluationData, layout: ProductLayout, random_state: int
) -> PooledRewardModel:
    sample = data.sample
    rewards = (sample.rewards - data.reward_mean) / data.reward_scale
    fold_count = MODEL_TUNING.fold_count  # the default stack has the same folds
    folds = sample.assign_folds(fold_count, random_state)
    coefficients = crossfit_products(layout, sample, rewards, folds, fold_count)
    model = PooledRewardModel(layout, coefficients, random_state)
    scores = sample.select_logged(model.predict_rewards(sample))
    if (link := fit_logistic_link(scores, rewards)) is not None:
        model, scores = replace(model, link=link), link.transform_scores(scores)
    stages = {"products": rewards - scores}
    pair_model, residuals = _fit_pair_model(data, model, scores, stages["products"])
    stages["products and pairs"] = residuals
    contexts = layout.build_context_columns(sample)[:, : 1 + TUNING.max_effect_contexts]
    shape = fold_count, len(layout.action_columns)
    effects = _crossfit_effects(contexts, sample.actions, residuals, folds, shape)
    statistics = data.reward_statistics
    return replace(
        model,
        reward_mean=data.reward_mean,
        reward_scale=data.reward_scale,
        reward_range=(float(statistics.minimum), float(statistics.maximum)),
        pair_model=pair_model,
        pair_scale=float(stages["products"].std()),
        effects=effects,
        losses=tuple(
            ModelLoss("reward", name, float(np.mean(errors**2)) * data.reward_scale**2)
            for name, errors in stages.items()
        ),
    )


def _fit_pair_model(
    data: EvaluationData, model: PooledRewardModel, scores: Floats, residuals: Floats
) -> tuple[RewardStack | None, Floats]:
    """Return the default stack on pairs, if it predicts `residuals`, and what it leaves of them."""
    sample = data.sample
    pair_count = np.count_nonzero(sample.full_policy) * data.row_count / len(sample)
    if pair_count > TUNING.max_pair_count:
        return None, residuals
    contexts, rows = model.layout.basis.transform_contexts(sample), np.arange(len(sample))
    pairs = _build_pairs(model.layout, sample, contexts, rows, sample.actions, scores)
    pairs = replace(pairs, rewards=residuals)
    pair_data = prepare_evaluation_data(Log(scores[:, None], pairs.actions, residuals), "uniform")
    training = replace(pair_data, sample=pairs.take(slice(MODEL_TUNING.stacking_rows)))
    stack = ContextModels(training, True, False, model.random_state).reward_stack
    remaining = residuals - pair_data.reward_scale * stack.predict_standardised(pairs)[:, 0]
    gain = residuals @ residuals - remaining @ remaining
    return (
        (stack, remaining) if gain > TUNING.min_pair_gain * residuals.var() else (None, residuals)
    )


def _crossfit_effects(
    contexts: Floats, actions: Integers, residuals: Floats, folds: Integers, shape: tuple[int, int]
) -> Floats:
    """Fit a ridge regression for each (fold, action). Held-out error selects its two penalties."""
    columns, cells = np.column_stack([contexts, residuals]).T, folds * shape[1] + actions
    sums = [np.bincount(cells, a * b, shape[0] * shape[1]) for a in columns for b in columns]
    held_out = np.transpose(sums).reshape(*shape, len(columns), len(columns))
    training = held_out.sum(axis=0) - held_out

    def fit_effects(penalties: tuple[float, float]) -> Floats:
        ridge = np.repeat(penalties, [1, contexts.shape[1] - 1])
        return solve_ridge(training[..., :-1, :-1], training[..., :-1, -1], ridge)

    def compute_error(penalties: tuple[float, float]) -> float:
        fits = np.einsum("ij,ij->i", contexts, fit_effects(penalties)[folds, actions])
        return float(np.sum((residuals - fits) ** 2))

    grid = TUNING.effect_penalties
    intercept = min(product(grid, grid[-1:]), key=compute_error)[0]
    return fit_effects(min(product([intercept], grid), key=compute_error))


class LogisticLink(NamedTuple):
    intercept: float
    slope: float
    low: float
    high: float

    def transform_scores(self, scores: Floats) -> Floats:
        return self.low + (self.high - self.low) * expit(self.intercept + self.slope * scores)


def fit_logistic_link(scores: Floats, rewards: Floats) -> LogisticLink | None:
    """Return the link of held-out `scores`, if `rewards` is binary and the link fits it better."""
    values = np.unique(rewards)
    if len(values) != 2:
        return None
    link = LogisticLink(*fit_logit(scores[:, None], rewards == values[1]), *values)
    errors = [np.sum((rewards - fits) ** 2) for fits in (link.transform_scores(scores), scores)]
    return link if link.slope > 0 and errors[0] < errors[1] else None
