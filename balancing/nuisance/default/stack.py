"""The default reward model: a stack of four learners, weighted by non-negative least squares."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
from scipy.optimize import nnls

from balancing._arrays import Floats
from balancing.data.encoded_block import EncodedBlock
from balancing.data.evaluation import EvaluationData
from balancing.nuisance.base import ModelLoss
from balancing.nuisance.default.batch import Batch, TrainingSet
from balancing.nuisance.default.inputs import InputMap
from balancing.nuisance.default.moments import StackMoments, build_stack_moments
from balancing.nuisance.default.network import Network
from balancing.nuisance.default.terms import regression
from balancing.nuisance.default.terms.regression import TermLearner
from balancing.nuisance.default.tuning import MODEL_TUNING as TUNING

ACTION_TERMS = "action terms"
MIN_PARALLEL_ENTRIES = 200_000
MAX_THREADS = 4


class Learner(Protocol):
    def predict(self, batch: Batch) -> Floats:
        """Return an (n, K) matrix."""


@dataclass(frozen=True, eq=False)
class RewardStack:
    input_map: InputMap
    learners: list[tuple[float, Learner]]  # with their stacking weights
    losses: list[ModelLoss]
    learned_moments: StackMoments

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
    fit_terms: Callable[[], TermLearner],
) -> RewardStack:
    """`rewards` is standardised, and `reward_variance` gives the losses their unit."""
    with create_thread_pool(training) as pool:
        network = pool.submit(fit_network)
        ridge = pool.submit(fit_ridge)
        terms = fit_terms()
    action_terms = terms.by_action
    learners: dict[str, Learner] = {
        "ridge": ridge.result(),
        "network": network.result(),
        "pooled terms": replace(terms, by_action={}),
    }
    if action_terms:
        learners[ACTION_TERMS] = terms
    rows = regression.subsample_indices(len(rewards), TUNING.stacking_rows)
    held_out, actions = np.empty((len(rows), len(learners))), training.actions[rows]
    for indices, batch in input_map.iterate_batches(data.sample.take(rows)):
        logged = np.arange(len(indices)), actions[indices]
        held_out[indices] = np.column_stack([m.predict(batch)[logged] for m in learners.values()])
    coefficients, norm = _fit_stacking_weights(held_out, rewards[rows])
    weights = dict(zip(learners, coefficients.tolist(), strict=True))
    errors = np.mean((held_out - rewards[rows, None]) ** 2, axis=0) * reward_variance
    total = max(float(coefficients.sum()), 1.0)
    explained = max(float(np.mean(rewards[rows] ** 2)) - norm**2 / len(rows), 0.0)
    moments = build_stack_moments(
        input_map,
        training,
        action_terms,
        weights.get(ACTION_TERMS, 0.0) / total,
        network.result(),
        weights["network"] / total * explained**0.5,
    )
    return RewardStack(
        input_map,
        [(weights[name], learner) for name, learner in learners.items() if weights[name]],
        [ModelLoss("reward", n, e, weights[n]) for n, e in zip(learners, errors, strict=True)],
        moments,
    )


def _fit_stacking_weights(held_out: Floats, rewards: Floats) -> tuple[Floats, float]:
    """Return non-negative weights and the residuals' norm, without the learners of small gain."""
    weights, norm = nnls(held_out, rewards)
    limit = (1 + TUNING.min_learner_gain) ** 0.5 * norm
    for index in np.argsort(weights)[:-1]:
        is_kept = (weights > 0) & (np.arange(len(weights)) != index)
        if (pruned := nnls(held_out * is_kept, rewards))[1] < limit:
            weights, norm = pruned
    return weights, norm
