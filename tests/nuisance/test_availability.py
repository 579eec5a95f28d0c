import numpy as np
import pytest
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression

import balancing as bl
from balancing.experiments.trials import draw_actions
from balancing.nuisance.fitting import estimate_propensities


def generate_masked_log(row_count=3000, seed=0, slope=0.5):
    """Return a log whose eligibility depends on a confounder, its propensities, and a value.

    Action 3 is rarely available, and then it is the only action. The value is that of "uniform".
    """
    rng = np.random.default_rng(seed)
    contexts, rows = rng.normal(size=(row_count, 3)), np.arange(row_count)
    is_forced = contexts[:, 2] > 1.7
    available = np.column_stack([rows >= 0, contexts[:, 0] > 0, rng.random(row_count) < 0.5])
    available = np.column_stack([available & ~is_forced[:, None], is_forced])
    logits = slope * contexts[:, [1, 0, 2, 2]] + [0, 0.5, -0.5, 0]
    probabilities = softmax(np.where(available, logits, -np.inf), axis=1)
    actions = draw_actions(probabilities, rng)
    means = contexts[:, :1] + 0.5 * contexts[:, 1:2] + [0, 1, 0.5, 2]
    rewards = means[rows, actions] + rng.normal(size=row_count)
    value = np.mean((means * available).sum(axis=1) / available.sum(axis=1))
    log = bl.Log(contexts, actions, rewards, available=available)
    return log, probabilities[rows, actions], value


@pytest.mark.parametrize("model", ["estimated", "rough", LogisticRegression()])
def test_propensities_are_shares_of_the_available_actions(model):
    log, expected, _ = generate_masked_log(slope=0)
    propensities = estimate_propensities(log, model)
    assert propensities[log.available.sum(axis=1) == 1] == pytest.approx(1, abs=1e-5)
    assert np.abs(propensities - expected).mean() < 0.035


@pytest.mark.parametrize("estimator", [bl.FCB(), bl.SNIPS()])
def test_confounded_eligibility_is_supported_and_covered(estimator):
    log, _, value = generate_masked_log()
    result = bl.evaluate(log, "uniform", estimator)
    assert result.supported
    assert value - 0.25 < result.interval[0] < value < result.interval[1] < value + 0.25


def test_missing_overlap_among_the_eligible_rows_is_found():
    log = generate_masked_log()[0]
    actions = np.where((log.actions == 1) & (log.contexts[:, 1] > 0), 0, log.actions)
    log = bl.Log(log.contexts, actions, log.rewards, available=log.available)
    assert not bl.evaluate(log, "uniform", bl.SNIPS()).supported
