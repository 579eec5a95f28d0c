"""Actions that share their models and moments through `action_features`."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

import balancing as bl
from balancing.constraints import MaxWeight

ROW_COUNT = 1_500


def simulate_items(action_count=60, logged_count=None):
    """Rewards are bilinear. Only the first `logged_count` actions are ever logged."""
    rng = np.random.default_rng(0)
    contexts, features = rng.normal(size=(ROW_COUNT, 2)), rng.normal(size=(action_count, 2))
    means = 0.5 * contexts @ features.T + 0.5 * features[:, 0]
    logging = softmax(-0.5 * means[:, :logged_count], axis=1)
    actions = (logging.cumsum(axis=1) < rng.random((ROW_COUNT, 1))).sum(axis=1)
    rows, policy = np.arange(ROW_COUNT), softmax(means, axis=1)
    rewards = means[rows, actions] + 0.3 * rng.normal(size=ROW_COUNT)
    columns, table = (contexts, actions, rewards, logging[rows, actions]), pd.DataFrame(features)
    return SimpleNamespace(
        columns=columns,
        features=table,
        log=bl.Log(*columns, action_features=table),
        means=means,
        policy=policy,
        value=np.sum(policy * means) / ROW_COUNT,
    )


@pytest.fixture(scope="module")
def items():
    return simulate_items()


@pytest.mark.parametrize("estimator", [bl.FCB(), bl.FCB(reward_model=None), bl.SNDR(), bl.DM()])
def test_recovers_the_value_from_few_rows_per_action(items, estimator):
    result = bl.evaluate(items.log, items.policy, estimator)
    assert result.value == pytest.approx(items.value, abs=0.06)
    assert result.supported


def test_pooled_weights_reproduce_the_value_and_balance_the_action_features(items):
    result = bl.evaluate(items.log, items.policy, bl.FCB(reward_model=None))
    features = items.features.to_numpy()
    assert result.value == pytest.approx(result.weights @ items.columns[2])
    expected = (items.policy @ features).mean(axis=0)
    assert result.weights @ features[items.columns[1]] == pytest.approx(expected, abs=0.01)
    assert list(result.solutions) == ["(all actions)"]
    assert result.diagnostics["certified"].all()


def test_deterministic_policy_with_unknown_propensities(items):
    log = bl.Log(*items.columns[:3], action_features=items.features)
    result = bl.evaluate(log, (items.means + items.features[1].to_numpy()).argmax(axis=1))
    expected = np.sum(result.data.sample.policy * items.means) / ROW_COUNT
    assert result.value == pytest.approx(expected, abs=0.1)
    assert result.interval[0] < expected < result.interval[1]


def test_constraints_apply_to_the_final_weights(items):
    estimator = bl.FCB(reward_model=None, constraints=[MaxWeight(0.003)])
    assert bl.evaluate(items.log, items.policy, estimator).weights.max() == pytest.approx(0.003)


def test_features_change_nothing_with_few_actions():
    case = simulate_items(action_count=4)
    expected = bl.evaluate(bl.Log(*case.columns), case.policy).value
    assert bl.evaluate(case.log, case.policy).value == expected


def test_unlogged_actions_are_a_marked_extrapolation(tmp_path):
    case = simulate_items(logged_count=50)
    for estimator in (bl.DR(), bl.FCB()):
        result = bl.evaluate(case.log, case.policy, estimator)
        assert result.value == pytest.approx(case.value, abs=0.06)
        assert not result.supported
        assert "extrapolation" in result.notes[0]
    result.report(tmp_path / "report.html")
    for estimator in (bl.SNIPS(), bl.FCB.paper()):
        with pytest.raises(bl.InputError, match="never logged"):
            bl.evaluate(case.log, case.policy, estimator)


def test_unlogged_action_without_features_is_refused():
    case = simulate_items(logged_count=50)
    log = bl.Log(*case.columns, action_features=case.features[:55])
    with pytest.raises(bl.InputError, match="never logged"):
        bl.evaluate(log, case.policy)


def test_region_without_overlap_is_unsupported(items):
    contexts, actions, rewards, _ = items.columns
    is_kept = (contexts[:, 0] > 0) == (actions % 2 == 0)
    columns = contexts[is_kept], actions[is_kept], rewards[is_kept], np.full(is_kept.sum(), 1 / 30)
    result = bl.evaluate(bl.Log(*columns, action_features=items.features), "uniform")
    assert not result.supported
    assert "no overlap" in result.notes[0]


def test_lazy_log_matches_the_log_in_memory(tmp_path):
    case = simulate_items(logged_count=59)
    contexts, actions, rewards, propensities = case.columns
    frame = pd.DataFrame(case.policy).add_prefix("pi_")
    frame = frame.assign(x=contexts[:, 0], z=contexts[:, 1], a=actions, r=rewards, p=propensities)
    frame.to_parquet(tmp_path / "log.parquet", row_group_size=500)
    roles = {"action": "a", "reward": "r", "propensity": "p", "contexts": ["x", "z"]}
    log = bl.read_log(tmp_path / "log.parquet", **roles, action_features=case.features, lazy=True)
    expected = bl.evaluate(case.log, case.policy)
    assert bl.evaluate(log, "pi_*").value == pytest.approx(expected.value, abs=0.01)
