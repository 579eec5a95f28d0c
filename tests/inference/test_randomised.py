"""Intervals on randomised tests of rare and skewed revenue, against Welch's."""

import numpy as np
import pytest
from scipy import stats

import balancing as bl

ESTIMATOR, RUN_COUNT = bl.FCB(reward_model=None, solver="newton"), 150


def measure_intervals(rate, log_deviation, treated_count):
    """Return the coverage, and the length over Welch's. Treatment raises the rate by half."""
    rng, actions, records = np.random.default_rng(0), 1 * (np.arange(2000) < treated_count), []
    for _ in range(RUN_COUNT):
        amounts = rng.lognormal(-(log_deviation**2) / 2, log_deviation, 2000)
        rewards = amounts * (rng.random(2000) < rate * (1 + actions / 2))
        log = bl.Log(rng.normal(size=2000), actions, rewards)
        low, high = bl.estimate_effect(log, 1, 0, estimator=ESTIMATOR).interval
        welch = stats.ttest_ind(*np.split(rewards, [treated_count]), equal_var=False)
        records.append((low <= rate / 2 <= high, high - low, np.ptp(welch.confidence_interval())))
    coverage, length, welch_length = np.mean(records, axis=0)
    return coverage, length / welch_length


@pytest.mark.parametrize(("rate", "log_deviation"), [(0.02, 0.0), (0.05, 1.0), (0.6, 1.5)])
def test_balanced_test_is_as_narrow_as_welch(rate, log_deviation):
    coverage, ratio = measure_intervals(rate, log_deviation, 1000)
    assert coverage >= 0.92
    assert ratio <= 1.05


def test_small_group_keeps_its_allowance_for_missing_events():
    assert measure_intervals(0.005, 0.7, 200)[0] >= 0.95
