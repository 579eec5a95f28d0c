import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax

import balancing as bl
from balancing.experiments.trials import draw_actions

KINDS = ["context_free", "regional", "deterministic", "epsilon_greedy", "shifted"]


def generate_pooled_log(kind, row_count=4000, seed=0):
    """Return a log of two loggers, a target policy, and its value."""
    rng = np.random.default_rng(seed)
    contexts, rows = rng.normal(size=(row_count, 4)), np.arange(row_count)
    greedy = np.eye(3)[(contexts[:, :3] + 0.5 * contexts[:, 1:]).argmax(axis=1)]
    first = np.array([0.4, 0.4, 0.2])
    second = {
        "regional": np.where(contexts[:, :1] > 0.3, [0.5, 0.5, 0], [0.2, 0.2, 0.6]),
        "deterministic": greedy,
        "epsilon_greedy": 0.85 * greedy + 0.05,
    }.get(kind, np.array([0.9, 0.1, 0]))
    shares = expit(contexts[:, 1:2] * (kind == "shifted"))
    loggers = rng.random(row_count) < shares[:, 0]
    probabilities = np.where(loggers[:, None], second, first)
    actions = draw_actions(probabilities, rng)
    means = 1 + 0.5 * contexts[:, :3] + [0, 0.3, 0.6]
    rewards = means[rows, actions] + rng.normal(size=row_count)
    log = bl.Log(contexts, actions, rewards, probabilities[rows, actions], loggers=loggers)
    policy = softmax(contexts[:, [1, 2, 0]], axis=1)
    return log, policy, (policy * means).sum(axis=1).mean()


@pytest.mark.parametrize("kind", KINDS)
def test_pooled_log_is_supported_and_covers_the_value(kind):
    log, policy, value = generate_pooled_log(kind)
    for estimator in (bl.IPS(), bl.FCB()):
        result = bl.evaluate(log, policy, estimator, level=0.99)
        assert result.supported
        assert value - 0.25 < result.interval[0] < value < result.interval[1] < value + 0.25
        assert any("mixture" in note for note in result.notes) == (kind != "epsilon_greedy")


@pytest.mark.parametrize(
    ("first_share", "has_propensities"), [(0.1, True), (0.1, False), (0, True)]
)
def test_loggers_do_not_confound_a_ramp(first_share, has_propensities):
    rng = np.random.default_rng(0)
    contexts, weeks = rng.normal(size=(4000, 1)), rng.integers(2, size=4000)
    shares = np.where(weeks, 0.5, first_share)
    actions = (rng.random(4000) < shares).astype(int)
    propensities = np.where(actions, shares, 1 - shares) if has_propensities else None
    log = bl.Log(contexts, actions, rng.normal(weeks + contexts[:, 0]), propensities, loggers=weeks)
    result = bl.estimate_effect(log, 1, 0)
    if first_share:
        assert result.supported
        assert result.value == pytest.approx(0, abs=0.12)
    else:
        assert not result.supported
        assert any("depends on the logger" in note for note in result.notes)


def test_a_lazy_log_agrees_with_one_in_memory():
    log, _, _ = generate_pooled_log("regional")
    frame = pd.DataFrame(log.contexts, columns=list("wxyz"))
    frame = frame.assign(a=log.actions, r=log.rewards, p=log.propensities)
    frame["logger"] = log.block.columns["loggers"] == log.block.columns["loggers"][0]
    in_memory, lazy = (
        bl.evaluate(bl.Log(f[list("wxyz")], f.a, f.r, f.p, loggers=f.logger), "uniform", bl.IPS())
        for f in (frame, dd.from_pandas(frame, npartitions=3))
    )
    assert lazy.value == pytest.approx(in_memory.value, abs=0.02)


def test_invalid_propensities_of_one_logger_are_found():
    log, policy, _ = generate_pooled_log("epsilon_greedy")
    propensities = np.where(log.propensities > 0.85, 0.3, log.propensities)
    loggers = log.block.columns["loggers"]
    log = bl.Log(log.contexts, log.actions, log.rewards, propensities, loggers=loggers)
    assert not bl.evaluate(log, policy, bl.IPS()).supported


def test_a_region_that_no_logger_covers_is_unsupported():
    rng = np.random.default_rng(0)
    contexts, loggers = rng.normal(size=(3000, 2)), rng.integers(2, size=3000)
    treated = np.where(loggers, 0.3, 0.6) * (contexts[:, 0] > 0)
    actions = (rng.random(3000) < treated).astype(int)
    propensities = np.where(actions, treated, 1 - treated)
    log = bl.Log(contexts, actions, rng.normal(size=3000), propensities, loggers=loggers)
    assert not bl.evaluate(log, "uniform", bl.IPS()).supported
