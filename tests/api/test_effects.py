import numpy as np
import pytest
from scipy.special import softmax

import balancing as bl
from balancing.experiments.trials import draw_actions


def simulate_effects(action_count, seed=0, row_count=3000):
    """The effect of action 1 against 0 is 1 + x0, and action 1 favours a large x0."""
    rng = np.random.default_rng(seed)
    contexts = rng.normal(size=(row_count, 3))
    logging_policy = softmax(contexts[:, :1] * [0, 0.8, 0.3][:action_count], axis=1)
    actions, effects = draw_actions(logging_policy, rng), 1 + contexts[:, 0]
    rewards = np.sin(contexts[:, 0]) + (actions == 1) * effects + 0.3 * rng.normal(size=row_count)
    return bl.Log(contexts, actions, rewards), effects


@pytest.mark.parametrize("action_count", [2, 3])
@pytest.mark.parametrize(("target", "action"), [("all", None), ("treated", 1), ("control", 0)])
def test_effect_matches_the_target_rows(action_count, target, action):
    log, effects = simulate_effects(action_count)
    result = bl.estimate_effect(log, 1, 0, target)
    expected = effects.mean() if action is None else effects[log.actions == action].mean()
    assert result.value == pytest.approx(expected, abs=0.04)
    assert result.interval[0] < expected < result.interval[1]
    assert result.weights @ result.log.rewards == pytest.approx(result.value)
    assert result.supported
    assert f"effect of 1 against 0 on {target} rows" in repr(result)


def test_effect_without_confounding_has_welch_standard_error():
    rng = np.random.default_rng(0)
    actions = (rng.random(2000) < 0.3).astype(int)
    rewards = rng.normal(actions, 1 + actions)
    groups = [rewards[actions == k] for k in (1, 0)]
    for target in ("all", "treated"):
        log = bl.Log(np.ones(2000), actions, rewards)
        result = bl.estimate_effect(log, 1, 0, target, estimator=bl.FCB(reward_model=None))
        assert result.value == pytest.approx(groups[0].mean() - groups[1].mean())
        expected = np.sqrt(sum(group.var(ddof=1) / len(group) for group in groups))
        assert result.standard_error == pytest.approx(expected, rel=0.02)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [((1, 5), "control is 5"), ((1, 1), "both 1"), ((1, 0, "ate"), "target is 'ate'")],
)
def test_invalid_arguments_are_named(arguments, message):
    with pytest.raises(bl.InputError, match=message):
        bl.estimate_effect(simulate_effects(2, row_count=100)[0], *arguments)


def test_effect_on_the_treated_rejects_arrays_that_include_a_third_action():
    estimator = bl.IPS(np.full(300, 1 / 3))
    with pytest.raises(bl.InputError, match="drops the rows of other actions"):
        bl.estimate_effect(
            simulate_effects(3, row_count=300)[0], 1, 0, "treated", estimator=estimator
        )
