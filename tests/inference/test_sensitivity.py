import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import balancing as bl


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(4000, 3)), columns=["strong", "weak", "noise"])
    frame["shop"] = rng.choice([*"abc"], 4000)
    frame["p"] = expit(0.7 * frame["strong"] + 0.3 * frame["weak"])
    frame["action"] = (rng.random(4000) < frame["p"]).astype(int)
    frame["mean"] = 0.6 * frame["strong"] + 0.3 * frame["weak"]
    return frame.assign(reward=frame["mean"] + 0.5 * frame["action"] + rng.normal(size=4000))


def to_log(frame, contexts=("strong", "weak", "noise", "shop")):
    return bl.Log(frame[list(contexts)], frame["action"], frame["reward"])


def test_bounds_equal_the_formula_given_predictions_and_weights(frame):
    propensities = np.where(frame["action"], frame["p"], 1 - frame["p"])
    predictions = frame[["mean"]].to_numpy() + np.array([0, 0.5])
    estimator = bl.DR(predictions, propensities)
    effect = bl.estimate_effect(to_log(frame), 1, 0, estimator=estimator)
    residuals = frame["reward"] - frame["mean"] - 0.5 * frame["action"]
    bias = 0.8 * np.sqrt(np.mean(residuals**2) * np.mean(propensities**-2) * 0.1 * 0.2 / 0.8)
    sensitivity = effect.compute_sensitivity(0.1, 0.2, 0.8)
    assert sensitivity.bounds == pytest.approx((effect.value - bias, effect.value + bias))
    for name, field in (("robustness_value", "bounds"), ("interval_robustness_value", "interval")):
        strength = getattr(sensitivity, name)
        assert getattr(effect.compute_sensitivity(strength, strength, 0.8), field)[
            0
        ] == pytest.approx(0)
    first, second = (bl.evaluate(to_log(frame), f"always:{k}", estimator) for k in (1, 0))
    assert first.compute_sensitivity(0.1, 0.2, 0.8, second).bounds == pytest.approx(
        sensitivity.bounds
    )


@pytest.mark.parametrize("estimator", [bl.FCB(), bl.FCB(reward_model=None)])
def test_strength_of_a_context_predicts_the_bias_of_omitting_it(frame, estimator):
    full, short = (
        bl.estimate_effect(log, 1, 0, estimator=estimator)
        for log in (to_log(frame), to_log(frame, ["weak", "noise", "shop"]))
    )
    table = full.compute_sensitivity().contexts
    assert list(table.index[:2]) == ["strong", "weak"]
    assert table.loc[["noise", "shop"], "strength"].max() < 0.01
    cf_y, cf_d, _ = table.loc["strong"]
    bias = full.compute_sensitivity(cf_y, cf_d).bounds[1] - full.value
    assert bias == pytest.approx(short.value - full.value, rel=0.3)


@pytest.mark.parametrize("has_propensities", [False, True])
def test_bound_uses_the_riesz_representer_and_not_the_regularised_weights(has_propensities):
    rng = np.random.default_rng(1)
    contexts = rng.uniform(-1.7, 1.7, 6000)
    shares = 1 / (1 + np.exp(-2 * contexts))
    actions = 1 * (rng.random(6000) < shares)
    propensities = np.where(actions, shares, 1 - shares) if has_propensities else None
    effect = bl.estimate_effect(bl.Log(contexts, actions, rng.normal(actions), propensities), 1, 0)
    expected = np.sqrt((2 + 2 * np.sinh(3.4) / 3.4) * 0.03**2 / 0.97)
    assert effect.compute_sensitivity().bounds[1] - effect.value == pytest.approx(expected, rel=0.1)
