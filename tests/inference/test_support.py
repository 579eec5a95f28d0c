"""Logs on which a result must be correct or unsupported, and logs that must not be flagged."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.linear_model import LinearRegression, LogisticRegression

import balancing as bl

WITHOUT_MODEL = bl.FCB(reward_model=None)
with_and_without_model = pytest.mark.parametrize(
    "estimator", [bl.FCB(), WITHOUT_MODEL], ids=["default", "no_reward_model"]
)


@pytest.fixture
def rng():
    return np.random.default_rng(7)


def simulate_confounded(rng, row_count=2000):
    """Return contexts, actions, rewards and P(action 1). The value of action k is k."""
    contexts = rng.normal(size=(row_count, 2))
    probabilities = expit(contexts[:, 0])
    actions = (rng.random(row_count) < probabilities).astype(int)
    rewards = actions + 1.5 * (contexts[:, 0] - contexts[:, 0].mean())
    return contexts, actions, rewards + 0.3 * rng.normal(size=row_count), probabilities


def has_note(result, fragment):
    return any(fragment in note for note in result.notes)


@with_and_without_model
def test_deterministic_logging_policy_has_no_gain(rng, estimator):
    contexts = rng.normal(size=(1500, 3))
    actions = np.digitize(contexts[:, 0] + contexts[:, 1], [-1, 1])
    log = bl.Log(contexts, actions, contexts[:, 0] ** 2 + actions + rng.normal(size=1500))
    result = bl.evaluate(log, actions, estimator)
    assert result.weights == pytest.approx(np.full(1500, 1 / 1500), rel=1e-4)
    assert result.supported


@with_and_without_model
def test_stochastic_logging_policy_has_no_gain(rng, estimator):
    contexts, actions, rewards, p = simulate_confounded(rng)
    log = bl.Log(contexts, actions, rewards, np.where(actions, p, 1 - p))
    assert abs(bl.evaluate(log, np.c_[1 - p, p], estimator).gain.value) < 1e-7


def test_small_stochastic_change_is_estimated_precisely(rng):
    contexts, actions, rewards, p = simulate_confounded(rng, 4000)
    new = 0.97 * p + 0.03
    log = bl.Log(contexts, actions, rewards, np.where(actions, p, 1 - p))
    gain = bl.evaluate(log, np.c_[1 - new, new]).gain
    assert gain.interval[0] < (new - p).mean() < gain.interval[1]
    assert np.ptp(gain.interval) < 0.6 * (new - p).mean()


@with_and_without_model
@pytest.mark.parametrize(("value", "count"), [(1e12, 1), (-999, 20), (9999, 500)])
def test_context_outliers_leave_the_other_rows_adjusted(rng, estimator, value, count):
    contexts, actions, rewards, _ = simulate_confounded(rng)
    contexts[:count, 0] = value
    rewards[:count] = actions[:count]
    result = bl.evaluate(bl.Log(contexts, actions, rewards), "always:1", estimator)
    assert result.value == pytest.approx(1 + (rewards - actions).mean(), abs=0.05)
    assert result.balance.loc["x0 (winsorised)", "before"] > 0.1


@pytest.mark.parametrize("dtype", [int, float, str])
def test_confounder_with_many_levels_is_adjusted(rng, dtype):
    codes, effects = rng.integers(250, size=4000), rng.normal(size=250)
    actions = (rng.random(4000) < expit(effects[codes])).astype(int)
    contexts = pd.DataFrame({"branch": codes.astype(dtype), "x": rng.normal(size=4000)})
    log = bl.Log(contexts, actions, 2 * effects[codes] + actions + rng.normal(size=4000))
    result = bl.evaluate(log, "always:1")
    assert result.value == pytest.approx(1 + 2 * effects[codes].mean(), abs=0.12)
    assert "branch=17" in result.balance.index


def test_integer_quantity_gets_no_level_indicators(rng):
    age = rng.integers(18, 90, size=4000)
    actions = (rng.random(4000) < expit((age - 50) / 10)).astype(int)
    result = bl.evaluate(bl.Log(age, actions, rng.normal(size=4000)), "always:1", WITHOUT_MODEL)
    assert list(result.balance.index) == ["x0"]


def test_rollout_by_rare_level_has_no_overlap(rng):
    codes = rng.integers(300, size=4000)
    actions = rng.integers(2, size=300)[codes]
    log = bl.Log(pd.DataFrame({"branch": codes.astype(str)}), actions, rng.normal(size=4000))
    assert has_note(bl.evaluate(log, "always:1"), "no overlap")


@pytest.mark.parametrize(
    "estimator",
    [
        bl.DM(),
        bl.IPS(np.ones(1200)),
        bl.SNIPS(LogisticRegression()),
        bl.FCB(reward_model=LinearRegression(), propensity_model=LogisticRegression()),
        WITHOUT_MODEL,
        bl.FCB.paper(),
        bl.CB(),
    ],
    ids=["dm", "array", "classifier", "user_models", "no_reward_model", "paper", "cb"],
)
def test_every_estimator_gets_the_overlap_check(rng, estimator):
    contexts = 50 + 10 * rng.normal(size=(1200, 3))
    score = contexts[:, 0] - contexts[:, 2]
    log = bl.Log(contexts, score > 0, rng.normal(size=1200))
    result = bl.evaluate(log, score > -8, estimator)
    assert not result.supported
    assert has_note(result, "no overlap")


@pytest.mark.parametrize("estimator", [bl.FCB(), bl.SNIPS()], ids=lambda e: e.name)
def test_propensities_are_tested_against_the_logged_actions(rng, estimator):
    contexts, actions, rewards, p = simulate_confounded(rng)
    correct = np.where(actions, p, 1 - p)
    results = [
        bl.evaluate(bl.Log(contexts, actions, rewards, column), "always:0", estimator)
        for column in (correct, p, rng.permutation(correct), np.full(2000, 0.5))
    ]
    assert [has_note(result, "contradict") for result in results] == [False, True, True, True]
    assert results[0].s_hat == pytest.approx(np.mean((actions == 0) / correct))


def test_clipping_is_reported(rng):
    contexts, actions, rewards, p = simulate_confounded(rng)
    log = bl.Log(contexts, actions, rewards, np.where(actions, p, 1 - p))
    result = bl.evaluate(log, "always:1", bl.IPS(clip=4))
    assert result.settings["clipped_share"] == pytest.approx(np.mean(actions * 0.99 / p > 4))
    assert has_note(result, "clipped")


def test_clustered_standard_error_with_many_contexts(rng):
    contexts, actions = rng.normal(size=(180, 30)), rng.integers(3, size=180)
    rewards, rows = rng.normal(size=180), np.repeat(np.arange(180), 6)
    original = bl.evaluate(bl.Log(contexts, actions, rewards), "always:1", WITHOUT_MODEL)
    log = bl.Log(contexts[rows], actions[rows], rewards[rows], clusters=rows)
    ratio = bl.evaluate(log, "always:1", WITHOUT_MODEL).standard_error / original.standard_error
    assert 0.8 < ratio < 1.6


def test_dominant_cluster_is_unsupported(rng):
    contexts, actions, rewards, _ = simulate_confounded(rng)
    log = bl.Log(contexts, actions, rewards, clusters=np.maximum(np.arange(2000) - 900, 0))
    result = bl.evaluate(log, "always:1", WITHOUT_MODEL)
    assert not result.supported
    assert has_note(result, "One cluster holds 4")


@pytest.mark.parametrize("is_binary", [False, True])
@pytest.mark.parametrize("has_discrete_contexts", [False, True])
def test_only_copied_rows_are_duplicates(rng, is_binary, has_discrete_contexts):
    contexts, actions = rng.normal(size=(400, 2)), rng.integers(2, size=400)
    contexts = contexts.round() if has_discrete_contexts else contexts
    rewards = rng.random(1600) < 0.3 if is_binary else rng.normal(size=1600)
    rows = np.tile(np.arange(400), 4)
    independent, copied = (
        bl.evaluate(bl.Log(contexts[rows], actions[rows], values), "always:1", WITHOUT_MODEL)
        for values in (rewards, rewards[rows])
    )
    assert not has_note(independent, "duplicated")
    # Copies of discrete rows cannot be told from chance.
    assert has_note(copied, "duplicated") == (not (is_binary and has_discrete_contexts))


@pytest.mark.parametrize(
    "transform",
    [
        lambda y: 100 * y,
        np.exp,
        lambda y: -(y**3),
        np.round,
        lambda y: np.where(np.arange(2000) % 50, y, -999),
    ],
)
def test_reward_among_the_contexts_is_unsupported(rng, transform):
    contexts, actions, rewards, _ = simulate_confounded(rng)
    log = bl.Log(np.c_[contexts, transform(rewards)], actions, rewards)
    assert has_note(bl.evaluate(log, "always:1", WITHOUT_MODEL), "function of the context 'x2")


@with_and_without_model
def test_rollout_during_drift_needs_time_as_a_context(rng, estimator):
    time, contexts = np.linspace(0, 1, 3000), rng.normal(size=(3000, 2))
    actions = (rng.random(3000) < 0.15 + 0.7 * time).astype(int)
    rewards = time + rng.normal(size=3000)
    order = np.argsort(rewards)
    logs = (
        bl.Log(contexts, actions, rewards),
        bl.Log(np.c_[contexts, time], actions, rewards),
        bl.Log(contexts[order], actions[order], rewards[order]),
    )
    assert [bl.evaluate(log, "always:1", estimator).supported for log in logs] == [
        False,
        True,
        True,
    ]


def test_differences_need_one_log_and_are_antisymmetric(rng):
    contexts, actions, rewards, _ = simulate_confounded(rng, 600)
    first = bl.evaluate(bl.Log(contexts, actions, rewards), "always:1", WITHOUT_MODEL)
    second = bl.evaluate(bl.Log(contexts, actions, rewards), "always:0", bl.SNIPS())
    low, high = first.minus(second).interval
    assert second.minus(first).interval == pytest.approx((-high, -low))
    assert first.minus(first) == (0, (0, 0), 0)
    for rows in (slice(300), slice(None, None, -1)):
        log = bl.Log(contexts[rows], actions[rows], rewards[rows])
        with pytest.raises(bl.InputError, match="another log"):
            first.minus(bl.evaluate(log, "always:0", WITHOUT_MODEL))


@pytest.mark.parametrize("has_propensities", [False, True])
@pytest.mark.parametrize(
    "direction",
    [[0, 1, 0], [0, 0.7, 0.7], [0, 0.5, -0.5, 0.5, 0.5, 0, 0, 0]],
    ids=["threshold", "oblique", "score"],
)
def test_excluded_region_of_a_stochastic_logger_is_found(rng, direction, has_propensities):
    for _ in range(8):
        contexts = rng.normal(size=(4000, len(direction)))
        p = np.where(contexts @ direction > 1.1, 0, expit(contexts[:, 0]))
        actions = (rng.random(4000) < p).astype(int)
        propensities = np.where(actions, p, 1 - p) if has_propensities else None
        log = bl.Log(contexts, actions, rng.normal(size=4000), propensities)
        assert has_note(bl.evaluate(log, "always:1", WITHOUT_MODEL), "no overlap")


def test_cluster_randomised_log_has_overlap(rng):
    clusters = np.repeat(np.arange(40), 50)
    contexts, actions = rng.normal(size=(40, 3))[clusters], rng.integers(2, size=40)[clusters]
    log = bl.Log(contexts, actions, rng.normal(size=2000), clusters=clusters)
    assert not has_note(bl.evaluate(log, "always:1", WITHOUT_MODEL), "no overlap")


def test_codes_that_mainly_affect_the_reward_are_adjusted(rng):
    codes = rng.integers(300, size=4000)
    effects = rng.normal(size=300)[codes]
    actions = (rng.random(4000) < expit(0.3 * effects)).astype(int)
    log = bl.Log(codes, actions, actions + 2 * effects + rng.normal(size=4000))
    assert bl.estimate_effect(log, 1, 0).value == pytest.approx(1, abs=0.12)


def test_duplicates_with_discrete_contexts_are_told_from_chance_ties(rng):
    contexts, actions = rng.integers(3, size=(2000, 2)), rng.integers(2, size=2000)
    spend, rows = (rng.random(2000) < 0.4) * rng.lognormal(size=2000), np.arange(2000) % 400
    copied, tied = (
        bl.evaluate(log, "always:1", WITHOUT_MODEL)
        for log in (
            bl.Log(contexts[rows], actions[rows], spend[rows]),
            bl.Log(contexts, actions, rng.integers(3000, size=2000)),
        )
    )
    assert (has_note(copied, "duplicated"), has_note(tied, "duplicated")) == (True, False)


def test_log_sorted_by_a_confounder_has_no_drift(rng):
    contexts, actions, rewards, _ = simulate_confounded(rng)
    order = np.argsort(contexts[:, 0] + rng.normal(size=2000))
    log = bl.Log(contexts[order], actions[order], rewards[order] + np.linspace(0, 1, 2000))
    assert bl.evaluate(log, "always:1", WITHOUT_MODEL).supported


def test_small_change_is_estimated_when_no_logged_row_agrees_with_it(rng):
    contexts = rng.normal(size=(4000, 2))
    old, new = (np.where(contexts[:, 0] > cutoff, 0.98, 0.02) for cutoff in (0.5, 0.45))
    actions = ((rng.random(4000) < old) & (old == new)).astype(int)
    rewards = contexts[:, 0] + actions + 0.1 * rng.normal(size=4000)
    log = bl.Log(contexts, actions, rewards, np.where(actions, old, 1 - old))
    gain = bl.evaluate(log, np.c_[1 - new, new]).gain.value
    assert gain == pytest.approx((new - old).mean(), abs=0.006)
