"""Chunk sizes, memory limits and a reused Gram matrix change no result."""

import numpy as np
import pytest

import balancing as bl
from balancing import _arrays
from balancing.data import policy
from balancing.estimators import design, regression
from balancing.experiments.nonlinear import NonlinearSimulator
from balancing.nuisance.default import predictions
from balancing.qp.moment_block import compute_gram


def summarise_evaluation(trial):
    result = bl.evaluate(trial.log(), trial.policy, bl.FCB(solver="newton"))
    return result.value, *result.interval, result.standard_error


@pytest.mark.parametrize("cluster_size", [1, 4])
def test_small_chunks_give_the_same_result(monkeypatch, cluster_size):
    trial = NonlinearSimulator(3, 4).sample_trial(600, cluster_size=cluster_size)
    expected = summarise_evaluation(trial)
    monkeypatch.setattr(_arrays, "CHUNK_ENTRIES", 100)
    monkeypatch.setattr(design, "MIN_TERM_ROWS", 70)
    monkeypatch.setattr(regression, "MIN_PRODUCT_ROWS", 70)
    monkeypatch.setattr(regression, "PANEL_COLUMNS", 3)
    assert summarise_evaluation(trial) == pytest.approx(expected, rel=1e-8)
    monkeypatch.setattr(predictions, "MAX_STORED_ENTRIES", 0)
    monkeypatch.setattr(predictions, "PREDICTED_ENTRIES", 500)
    assert summarise_evaluation(trial) == pytest.approx(expected, rel=1e-4)


def test_large_policy_is_neither_copied_nor_modified(monkeypatch):
    trial = NonlinearSimulator(3, 4).sample_trial(300)
    trial.policy.flags.writeable = False
    monkeypatch.setattr(policy, "MAX_COPIED_ENTRIES", 0)
    result = bl.evaluate(trial.log(), trial.policy)
    assert np.shares_memory(result.data.sample.policy, trial.policy)
    rounded = bl.evaluate(trial.log(), trial.policy.round(3))
    assert rounded.data.sample.policy.sum(axis=1) == pytest.approx(1, abs=1e-12)


@pytest.mark.parametrize("reward_model", ["auto", None])
def test_reused_gram_matrix_is_that_of_the_problem(reward_model):
    trial = NonlinearSimulator(3, 4).sample_trial(600)
    estimator = bl.FCB(reward_model=reward_model, solver="newton")
    result = bl.evaluate(trial.log(propensities=True), trial.policy, estimator)
    for solution in result.solutions.values():
        problem = solution.problem
        assert problem._gram == pytest.approx(compute_gram(problem.moments, 1 / problem.penalty))
        assert problem.with_ridge(1.0)._gram is None
