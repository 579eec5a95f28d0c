import numpy as np
import pytest

import balancing as bl
from balancing.inference.estimate import compute_estimate


def test_score_arithmetic_matches_evaluating_the_mixed_policy(case):
    log, uniform = case.to_log(propensities=case.propensities), np.full((600, 3), 1 / 3)
    policies = case.policy, uniform, 0.25 * case.policy + 0.75 * uniform
    first, second, mixed = (bl.evaluate(log, each, bl.IPS(), costs={1: 0.4}) for each in policies)
    value, interval, standard_error = compute_estimate(
        (first.score + 3 * second.score) / 4, first.confidence
    )
    assert [value, *interval, standard_error] == pytest.approx(
        [mixed.value, *mixed.interval, mixed.standard_error]
    )
    assert first.minus(first) == (0, (0, 0), 0)


@pytest.mark.parametrize("click_count", [0, 2])
def test_costs_keep_the_rare_event_interval(click_count):
    rng = np.random.default_rng(0)
    actions, rewards = np.arange(1000) % 2, np.zeros(1000)
    rewards[: 2 * click_count : 2] = 1
    log = bl.Log(rng.normal(size=(1000, 2)), actions, rewards, np.full(1000, 0.5))
    gross, net = (bl.evaluate(log, "always:1", costs=costs) for costs in (None, {1: 0.25}))
    assert gross.interval[1] > 3 / 500
    assert net.interval == pytest.approx(np.subtract(gross.interval, 0.25))


def simulate_eligibility(has_propensities):
    """Action 1 is logged only below x0 = 0.9."""
    rng = np.random.default_rng(0)
    contexts = rng.uniform(size=(8000, 2))
    is_eligible = contexts[:, 0] < 0.9
    actions = (is_eligible & (rng.random(8000) < 0.5)).astype(int)
    rewards = rng.normal(actions * 2.0, 0.5)
    return bl.Log(
        contexts, actions, rewards, np.where(is_eligible, 0.5, 1) if has_propensities else None
    )


@pytest.mark.parametrize("has_propensities", [False, True])
def test_contrast_is_judged_where_the_policies_differ(has_propensities):
    log = simulate_eligibility(has_propensities)
    x0, x1 = log.contexts.T
    small_change = {"new": (x0 < 0.9) | (x0 > 0.985), "old": x0 < 0.9}
    common_gap = {"new": (x0 > 0.9) | (x1 < 0.6), "old": (x0 > 0.9) | (x1 < 0.5)}
    for policies, verdict in ((small_change, "unsupported"), (common_gap, "better")):
        table = bl.compare(log, {name: mask.astype(int) for name, mask in policies.items()})
        assert table["verdict"][0] == verdict
        assert (table["difference_low"][0] > 0) == (verdict == "better")


def test_gain_is_judged_where_the_policy_differs_from_the_log():
    rng = np.random.default_rng(0)
    contexts = rng.uniform(size=(6000, 2))
    actions = (contexts[:, 0] > 0.5).astype(int)
    log = bl.Log(contexts, actions, rng.normal(actions, 0.1))
    assert bl.evaluate(log, actions).supported
    result = bl.evaluate(log, actions | (contexts[:, 0] < 0.015))
    assert not result.supported
    assert result.gain.interval[0] < 0


def test_treatment_that_changes_cluster_sizes_is_not_a_lack_of_overlap():
    rng = np.random.default_rng(0)
    contexts, actions = rng.normal(size=(1500, 2)), rng.integers(2, size=1500)
    users = np.repeat(np.arange(1500), 1 + rng.poisson(np.where(actions, 4, 2)))
    columns = rng.gamma(2, 1, len(users)), np.full(len(users), 0.5), users
    result = bl.estimate_effect(bl.Log(contexts[users], actions[users], *columns), 1, 0)
    assert not any("overlap" in note for note in result.notes)
