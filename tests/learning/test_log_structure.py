import numpy as np
import pandas as pd
import pytest
from scipy.optimize import approx_fprime

import balancing as bl
from balancing.learning.holdout import split_log
from balancing.learning.inputs import build_training_data
from balancing.learning.objective import Objective, TrainingData
from tests.learning.test_poem import TEST_CONTEXTS, compute_accuracy, generate_log
from tests.nuisance.test_availability import generate_masked_log
from tests.nuisance.test_loggers import generate_pooled_log


def generate_aggregated_log(is_binary=True):
    """Return 6,000 decisions, and the same in 8 rows. The best action is the segment's parity."""
    rng = np.random.default_rng(0)
    segments, actions = rng.integers(4, size=6000), rng.integers(2, size=6000)
    means = 0.2 + 0.2 * (actions == segments % 2)
    rewards = rng.binomial(1, means) if is_binary else rng.normal(means)
    frame = pd.DataFrame({"segment": segments.astype(str), "action": actions, "reward": rewards})
    groups = frame.groupby(["segment", "action"]).reward
    rows = groups.agg(["mean", "size"]).assign(variance=groups.var(ddof=0)).reset_index()
    expanded = bl.Log(frame[["segment"]], actions, rewards, np.full(6000, 0.5))
    columns = {"counts": rows["size"], "reward_variances": rows.variance}
    return expanded, bl.Log(rows[["segment"]], rows.action, rows["mean"], [0.5] * 8, **columns)


@pytest.mark.parametrize("normalised", [True, False])
def test_weighted_and_masked_gradients_match_finite_differences(normalised):
    rng = np.random.default_rng(0)
    actions = rng.integers(3, size=60)
    available = (rng.random((3, 60)) < 0.6) | (actions == np.arange(3)[:, None])
    columns = rng.normal(size=60), -2 * rng.random(60), available, rng.random(60), 1.0 + actions
    data = TrainingData(rng.normal(size=(60, 4)), actions, *columns)
    objective, parameters = Objective(normalised, 2.5, 0.7, 0.01), rng.normal(size=(3, 5)) / 2
    numeric = approx_fprime(parameters.ravel(), lambda x: objective(x.reshape(3, 5), data)[0], 1e-7)
    assert objective(parameters, data)[1].ravel() == pytest.approx(numeric, abs=1e-6)


@pytest.mark.parametrize("is_binary", [True, False])
@pytest.mark.parametrize("normalised", [True, False])
def test_counts_give_the_objective_of_the_expanded_log(normalised, is_binary):
    logs = generate_aggregated_log(is_binary)
    expanded, aggregated = (build_training_data(log, log.actions, normalised, 0) for log in logs)
    parameters = np.random.default_rng(0).normal(size=(2, expanded.features.shape[1] + 1))
    objective = Objective(normalised, 10, 3.0)
    assert aggregated.row_count == 16
    for actual, expected in zip(
        objective(parameters, aggregated), objective(parameters, expanded), strict=True
    ):
        assert actual == pytest.approx(expected, abs=1e-5)


def test_learn_splits_aggregated_rows_by_decisions():
    expanded, log = generate_aggregated_log()
    parts = split_log(log, 0.5, 0)[:2]
    assert [part.total_weight for part in parts] == pytest.approx([3000, 3000], abs=150)
    clicks = sum(part.block.row_weights @ part.rewards for part in parts)
    assert clicks == pytest.approx(expanded.rewards.sum())
    result = bl.learn(log).result
    assert result.supported
    assert result.value == pytest.approx(0.4, abs=0.03)


def test_learn_refuses_few_aggregated_rows_of_continuous_rewards():
    with pytest.raises(bl.InputError, match=r"counts .* 8 effective rows"):
        bl.learn(generate_aggregated_log(is_binary=False)[1])


def test_learn_holds_out_many_aggregated_rows_entirely():
    columns = {"counts": np.full(1500, 3), "reward_variances": np.full(1500, 0.1)}
    policy, _, held_out = bl.learn(bl.Log(*generate_log(), **columns))
    assert held_out.mean() == pytest.approx(0.5, abs=0.01)
    assert compute_accuracy(policy.predict_proba(TEST_CONTEXTS), TEST_CONTEXTS) > 0.8


def test_sample_weights_undo_downsampling_of_one_action():
    rng = np.random.default_rng(0)
    actions = rng.integers(2, size=8000)
    rewards = rng.binomial(1, np.where(actions, 0.1, 0.2))
    rates = np.where((actions == 1) & (rewards == 0), 0.1, 1)
    kept = rng.random(8000) < rates
    arguments = rng.normal(size=(kept.sum(), 1)), actions[kept], rewards[kept], [0.5] * kept.sum()
    policy = bl.NormPOEM().fit(*arguments, sample_weight=1 / rates[kept])
    assert policy.predict_proba(arguments[0])[:, 0].mean() > 0.8
    assert policy.s_hat_ == pytest.approx(1, abs=0.1)


def test_a_learned_policy_takes_only_available_actions():
    log = generate_masked_log()[0]
    policy, result, _ = bl.learn(log)
    assert result.supported
    assert result.gain.value > 0.15
    probabilities = policy.predict_proba(log.contexts, log.available)
    assert not probabilities[~log.available].any()
    reordered = pd.DataFrame(log.available).loc[:, [3, 1, 0, 2]]
    assert (policy.predict(log.contexts, reordered) == probabilities.argmax(axis=1)).all()
    with pytest.raises(bl.InputError, match="excludes every action"):
        policy.predict(log.contexts, np.zeros_like(log.available))


def test_minimize_learns_the_policy_of_the_negated_rewards():
    contexts, actions, rewards, propensities = generate_log()
    expected = bl.learn(bl.Log(contexts, actions, rewards, propensities)).policy
    policy = bl.learn(bl.Log(contexts, actions, -rewards, propensities), minimize=True).policy
    assert policy.parameters_ == pytest.approx(expected.parameters_)


def test_learners_use_the_mixture_of_the_loggers():
    log = generate_pooled_log("context_free")[0]
    mixture = np.array([0.65, 0.25, 0.1])[log.actions]
    data = build_training_data(log, log.actions, True, 0)
    assert np.abs(np.exp(data.log_propensities) - mixture).mean() < 0.015


def test_multilabel_actions_refuse_available():
    contexts, labels = np.eye(4), np.eye(4, 2)
    with pytest.raises(bl.InputError, match="available is not supported"):
        bl.NormPOEM().fit(contexts, labels, [0, 1, 0, 1], [0.5] * 4, available=labels)
