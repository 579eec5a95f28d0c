import json

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.neighbors import KNeighborsRegressor

import balancing as bl
from tests.logs import ORACLE

FRAME = pd.read_csv(ORACLE / "log.csv")
ORACLE_VALUES = json.loads((ORACLE / "values.json").read_text())
PREDICTED_REWARDS, POLICY = (FRAME.filter(like=prefix).to_numpy() for prefix in ("q_", "pi_"))
LOG = bl.Log(FRAME.filter(like="x"), FRAME["action"], FRAME["reward"], FRAME["propensity"])
ESTIMATORS = {
    "ips": bl.IPS(),
    "ips_clipped_5": bl.IPS(clip=5),
    "snips": bl.SNIPS(),
    "dm": bl.DM(PREDICTED_REWARDS),
    "dr": bl.DR(PREDICTED_REWARDS),
    "sndr": bl.SNDR(PREDICTED_REWARDS),
    "switch_dr_5": bl.SwitchDR(PREDICTED_REWARDS, threshold=5),
    "dr_shrinkage_5": bl.ShrinkageDR(PREDICTED_REWARDS, shrinkage=5),
}


@pytest.mark.parametrize("name", ESTIMATORS)
def test_estimate_matches_open_bandit_pipeline(name):
    value = bl.evaluate(LOG, POLICY, ESTIMATORS[name]).value
    assert value == pytest.approx(ORACLE_VALUES["obp"][name]["value"], abs=1e-12, rel=0)


def test_ips_interval_and_mean_ratio_match_reference_values():
    result = bl.evaluate(LOG, POLICY, bl.IPS())
    expected = ORACLE_VALUES["vw_estimators"]["gaussian_interval"]["value"]
    assert result.interval == pytest.approx(expected, abs=1e-12, rel=0)
    assert result.s_hat == pytest.approx(ORACLE_VALUES["log"]["mean_weight"], abs=1e-12, rel=0)


def test_ips_weights_are_importance_ratios_divided_by_row_count():
    weights = bl.evaluate(LOG, POLICY, bl.IPS()).weights
    ratios = POLICY[np.arange(len(FRAME)), FRAME["action"]] / FRAME["propensity"].to_numpy()
    assert weights == pytest.approx(ratios / len(FRAME), rel=1e-12)


def test_rough_propensities_are_marginal_frequencies_and_give_no_interval(case):
    frequencies = (np.bincount(case.actions) / 600)[case.actions]
    result = bl.evaluate(case.to_log(), case.policy, bl.IPS("rough"))
    assert result.value == pytest.approx(case.estimate_value(bl.IPS(frequencies)))
    assert np.isnan(result.interval).all()


def test_baselines_accept_scikit_learn_models(case):
    for estimator in (
        bl.DM(LinearRegression()),
        bl.SNIPS(LogisticRegression()),
        bl.DR(LinearRegression(), LogisticRegression()),
    ):
        assert case.estimate_value(estimator) == pytest.approx(case.truth, abs=0.07)


def test_cross_fitted_predictions_are_out_of_sample(case):
    """A 1-nearest-neighbour model has zero in-sample residuals, so in-sample DR equals DM."""
    model = KNeighborsRegressor(1)
    corrections = [
        case.estimate_value(bl.DR(model, case.propensities, folds=folds))
        - case.estimate_value(bl.DM(model, folds=folds))
        for folds in (1, 3)
    ]
    assert corrections[0] == pytest.approx(0, abs=1e-12)
    assert abs(corrections[1]) > 1e-3


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (bl.IPS("logged"), "propensities"),
        (bl.IPS(clip=-1), "clip.*-1"),
        (bl.DM(np.zeros((600, 2))), r"reward_model.*\(600, 2\)"),
        (bl.DR(LinearRegression), "reward_model.*instance"),
        (bl.SNIPS(LinearRegression()), "predict_proba"),
    ],
)
def test_invalid_parameter_raises_input_error(case, estimator, message):
    with pytest.raises(bl.InputError, match=message):
        case.estimate_value(estimator)
