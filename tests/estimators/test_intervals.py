import numpy as np
import pytest
from scipy.stats import binomtest

import balancing as bl
from balancing.experiments.nonlinear import NonlinearSimulator
from tests.logs import make_linear_case

FCB_WITHOUT_REWARD_MODEL = bl.FCB(reward_model=None, solver="newton")


def test_interval_has_nominal_coverage_and_calibrated_standard_error():
    population = make_linear_case(200_000)
    rng, covered, errors, standard_errors = np.random.default_rng(0), [], [], []
    for _ in range(200):
        indices = rng.integers(200_000, size=500)
        log = bl.Log(
            population.contexts[indices], population.actions[indices], population.rewards[indices]
        )
        result = bl.evaluate(log, population.policy[indices], FCB_WITHOUT_REWARD_MODEL)
        covered.append(result.interval[0] < population.truth < result.interval[1])
        errors.append(result.value - population.truth)
        standard_errors.append(result.standard_error)
    assert np.mean(covered) > 0.91
    assert np.median(standard_errors) == pytest.approx(
        np.sqrt(np.mean(np.square(errors))), rel=0.15
    )


@pytest.mark.parametrize(
    "estimator", [bl.FCB(), FCB_WITHOUT_REWARD_MODEL, bl.SNIPS(), bl.SNDR()], ids=lambda e: e.name
)
def test_duplicating_rows_with_or_without_clusters_preserves_standard_error(case, estimator):
    original = bl.evaluate(case.to_log(propensities=case.propensities), case.policy, estimator)
    indices = np.repeat(np.arange(600), 9)
    columns = (
        case.contexts[indices],
        case.actions[indices],
        case.rewards[indices],
        case.propensities[indices],
    )
    clustered, unclustered = (
        bl.evaluate(bl.Log(*columns, clusters), case.policy[indices], estimator).standard_error
        for clusters in (indices, None)
    )
    assert clustered == pytest.approx(original.standard_error, rel=0.15)
    assert unclustered == pytest.approx(original.standard_error, rel=0.15)


@pytest.mark.parametrize(
    "estimator", [bl.FCB(), FCB_WITHOUT_REWARD_MODEL, bl.IPS(), bl.SNDR()], ids=lambda e: e.name
)
def test_zero_rewards_give_rule_of_three_upper_bound(case, estimator):
    log = case.to_log(rewards=np.zeros(600), propensities=case.propensities)
    result = bl.evaluate(log, case.policy, estimator)
    assert result.interval[0] == 0
    assert 2.9 < result.interval[1] * result.effective_size < 4.5


def test_rare_binary_rewards_give_wilson_upper_bound():
    clicks = np.arange(1000) < 3
    result = bl.evaluate(
        bl.Log(np.ones(1000), [0] * 1000, clicks), "uniform", FCB_WITHOUT_REWARD_MODEL
    )
    wilson = binomtest(3, 1000).proportion_ci(method="wilson")
    assert result.interval[1] == pytest.approx(wilson.high, rel=0.1)
    assert result.interval[0] <= wilson.low


def test_interval_width_scales_with_normal_quantile(case):
    narrow, wide = (
        bl.evaluate(case.to_log(), case.policy, FCB_WITHOUT_REWARD_MODEL, level)
        for level in (0.8, 0.99)
    )
    assert np.ptp(wide.interval) / np.ptp(narrow.interval) == pytest.approx(2.576 / 1.282, rel=0.03)


def test_policy_difference_has_paired_interval(case):
    mixed_policy = 0.9 * case.policy + 0.1 / 3
    log = case.to_log(propensities=case.propensities)
    table = bl.compare(log, {"new": case.policy, "old": mixed_policy}, [bl.IPS(), bl.FCB()])
    assert table[["policy", "estimator"]].to_numpy().tolist() == [
        [policy, estimator] for policy in ("new", "old") for estimator in ("IPS", "FCB")
    ]
    terms = (
        (case.policy - mixed_policy)[np.arange(600), case.actions]
        / case.propensities
        * case.rewards
    )
    half_width = 1.959964 * terms.std(ddof=1) / np.sqrt(600)
    bounds = table.loc[0, ["difference_low", "difference_high"]].tolist()
    assert bounds == pytest.approx([terms.mean() - half_width, terms.mean() + half_width])
    fcb_row = table.loc[1]
    assert (
        fcb_row["difference_high"] - fcb_row["difference_low"]
        < (fcb_row["high"] - fcb_row["low"]) / 3
    )


@pytest.mark.parametrize(
    "estimator", [bl.FCB(), FCB_WITHOUT_REWARD_MODEL], ids=["default", "no_reward_model"]
)
def test_poor_overlap_widens_the_interval_and_names_the_action(estimator):
    rng = np.random.default_rng(0)
    age, random_score, noise = rng.normal(size=(3, 2000))
    results = [
        bl.evaluate(
            bl.Log(age, np.where(is_called, "call", "mail"), age + noise), "always:call", estimator
        )
        for is_called in (random_score > 1, age > 1)
    ]
    assert [result.supported for result in results] == [True, False]
    assert np.ptp(results[1].interval) > 2 * np.ptp(results[0].interval)
    assert any("call" in note for note in results[1].notes)
    assert results[1].interval[0] < 0 < results[1].interval[1]


def test_bias_bound_is_the_correction_to_the_reward_model():
    trial = NonlinearSimulator(10, seed=100).sample_trial(3000)
    doubly_robust = bl.evaluate(trial.log(), trial.policy, bl.SNDR())
    predictions = doubly_robust.weightings[0].predictions.sample.rewards
    residuals = trial.rewards - predictions[np.arange(3000), trial.actions]
    offsets = np.bincount(trial.actions, residuals) / np.bincount(trial.actions)
    direct = (trial.policy * (predictions + offsets)).sum(axis=1).mean()
    correction, half_width = doubly_robust.value - direct, 1.959964 * doubly_robust.standard_error
    weights, counts = doubly_robust.weights, np.bincount(trial.actions)
    deviations = weights - (np.bincount(trial.actions, weights) / counts)[trial.actions]
    factor = 1 - np.sum(trial.policy.mean(axis=0) ** 2)
    half_width *= np.sqrt(1 + factor * (deviations @ deviations) / (weights @ weights))
    assert abs(correction) > 0.001
    expected = doubly_robust.value + np.sort([correction, 0]) + [-half_width, half_width]
    assert doubly_robust.interval == pytest.approx(expected)
    logged = bl.evaluate(trial.log(propensities=True), trial.policy, bl.SNDR())
    assert np.mean(logged.interval) == pytest.approx(logged.value)


@pytest.mark.parametrize("has_propensities", [True, False])
@pytest.mark.parametrize("estimator", [bl.FCB(), bl.SNDR()], ids=lambda e: e.name)
def test_shifting_deterministic_logging_threshold_is_unsupported(estimator, has_propensities):
    rng = np.random.default_rng(0)
    contexts, noise = rng.normal(size=(3000, 3)), rng.normal(size=3000)
    logged_actions = contexts[:, 0] > 0
    log = bl.Log(
        contexts,
        logged_actions,
        logged_actions + 0.3 * noise,
        np.ones(3000) if has_propensities else None,
    )
    unchanged, shifted = (
        bl.evaluate(log, contexts[:, 0] > threshold, estimator) for threshold in (0, -0.5)
    )
    assert (unchanged.supported, shifted.supported) == (True, False)
    assert any("True" in note for note in shifted.notes)
    assert shifted.gain.interval[0] < -0.19 < 0.19 < shifted.gain.interval[1]
