"""The default on logs with a known value: hard confounding, poor overlap and a further row."""

import numpy as np
import pytest
from scipy.special import expit

import balancing as bl
from balancing.experiments.nonlinear import NonlinearSimulator

DEFAULT = bl.FCB(solver="newton")


def test_balancing_removes_bias_that_both_models_leave():
    rng = np.random.default_rng(0)
    contexts = rng.normal(size=(4000, 8))
    means = np.sin(contexts @ rng.normal(0, 0.6, (8, 5))).sum(axis=1) / 2
    actions = (rng.random(4000) < 0.05 + 0.9 * expit(2 * means)).astype(int)
    log = bl.Log(contexts, actions, means + rng.normal(size=4000))
    default, doubly_robust = (bl.evaluate(log, "always:1", each) for each in (DEFAULT, bl.SNDR()))
    # The true means replace the rewards, which leaves each estimate's bias.
    bias, peer_bias = (
        each.value - each.weights @ (log.rewards - means) - means.mean()
        for each in (default, doubly_robust)
    )
    assert abs(bias) < 0.8 * peer_bias


@pytest.mark.parametrize("seed", range(2))
def test_an_action_follows_the_other_where_it_was_not_logged(seed):
    rng = np.random.default_rng(seed)
    dose, age, group = (
        rng.lognormal(0, 0.8, 3000),
        rng.normal(size=3000),
        rng.integers(2, size=3000),
    )
    shares = expit(4 - 3 * (dose + age))
    actions, effects = rng.random(3000) < shares, 1.0 + 2 * group
    rewards = dose + np.sin(3 * shares) * age + actions * effects + 0.3 * rng.normal(size=3000)
    log = bl.Log(np.column_stack([dose, age, group]), actions.astype(int), rewards)
    result = bl.estimate_effect(log, 1, 0, estimator=DEFAULT)
    assert result.value == pytest.approx(effects.mean(), abs=0.1)


def test_the_20_000th_row_moves_neither_the_value_nor_its_error():
    trial = NonlinearSimulator(2, 4, seed=1).sample_trial(20_000)
    columns = trial.contexts, trial.actions, trial.rewards
    before, after = (
        bl.evaluate(bl.Log(*(each[:count] for each in columns)), trial.policy[:count], DEFAULT)
        for count in (19_999, 20_000)
    )
    assert after.value == pytest.approx(before.value, abs=0.1 * before.standard_error)
    assert after.standard_error == pytest.approx(before.standard_error, rel=0.01)
