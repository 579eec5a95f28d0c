"""Each test of the log detects its fault, and passes the valid logs that resemble it."""

import numpy as np
import pandas as pd
import pytest

import balancing as bl

ESTIMATOR = bl.FCB(reward_model=None)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def list_failed_checks(log, **options):
    result = bl.estimate_effect(log, 1, 0, estimator=ESTIMATOR, **options)
    return {finding.check for finding in result.findings if finding.is_disqualifying}


@pytest.mark.parametrize(("action_count", "propensity"), [(2, 0.5), (3, 0.33)])
def test_round_robin_is_consistent_with_its_propensities(rng, action_count, propensity):
    contexts, rewards = rng.normal(size=(2, 60_000))
    log = bl.Log(contexts, np.arange(60_000) % action_count, rewards, np.full(60_000, propensity))
    assert not list_failed_checks(log)


@pytest.mark.parametrize("counts", [(10_000, 9_000), (2_000_000, 1_985_000), (900, 900, 650)])
def test_sample_ratio_mismatch_is_blamed_on_the_propensities(counts):
    actions = np.arange(len(counts))
    columns = (
        0.0 * actions,
        actions,
        np.full(len(counts), 0.2),
        np.full(len(counts), 1 / len(counts)),
    )
    assert list_failed_checks(bl.Log(*columns, counts=counts)) == {"propensities"}


def test_probability_of_treatment_above_a_half_is_blamed_on_the_propensities(rng):
    contexts, rewards = rng.normal(size=(2, 2000))
    log = bl.Log(contexts, 1 * (rng.random(2000) < 0.8), rewards, np.full(2000, 0.8))
    assert list_failed_checks(log) == {"propensities"}


def test_treatment_that_adds_sessions_is_no_sample_ratio_mismatch(rng):
    actions = rng.integers(2, size=2000)
    users = np.repeat(np.arange(2000), 1 + rng.poisson(2 + 2 * actions))
    contexts, rewards = rng.normal(size=(2, len(users)))
    assert not list_failed_checks(bl.Log(contexts, actions[users], rewards, 0 * users + 0.5, users))


@pytest.mark.parametrize("kind", ["subscription", "pre-period"])
def test_amount_before_the_action_is_no_leak(rng, kind):
    actions, amounts = rng.integers(2, size=3000), rng.lognormal(6, 1.2, 3000)
    is_renewed = rng.random(3000) > 0.04
    rewards = amounts * is_renewed if kind == "subscription" else rng.normal(amounts + actions)
    assert not list_failed_checks(bl.Log(amounts, actions, rewards))


def test_binary_copy_of_the_reward_is_a_leak(rng):
    rewards = 1.0 * (rng.random(1000) < 0.1)
    log = bl.Log(np.c_[rng.normal(size=1000), 1 - rewards], rng.integers(2, size=1000), rewards)
    assert list_failed_checks(log) == {"reward leak"}


@pytest.mark.parametrize("keys", [["revenue"], ["action", "revenue"], ["region", "x"], ["x"]])
def test_log_sorted_by_its_own_columns_has_no_drift(rng, keys):
    frame = pd.DataFrame({"region": rng.choice([*"abc"], 3000), "x": rng.normal(size=3000)})
    frame["action"] = 1 * (rng.random(3000) < 0.3 + 0.3 * (frame["x"].abs() > 0.7))
    frame["revenue"] = rng.normal(frame["action"] + frame["x"] ** 2)
    frame = frame.assign(margin=rng.normal(3 * frame["revenue"])).sort_values(keys)
    log = bl.Log(frame[["region", "x"]], frame["action"], frame[["revenue", "margin"]])
    assert not list_failed_checks(log, metric="margin")


def test_drift_is_found_within_a_sorted_context(rng):
    time = np.linspace(0, 1, 4000)
    actions = 1 * (rng.random(4000) < 0.1 + 0.8 * time)
    contexts = np.c_[time > 0.9, rng.normal(size=4000)]
    assert list_failed_checks(bl.Log(contexts, actions, rng.normal(2 * time))) == {"drift"}


@pytest.mark.parametrize("has_propensities", [False, True])
def test_empty_context_is_named(rng, has_propensities):
    contexts = pd.DataFrame({"x": rng.normal(size=500), "score": np.nan})
    columns = (
        rng.integers(2, size=500),
        rng.normal(size=500),
        [0.5] * 500 if has_propensities else None,
    )
    result = bl.evaluate(bl.Log(contexts, *columns), "uniform", ESTIMATOR)
    assert result.supported == has_propensities
    assert "'score' are missing on every row" in result.notes[0]


def test_sample_ratio_mismatch_of_randomised_clusters(rng):
    actions = np.repeat([0, 1], [1400, 1100])
    users = rng.permutation(
        np.repeat(np.arange(2500), np.ceil(rng.lognormal(0, 1.2, 2500)).astype(int))
    )
    contexts, rewards = rng.normal(size=(2, len(users)))
    log = bl.Log(contexts, actions[users], rewards, np.full(len(users), 0.5), users)
    assert list_failed_checks(log) == {"propensities"}


@pytest.mark.parametrize(("late_share", "expected"), [(0.5, {"drift"}), (0.1, set())])
def test_drift_between_sorted_batches(rng, late_share, expected):
    days, contexts = np.repeat(np.arange(14), 300), np.sort(rng.normal(size=(14, 300))).ravel()
    actions = 1 * (rng.random(4200) < np.where(days < 7, 0.1, late_share))
    assert list_failed_checks(bl.Log(contexts, actions, rng.normal(days / 7))) == expected


@pytest.mark.parametrize("is_logged", [False, True])
def test_difference_on_a_few_untreated_rows_is_unsupported(rng, is_logged):
    contexts, is_excluded = rng.normal(size=2000), np.arange(2000) % 200 == 1
    actions = (rng.random(2000) < 0.5) & ~is_excluded
    propensities = np.where(is_excluded, 1, 0.5) if is_logged else None
    log = bl.Log(np.c_[contexts, is_excluded], 1 * actions, rng.normal(actions, 0.3), propensities)
    row = bl.compare(log, {"new": "always:1", "old": 1 - is_excluded}, [ESTIMATOR]).iloc[0]
    assert row["verdict"] == "unsupported"
    assert row["difference_low"] < 0


def test_candidate_without_rows_of_its_action_leaves_the_other_verdicts(rng):
    actions, old = rng.integers(3, size=3000), np.zeros(3000, int)
    log = bl.Log(rng.normal(size=3000), actions, rng.normal(actions), np.full(3000, 1 / 3))
    new = np.where((np.arange(3000) < 15) & (actions != 2), 2, old)
    table = bl.compare(log, {"new": new, "other": "always:1", "old": old}, [ESTIMATOR])
    assert table["verdict"].tolist() == ["unsupported", "better", "baseline"]


def test_budget_on_untreated_rows_is_unsupported(rng):
    scores = rng.uniform(size=2000)
    actions = (rng.random(2000) < 0.5) & (scores < 0.9)
    log = bl.Log(scores, 1 * actions, rng.normal(actions), np.where(scores < 0.9, 0.5, 1))
    table = bl.compute_budget_curve(log, scores, control=0, budgets=[0, 0.02, 0.07, 0.5])
    assert table["supported"].tolist() == [True, False, False, False]
    assert table["gain"].isna().tolist() == [False, False, True, False]


def test_logger_before_launch_matters_only_to_targets_that_treat_its_rows(rng):
    contexts, weeks = rng.normal(size=3000), rng.integers(3, size=3000)
    actions = (rng.random(3000) < 0.5) & (weeks > 0)
    rewards, propensities = rng.normal(contexts + weeks + actions), np.where(weeks, 0.5, 1)
    log = bl.Log(contexts, 1 * actions, rewards, propensities, loggers=weeks)
    for result in (bl.estimate_effect(log, 1, 0, "treated"), bl.evaluate(log, "always:0")):
        assert result.supported
        assert result.value == pytest.approx(1, abs=0.12)
    assert not bl.evaluate(log, "always:1").supported
