"""The default reward model: a stack of four learners, weighted by non-negative least squares."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy.optimize import nnls

from balancing._arrays import Floats
from balancing.data.encoded_block import EncodedBlock
from balancing.data.evaluation import EvaluationData
from balancing.nuisance.base import ModelLoss
from balancing.nuisance.default.batch import Batch, TrainingSet
from balancing.nuisance.default.inputs import InputMap
from balancing.nuisance.default.network import Network
from balancing.nuisance.default.terms import regression
from balancing.nuisance.default.terms.regression import TermFeatures, TermRegression
from balancing.nuisance.default.tuning import MODEL_TUNING as TUNING

ACTION_TERMS = "action terms"
MIN_PARALLEL_ENTRIES = 200_000
MAX_THREADS = 4


class Learner(Protocol):
    def predict(self, batch: Batch) -> Floats:
        """Return an (n, K) matrix."""


@dataclass(frozen=True, eq=False)
class _ActionTermLearner:
    regressions: dict[int, TermRegression]
    fallback: Learner  # for actions with too few rows

    def predict(self, batch: Batch) -> Floats:
        predictions = np.empty((len(batch.compressed), batch.action_count), np.float32)
        if len(self.regressions) < batch.action_count:
            predictions[:] = self.fallback.predict(batch)
        for action, model in self.regressions.items():
            predictions[:, action] = model.predict(batch)
        return predictions


@dataclass(frozen=True, eq=False)
class TermMoments:
    """Each action's selected terms, standardised and scaled by their learner's stacking share."""

    input_map: InputMap
    features: dict[int, tuple[TermFeatures, Floats, Floats]]  # with their means and factors

    @property
    def moment_count(self) -> int:
        return max((len(features.terms) for features, _, _ in self.features.values()), default=0)

    def build_inputs(self, block: EncodedBlock) -> Floats:
        return self.input_map.build_columns(block)

    def compute_moments(self, inputs: Floats, action: int) -> Floats:
        if action not in self.features:
            return np.empty((0, inputs.shape[1]))
        features, means, factors = self.features[action]
        values = features.transform(inputs)
        values -= means
        values *= factors
        return values


@dataclass(frozen=True, eq=False)
class RewardStack:
    input_map: InputMap
    learners: list[tuple[float, Learner]]  # with their stacking weights
    losses: list[ModelLoss]
    learned_moments: TermMoments | None

    def predict_standardised(self, block: EncodedBlock) -> Floats:
        return self.input_map.predict_matrix(self._predict_batch, block)

    def _predict_batch(self, batch: Batch) -> Floats:
        predictions = np.zeros((len(batch.compressed), batch.action_count), np.float32)
        for weight, learner in self.learners:
            predictions += weight * learner.predict(batch)
        return predictions


def create_thread_pool(training: TrainingSet) -> ThreadPoolExecutor:
    # NumPy releases the interpreter's lock, but on small arrays too briefly for threads to gain.
    is_parallel = training.columns.size >= MIN_PARALLEL_ENTRIES
    return ThreadPoolExecutor(min(os.process_cpu_count() or 1, MAX_THREADS) if is_parallel else 1)


def fit_reward_stack(
    data: EvaluationData,
    input_map: InputMap,
    training: TrainingSet,
    rewards: Floats,
    reward_variance: float,
    fit_ridge: Callable[[], Learner],
    fit_network: Callable[[], Network],
    fit_action_terms: Callable[[], dict[int, TermRegression]],
) -> RewardStack:
    """`rewards` is standardised, and `reward_variance` gives the losses their unit."""
    with create_thread_pool(training) as pool:
        network = pool.submit(fit_network)
        ridge = pool.submit(fit_ridge)
        pooled_terms = pool.submit(regression.fit_pooled_terms, training, rewards)
        action_terms = fit_action_terms()
    pooled = pooled_terms.result()
    learners: dict[str, Learner] = {
        "ridge": ridge.result(),
        "network": network.result(),
        "pooled terms": pooled,
    }
    if action_terms:
        learners[ACTION_TERMS] = _ActionTermLearner(action_terms, pooled)
    rows = regression.subsample_indices(len(rewards), TUNING.stacking_rows)
    held_out, actions = np.empty((len(rows), len(learners))), training.actions[rows]
    for indices, batch in input_map.iterate_batches(data.sample.take(rows)):
        logged = np.arange(len(indices)), actions[indices]
        held_out[indices] = np.column_stack([m.predict(batch)[logged] for m in learners.values()])
    min_gain = TUNING.min_learner_gain * (data.row_count >= TUNING.pruning_row_count)
    weights = dict(
        zip(learners, _fit_stacking_weights(held_out, rewards[rows], min_gain), strict=True)
    )
    errors = np.mean((held_out - rewards[rows, None]) ** 2, axis=0) * reward_variance
    share = weights.get(ACTION_TERMS, 0.0) / max(sum(weights.values()), 1.0)
    return RewardStack(
        input_map,
        [(weights[name], learner) for name, learner in learners.items() if weights[name]],
        [ModelLoss("reward", n, e, weights[n]) for n, e in zip(learners, errors, strict=True)],
        _build_term_moments(input_map, training, action_terms, share) if share else None,
    )


def _fit_stacking_weights(held_out: Floats, rewards: Floats, min_gain: float) -> list[float]:
    """Fit non-negative weights, without the learners that reduce the loss by under `min_gain`."""
    weights, norm = nnls(held_out, rewards)
    for index in np.argsort(weights)[:-1] if min_gain else ():
        is_kept = (weights > 0) & (np.arange(len(weights)) != index)
        pruned, pruned_norm = nnls(held_out * is_kept, rewards)
        if pruned_norm**2 <= (1 + min_gain) * norm**2:
            weights = pruned
    return weights.tolist()


def _build_term_moments(
    input_map: InputMap, training: TrainingSet, models: dict[int, TermRegression], share: float
) -> TermMoments:
    rows = regression.subsample_indices(len(training.actions), TUNING.max_selection_rows)
    columns, moments = training.columns.take(rows, 1), {}
    limit = min(TUNING.max_terms, int(np.sqrt(TUNING.term_gram_entries / training.action_count)))
    for action, model in models.items():
        values = model.features.transform(columns)
        means, scales = values.mean(axis=1, keepdims=True), values.std(axis=1, keepdims=True)
        importance = np.abs(model.coefficients).mean(axis=0) * scales[:, 0]
        mask = (np.argsort(np.argsort(-importance, kind="stable")) < limit) & (importance > 0)
        features = model.features.select(mask), means[mask], share / scales[mask]
        moments[int(input_map.action_order[action])] = features
    return TermMoments(input_map, moments)
