"""Learners as scikit-learn estimators, and cross-fitted evaluation."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from scipy import sparse
from scipy.special import softmax
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.tree import DecisionTreeRegressor

import balancing as bl
from tests.learning.logs import build_log, get_contexts, make_frame, make_noise_arrays

FRAME = make_frame()
CONTEXTS, OUTCOMES = get_contexts(FRAME), FRAME[["action", "reward", "propensity"]]


def test_score_estimates_the_true_value_net_of_costs():
    tree, rows = bl.PolicyTree(costs={"email": 0.3}).fit(CONTEXTS, OUTCOMES), make_frame(20_000, 1)
    effects = np.where(rows["age"] > 40, 1, -1) - 3 * (rows["zone"] == "007") - 0.3
    expected = np.mean(effects * (tree.predict(rows) == "email"))
    assert tree.score(get_contexts(rows), rows[OUTCOMES.columns]) == pytest.approx(
        expected, abs=0.03
    )
    with pytest.warns(UserWarning, match="training rows"):
        tree.score(CONTEXTS, OUTCOMES)


def test_score_of_label_sets_estimates_the_true_value():
    rng = np.random.default_rng(0)
    contexts, actions = rng.normal(size=(8000, 2)), rng.integers(2, size=(8000, 2))
    arrays = contexts, actions, (actions == (contexts > 0)).sum(axis=1), np.full(8000, 0.25)
    policy = bl.NormPOEM().fit(*(column[:200] for column in arrays))
    marginals = policy.predict_proba(contexts)
    expected = np.where(contexts > 0, marginals, 1 - marginals).sum(axis=1).mean()
    assert policy.score(*(column[200:] for column in arrays)) == pytest.approx(expected, abs=0.05)


def test_grid_search_agrees_between_a_table_and_routed_metadata():
    search = GridSearchCV(bl.NormPOEM(1.5, 10), {"l2": [1e3, 1e-5]}, cv=2, error_score="raise")
    expected = search.fit(CONTEXTS, OUTCOMES).cv_results_["mean_test_score"]
    assert search.best_params_ == {"l2": 1e-5}
    metadata = {"rewards": FRAME["reward"], "propensities": FRAME["propensity"]}
    with sklearn.config_context(enable_metadata_routing=True):
        search.fit(CONTEXTS, FRAME["action"], **metadata)
        scores = cross_val_score(
            bl.NormPOEM(1.5, 10), CONTEXTS, FRAME["action"], cv=2, params=metadata
        )
    assert search.cv_results_["mean_test_score"] == pytest.approx(expected)
    assert scores.mean() == pytest.approx(expected[1])
    with pytest.raises(bl.InputError, match="enable_metadata_routing"):
        search.fit(CONTEXTS, FRAME["action"], **metadata)
    with pytest.raises(bl.InputError, match="'clicks'"):
        bl.NormPOEM().fit(CONTEXTS, OUTCOMES.rename(columns={"reward": "clicks"}))


def test_coefficients_reproduce_the_probabilities_in_the_users_units():
    policy, rows = bl.NormPOEM().fit(CONTEXTS, OUTCOMES), CONTEXTS.dropna()
    features = pd.get_dummies(rows, prefix_sep="=", dtype=float).assign(**{"spend=(missing)": 0})
    scores = features @ policy.coef_.T + policy.intercept_
    assert policy.feature_names_in_.tolist() == ["age", "spend", "zone"]
    assert softmax(scores, axis=1) == pytest.approx(policy.predict_proba(rows))


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_wide_contexts_give_one_policy_whether_dense_or_sparse(convert):
    contexts = np.random.default_rng(0).poisson(0.2, (600, 250))
    policy = bl.NormPOEM(1.5, 10, max_iter=3).fit(convert(contexts), OUTCOMES)
    expected = softmax(contexts @ policy.coef_.T + policy.intercept_, axis=1)
    assert policy.predict_proba(contexts) == pytest.approx(expected)
    assert policy.predict_proba(sparse.csr_array(contexts)) == pytest.approx(expected)


@pytest.mark.parametrize(("count", "rare_reward"), [(3, 4), (20, 4), (40, 9)])
def test_rare_action_is_taken_only_if_it_is_better(count, rare_reward):
    for seed in range(3):
        contexts, actions, noise, _ = make_noise_arrays(seed, 2000)
        actions[:count] = 2
        rewards = np.array([5, 6, rare_reward])[actions] + 2 * contexts[:, 0] + noise
        propensities = np.where(actions == 2, count, 1000 - count / 2) / 2000
        policy = bl.NormPOEM().fit(contexts, actions, rewards, propensities)
        assert np.mean(policy.predict(contexts) == 2) == pytest.approx(
            int(rare_reward > 6), abs=0.25
        )
    assert policy.predict(contexts[:1], [[0, 0, 1]]) == [2]


def fit_uplift_model(log):
    first, second = (
        DecisionTreeRegressor(random_state=0).fit(log.contexts[mask], log.rewards[mask])
        for mask in (log.actions == 0, log.actions == 1)
    )
    return lambda contexts: (second.predict(contexts) > first.predict(contexts)).astype(int)


def test_overfitted_function_shows_no_gain_on_noise():
    log = bl.Log(*make_noise_arrays(0))
    assert bl.evaluate(log, fit_uplift_model(log), bl.IPS()).gain.interval[0] > 0.2
    low, high = bl.evaluate_learner(log, fit_uplift_model).gain.interval
    assert low < 0 < high


def test_each_cluster_is_scored_by_a_fit_that_excludes_it():
    _, actions, rewards, propensities = make_noise_arrays(0)
    clusters = np.arange(600) // 6

    def mark_training_rows(training):
        return np.isin(clusters, training.contexts[:, 0]).astype(int)

    log = bl.Log(clusters, actions, rewards, propensities, clusters)
    result = bl.evaluate_learner(log, mark_training_rows, 3, bl.IPS())
    expected = bl.evaluate(log, "always:0", bl.IPS())
    assert result.value == pytest.approx(expected.value)


def test_unstable_policies_double_the_variance_of_the_gain():
    log, rng = bl.Log(*make_noise_arrays(0)), np.random.default_rng(1)
    result = bl.evaluate_learner(log, lambda _: rng.integers(2, size=600), 5, bl.IPS())
    fixed = bl.evaluate(log, result.data.policy, bl.IPS())
    assert result.gain.standard_error == pytest.approx(2**0.5 * fixed.gain.standard_error)


def test_costs_of_a_tree_are_subtracted_once():
    log, tree = build_log(FRAME), bl.PolicyTree(costs={"email": 0.3})
    policy, result, held_out = bl.learn(log, tree)
    expected = bl.evaluate(log.take(held_out), policy, costs={"email": 0.3})
    assert result.value == pytest.approx(expected.value)
    result = bl.evaluate_learner(log, tree, 2, bl.IPS())
    assert result.supported
    expected = bl.evaluate(log, result.data.policy, bl.IPS(), costs={"email": 0.3})
    assert result.value == pytest.approx(expected.value)
    with pytest.raises(bl.InputError, match="only once"):
        bl.learn(log, tree, costs={"email": 1})


def test_function_that_ignores_its_training_log_is_unsupported():
    log = build_log(FRAME)
    policy = bl.NormPOEM().fit_log(log)
    assert not bl.evaluate_learner(log, lambda _: policy, 2, bl.IPS()).supported


@pytest.mark.parametrize(
    ("columns", "arguments", "message"),
    [
        ({}, [bl.NormPOEM], "Pass an instance"),
        ({}, [bl.NormPOEM(), 1], "folds"),
        ({}, [lambda log: None], "fold 1 of 5.*returned None"),
        ({"clusters": np.arange(600) % 3}, [bl.NormPOEM()], "fewer folds"),
        ({"counts": np.full(600, 2), "reward_variances": np.ones(600)}, [bl.POEM()], "counts"),
    ],
)
def test_invalid_arguments_are_named(columns, arguments, message):
    with pytest.raises(bl.InputError, match=message):
        bl.evaluate_learner(build_log(FRAME, **columns), *arguments)
