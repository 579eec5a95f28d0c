import json
import re

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

import balancing as bl
from balancing.constraints import Entropy, ExactBalance, MaxWeight, MinEffectiveSize
from balancing.experiments.trials import draw_actions
from tests.logs import get_shared_path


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
    assert f"effect of action = 1 against action = 0 on {target} rows" in repr(result)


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


def simulate_rare_treatment(treated_count=150, seed=0):
    rng = np.random.default_rng(seed)
    is_treated = rng.permutation(np.arange(2000) < treated_count)
    contexts = pd.DataFrame(rng.normal(size=(2000, 2)), columns=["age", "pay"])
    contexts = (contexts + np.outer(is_treated, [1, 0])) * [10, 3] + [40, 100]
    rewards = 100 + contexts["age"] / 10 + is_treated + rng.normal(size=2000)
    return bl.Log(contexts, is_treated.astype(int), rewards)


def test_constraints_hold_for_the_control_weights_of_the_treated():
    log = simulate_rare_treatment()
    estimator = bl.FCB(constraints=[MaxWeight(0.003), MinEffectiveSize(800)])
    result = bl.estimate_effect(log, 1, 0, "treated", estimator=estimator)
    weights = -result.weights[log.actions == 0]
    assert result.weights[log.actions == 1] == pytest.approx(1 / 150)
    assert list(result.solutions) == [0]
    assert weights == pytest.approx(result.solutions[0].weights)
    assert 0 <= weights.min() <= weights.max() <= 0.003 + 1e-9
    assert result.effective_size == pytest.approx(1 / (weights @ weights))
    assert result.effective_size > 800 - 1e-3


def test_balance_table_has_group_means_in_the_original_units():
    log = simulate_rare_treatment()
    result = bl.estimate_effect(log, 1, 0, "treated")
    ages, table = log.contexts["age"].to_numpy(), result.balance.loc["age"]
    for stage, weights in (("before", np.ones(2000)), ("after", np.abs(result.weights))):
        groups = [(ages[log.actions == k], weights[log.actions == k]) for k in (1, 0)]
        treated, control = (np.average(values, weights=w) for values, w in groups)
        variances = [np.cov(values, aweights=w, ddof=0) for values, w in groups]
        assert table[f"treated_mean_{stage}"] == pytest.approx(treated)
        assert table[f"control_mean_{stage}"] == pytest.approx(control)
        assert table[stage] == pytest.approx((treated - control) / ages.std())
        assert table[f"variance_ratio_{stage}"] == pytest.approx(variances[0] / variances[1])


def test_entropy_balancing_equals_solve_on_psid():
    treated = pd.read_csv(get_shared_path("data/causal/nsw_dw.csv")).query("treat == 1")
    controls = pd.read_csv(get_shared_path("data/causal/psid_controls.csv.gz"))
    frame = pd.concat([treated, controls], ignore_index=True)
    names = frame.select_dtypes("number").columns.drop(["treat", "re78"])
    variants, scales = [Entropy(), ExactBalance()], frame[names].std()
    problem = bl.Problem(
        controls[names] / scales, treated[names].mean() / scales, 1, None, variants
    )
    weights = bl.solve(problem).weights
    log = bl.Log(frame[names], frame["treat"], frame["re78"])
    estimator = bl.FCB(reward_model=None, constraints=variants)
    result = bl.estimate_effect(log, 1, 0, "treated", estimator=estimator)
    assert -result.weights[len(treated) :] == pytest.approx(weights, abs=1e-7)
    assert result.value == pytest.approx(treated["re78"].mean() - weights @ controls["re78"])


@pytest.mark.parametrize("estimator", [bl.FCB(), bl.SNDR(), bl.CB()], ids=lambda each: each.name)
def test_overlap_is_relative_to_the_treated(estimator):
    """Half the treated lack overlap, which is 1.4% of the log. The effect is 0."""
    rng = np.random.default_rng(0)
    contexts = rng.normal(size=(4000, 2))
    is_extreme = contexts[:, 0] > 2.2
    actions = (is_extreme | (rng.random(4000) < 0.015)).astype(int)
    log = bl.Log(contexts, actions, rng.normal(3.0 * is_extreme))
    result = bl.estimate_effect(log, 1, 0, "treated", estimator=estimator)
    assert not result.supported
    assert any("no overlap" in note for note in result.notes)
    assert result.interval[0] < 0 < result.interval[1]


def test_three_treated_rows_are_unsupported():
    result = bl.estimate_effect(simulate_rare_treatment(3), 1, 0, "treated")
    assert not result.supported
    assert result.diagnostics.loc[1, "effective_size"] == pytest.approx(3)


@pytest.mark.parametrize("late_shares", [[0.1, 0.45, 0.45], [0.45, 0.5, 0.05]])
@pytest.mark.parametrize("estimator", [bl.FCB(), bl.SNIPS()], ids=lambda each: each.name)
def test_third_action_keeps_the_logged_propensities(late_shares, estimator):
    """An unrecorded period sets both the propensities and the rewards. The effect is 0."""
    rng = np.random.default_rng(0)
    is_late, contexts = rng.random((6000, 1)) < 0.5, rng.normal(size=(6000, 2))
    logging_policy = np.where(is_late, late_shares, [0.8, 0.1, 0.1])
    actions = draw_actions(logging_policy, rng)
    rewards = rng.normal(contexts[:, 0] + 2 * is_late[:, 0])
    log = bl.Log(contexts, actions, rewards, logging_policy[np.arange(6000), actions])
    result = bl.estimate_effect(log, 1, 0, "treated", estimator=estimator)
    assert result.supported
    assert -0.4 < result.interval[0] < 0 < result.interval[1] < 0.4


def test_pooled_effect_has_a_solution_for_each_side():
    rng = np.random.default_rng(0)
    columns = rng.normal(size=(900, 2)), rng.integers(12, size=900), rng.normal(size=900)
    log = bl.Log(*columns, action_features=rng.normal(size=(12, 2)))
    result = bl.estimate_effect(log, 1, 0, estimator=bl.FCB(reward_model=None))
    assert result.solutions[1].weights - result.solutions[0].weights == pytest.approx(
        result.weights
    )


def test_report_of_the_treated_varies_lam_on_the_effect(tmp_path):
    bl.estimate_effect(simulate_rare_treatment(), 1, 0, "treated").report(tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text("utf-8")
    low, high = map(float, re.search(r"estimate ranges from (\S+) to (\S+)\. ", page).groups())
    assert 0.7 < low <= high < 1.3
    assert "variance ratio" in page


def test_command_writes_signed_weights(command, tmp_path):
    log = simulate_rare_treatment()
    log.contexts.assign(action=log.actions, reward=log.rewards).to_csv(path := tmp_path / "log.csv")
    options = "--contexts", "age", "pay", "--treatment", 1, "--control", 0, "--target", "treated"
    _, output, _ = command("effect", path, *options, "--weights", tmp_path / "w.csv", "--json")
    weights = pd.read_csv(tmp_path / "w.csv")["weight"]
    assert weights @ log.rewards == pytest.approx(json.loads(output)["value"])
