import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.linear_model import LogisticRegression

import balancing as bl
from balancing.experiments.nonlinear import NonlinearSimulator
from tests.logs import make_linear_case
from tests.problems import compute_l1_distance, solve_reference

with_and_without_reward_model = pytest.mark.parametrize(
    "estimator", [bl.FCB(), bl.FCB(reward_model=None)], ids=["default", "no_reward_model"]
)


@with_and_without_reward_model
def test_fcb_removes_confounding_with_certified_weights(case, estimator):
    result = bl.evaluate(case.to_log(), case.policy, estimator)
    assert abs(case.estimate_value(bl.SNIPS("rough")) - case.truth) > 0.15
    assert result.value == pytest.approx(case.truth, abs=0.04)
    assert np.bincount(case.actions, result.weights) == pytest.approx(case.policy.mean(axis=0))
    table = result.diagnostics
    assert table["certified"].all()
    assert (table["imbalance_after"] < table["imbalance_before"]).all()
    weights = result.weights[case.actions == 0]
    expected = weights.sum() ** 2 / (weights @ weights)
    assert table.loc[0, "effective_size"] == pytest.approx(expected)


@with_and_without_reward_model
def test_weights_match_target_context_moments(case, estimator):
    weights = bl.evaluate(case.to_log(), case.policy, estimator).weights
    indicators = np.eye(3)[case.actions]
    expected = case.policy.T @ case.contexts / 600
    uniform_weights = (case.policy.mean(axis=0) / indicators.sum(axis=0))[case.actions]
    assert np.abs((indicators.T * uniform_weights) @ case.contexts - expected).max() > 0.2
    assert (indicators.T * weights) @ case.contexts == pytest.approx(expected, abs=0.02)


@with_and_without_reward_model
def test_weights_and_value_recover_noiseless_linear_policy_value(estimator):
    case = make_linear_case(noise=0)
    result = bl.evaluate(case.to_log(), case.policy, estimator)
    assert result.weights @ case.rewards == pytest.approx(case.truth, abs=0.01)
    assert result.value == pytest.approx(case.truth, abs=0.01)


@with_and_without_reward_model
def test_estimate_is_invariant_to_units_constant_columns_and_action_labels(case, estimator):
    value, labels = case.estimate_value(estimator), np.array(["z", "m", "a"])
    transformed_values = [
        case.estimate_value(
            estimator, contexts=case.contexts * [1e9, 1, 1e-6, 1.8] + [0, 1e4, 0, 32]
        ),
        case.estimate_value(estimator, contexts=np.insert(case.contexts, 1, 0.1, axis=1)),
        case.estimate_value(estimator, case.policy[:, ::-1], actions=labels[case.actions]),
        case.estimate_value(estimator, rewards=case.rewards + 100) - 100,
        case.estimate_value(estimator, rewards=case.rewards * 1e-7) * 1e7,
    ]
    assert transformed_values == pytest.approx([value] * 5, abs=1e-7)
    assert case.estimate_value(estimator) == value


@with_and_without_reward_model
@pytest.mark.parametrize("constant", [0, 1, -7.3])
def test_constant_reward_is_estimated_exactly(case, estimator, constant):
    result = bl.evaluate(case.to_log(rewards=np.full(600, constant)), case.policy, estimator)
    assert result.value == pytest.approx(constant, abs=1e-12)
    assert np.isfinite(result.interval).all()


@with_and_without_reward_model
@pytest.mark.parametrize("constant", [0, 1])
def test_constant_binary_reward_gives_wilson_interval(case, estimator, constant):
    result = bl.evaluate(case.to_log(rewards=np.full(600, constant)), case.policy, estimator)
    sample_size = round(1 / (result.weights @ result.weights))
    expected = binomtest(constant * sample_size, sample_size).proportion_ci(method="wilson")
    assert result.interval == pytest.approx(tuple(expected), abs=5e-4)


@with_and_without_reward_model
def test_collinear_contexts_are_supported(case, estimator):
    duplicated = np.hstack([case.contexts, case.contexts])
    assert case.estimate_value(estimator, contexts=duplicated) == pytest.approx(
        case.truth, abs=0.04
    )


@with_and_without_reward_model
def test_weights_match_clarabel_with_more_contexts_than_rows(estimator):
    case = make_linear_case(45, 90)
    result = bl.evaluate(case.to_log(), case.policy, estimator)
    assert len(result.solutions) == 3
    for solution in result.solutions.values():
        assert compute_l1_distance(solution.weights, solve_reference(solution.problem)) < 1e-6
    assert result.interval[0] < case.truth < result.interval[1]


@with_and_without_reward_model
def test_constant_context_gives_mean_of_action_means(case, estimator):
    means = np.bincount(case.actions, case.rewards) / np.bincount(case.actions)
    value = case.estimate_value(estimator, "uniform", contexts=np.ones((600, 1)))
    assert value == pytest.approx(means.mean(), abs=0.03)


@with_and_without_reward_model
@pytest.mark.parametrize("row_count", [1, 2])
def test_action_logged_once_or_twice_is_unsupported(case, estimator, row_count):
    actions = np.array(["a0", "a1", "a2"])[
        np.where(np.arange(600) < row_count, 2, case.actions % 2)
    ]
    result = bl.evaluate(case.to_log(actions=actions), case.policy, estimator)
    assert result.weights[:row_count].sum() == pytest.approx(case.policy[:, 2].mean())
    assert np.ptp(result.interval) > 3 * np.ptp(
        bl.evaluate(case.to_log(), case.policy, estimator).interval
    )
    assert not result.supported
    assert any("a2" in note for note in result.notes)


@with_and_without_reward_model
def test_deterministic_policy_gives_zero_weight_to_other_actions(case, estimator):
    target_actions = (case.contexts[:, 0] > 0).astype(int)
    result = bl.evaluate(case.to_log(), target_actions, estimator)
    assert not result.weights[case.actions != target_actions].any()
    assert result.weights.sum() == pytest.approx(1)
    assert result.diagnostics.loc[2, "effective_size"] == 0


@with_and_without_reward_model
def test_single_row_log_has_infinite_standard_error(estimator):
    result = bl.evaluate(bl.Log([[1.0]], ["a"], [2.5]), ["a"], estimator)
    assert result.value == 2.5
    assert result.standard_error == np.inf


def test_weights_without_reward_model_do_not_depend_on_rewards(case):
    estimator = bl.FCB(reward_model=None)
    first, second = (
        bl.evaluate(case.to_log(rewards=rewards), case.policy, estimator)
        for rewards in (case.rewards, case.rewards**2)
    )
    assert np.array_equal(first.weights, second.weights)


def test_reward_model_removes_nonlinear_confounding_bias():
    trial = NonlinearSimulator(4, seed=5).sample_trial(6000)
    linear_error, default_error = (
        abs(bl.evaluate(trial.log(), trial.policy, estimator).value - trial.sample_value)
        for estimator in (bl.FCB(reward_model=None), bl.FCB())
    )
    assert default_error < linear_error / 3


def test_logged_propensities_give_coverage_with_misspecified_moments():
    trial = NonlinearSimulator(4, seed=5).sample_trial(20_000)
    result = bl.evaluate(trial.log(propensities=True), trial.policy, bl.FCB(reward_model=None))
    assert result.interval[0] < trial.population_value < result.interval[1]


def test_fcb_accepts_scikit_learn_models(case):
    estimator = bl.FCB(reward_model=ExtraTreesRegressor(10), propensity_model=LogisticRegression())
    assert case.estimate_value(estimator) == pytest.approx(case.truth, abs=0.05)
    assert case.estimate_value(estimator) == case.estimate_value(estimator)


def test_high_cardinality_context_is_sparse_and_balanced():
    rng = np.random.default_rng(0)
    shop = rng.integers(600, size=6000)
    actions = (rng.random(6000) < np.where(shop % 2, 0.75, 0.25)).astype(int)
    log = bl.Log(pd.DataFrame({"shop": shop.astype(str)}), actions, shop % 2)
    result = bl.evaluate(log, "always:1")
    assert result.solutions[1].problem.moments.format == "csr"
    assert result.value == pytest.approx(0.5, abs=0.06)  # the unadjusted mean is 0.75


def test_evaluate_prints_nothing_and_does_not_mutate_inputs(case, capfd):
    arrays = case.contexts, case.actions, case.rewards, case.propensities, case.policy
    for array in arrays:
        array.flags.writeable = False
    for estimator in (bl.FCB(), bl.FCB.paper(), bl.SNDR()):
        bl.evaluate(bl.Log(*arrays[:4]), case.policy, estimator)
    assert capfd.readouterr() == ("", "")


def test_rare_binary_rewards_with_many_actions_are_not_underestimated():
    rng = np.random.default_rng(0)
    clicks = rng.random(4000) < 0.008
    log = bl.Log(rng.normal(size=(4000, 2)), np.arange(4000) % 50, clicks, np.full(4000, 0.02))
    assert bl.evaluate(log, "uniform").value == pytest.approx(clicks.mean(), rel=0.1)


@pytest.mark.parametrize("estimator", [bl.FCB(), bl.CB(), bl.IPS()], ids=lambda e: e.name)
def test_result_round_trips_through_pickle(case, estimator):
    result = bl.evaluate(case.to_log(), case.policy, estimator)
    assert repr(pickle.loads(pickle.dumps(result))) == repr(result)


def test_constraint_context_patterns_are_case_insensitive(case):
    estimator = bl.FCB(1e3, reward_model=None, constraints=[bl.constraints.ExactBalance("X*")])
    assert bl.evaluate(case.to_log(), case.policy, estimator).balance["after"].max() < 1e-9


def test_policy_accepts_frames_of_probabilities_or_actions(case):
    frame, estimator = case.to_frame(), bl.IPS(case.propensities)
    assert case.estimate_value(estimator, frame[["pi_2", "pi_0", "pi_1"]]) == pytest.approx(
        case.estimate_value(estimator)
    )
    assert case.estimate_value(estimator, frame[["action"]]) == case.estimate_value(
        estimator, case.actions
    )
